//! Meetings: every rank posts a few bytes on the board and reads everyone else's.
//!
//! Barriers, quiescence, registration and allocation are all meetings. Each post carries a signature of what the
//! rank came for, so a mismatch costs correct programs nothing to detect.

use super::Rank;
use crate::progress::wait::{Role, Wait, Waiter};
use crate::team::signature::Signature;
use crate::{ErrorKind, Result};
use amlink_nic::{BOARD_BYTES, Board};
use std::fmt::Arguments;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::Location;
use std::sync::atomic::{Ordering::*, fence};

/// The channel of the boards that collective calls use.
const COLLECTIVES: usize = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Join,
    Barrier,
    Collective,
    Quiesce,
    Finish,
    Register,
    Unregister,
    Allocate,
    Free,
    BeginSlices,
    EndSlices,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        match self {
            Self::Join => "the start of the job",
            Self::Barrier => "a barrier",
            Self::Collective => "a collective",
            Self::Quiesce => "quiescence",
            Self::Finish => "the end of the job",
            Self::Register => "the registration of a handler",
            Self::Unregister => "the dropping of a handler",
            Self::Allocate => "the allocation of a segment",
            Self::BeginSlices => "the start of a phase of slices",
            Self::EndSlices => "the end of a phase of slices",
            Self::Free => "the freeing of a segment",
        }
    }
}

/// What a rank comes to a meeting for.
#[derive(Clone, Copy)]
pub struct Agenda<'a> {
    pub purpose: Purpose,
    /// Compared exactly, in its low 56 bits.
    pub subject: u64,
    /// The subject in words, formatted only after a mismatch.
    pub detail: Arguments<'a>,
    pub role: Role,
    pub at: &'static Location<'static>,
}

impl<'a> Agenda<'a> {
    #[inline]
    #[track_caller]
    pub fn new(purpose: Purpose) -> Self {
        Self::about(purpose, 0, format_args!(""))
    }

    #[inline]
    #[track_caller]
    pub fn about(purpose: Purpose, subject: u64, detail: Arguments<'a>) -> Self {
        Self { purpose, subject, detail, role: Role::Rank, at: Location::caller() }
    }

    /// For a subject that soundness does not rest on.
    #[track_caller]
    pub fn hashed(purpose: Purpose, subject: impl Hash, detail: Arguments<'a>) -> Self {
        let mut hasher = DefaultHasher::new();
        subject.hash(&mut hasher);
        Self::about(purpose, hasher.finish(), detail)
    }

    #[inline]
    fn signature(&self) -> u64 {
        self.subject << 8 | self.purpose as u64
    }
}

/// How far a rank has got in reading one round.
#[derive(Default)]
pub struct Roll {
    present: usize,
    /// The first rank whose signature is not rank 0's.
    dissenter: Option<usize>,
}

impl Rank {
    /// Collective. Waits until every rank has called it. It delivers no message and completes no remote access.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.may_wait("a barrier")?;
        self.meet(Agenda::new(Purpose::Barrier), &[]).map(drop)
    }

    /// The number of the last meeting.
    #[inline]
    pub(crate) fn round(&self) -> u64 {
        self.rounds[COLLECTIVES].get()
    }

    /// Posts `data` and waits for everyone's. The board can be read until this rank's next meeting.
    #[inline]
    pub(crate) fn meet(&self, agenda: Agenda<'_>, data: &[u8]) -> Result<Board<'_>> {
        match self.attend(&agenda, agenda.signature(), data)? {
            (board, None) => Ok(board),
            (_, Some(dissenter)) => Err(self.explain(&agenda, dissenter)?),
        }
    }

    #[inline]
    fn attend(&self, agenda: &Agenda<'_>, signature: u64, data: &[u8]) -> Result<(Board<'_>, Option<usize>)> {
        let (board, mut roll) = (self.post_round(COLLECTIVES, signature, data), Roll::default());
        let subject = (agenda.purpose == Purpose::Collective).then_some(Signature(agenda.subject));
        let wait = Wait {
            role: agenda.role,
            on_board: true,
            subject,
            at: agenda.at,
            ..Wait::new(agenda.purpose.name())
        };
        self.hub.wait(wait, |waiter| Ok(self.call_roll(board, &mut roll, waiter).then_some(())))?;
        Ok((board, roll.dissenter))
    }

    #[inline]
    pub(super) fn post_round(&self, channel: usize, signature: u64, data: &[u8]) -> Board<'_> {
        self.rounds[channel].set(self.rounds[channel].get() + 1);
        let board = self.hub.member.fabric.board(channel, self.rounds[channel].get());
        board.post(self.id, signature, data);
        board
    }

    /// Reads the posts that have appeared, and returns whether all have.
    ///
    /// A sleeper counts itself in, fences, and reads the posts. Each rank that finds a round complete has posted,
    /// fences, and reads the count. The rank whose post the sleeper missed gets here or sleeps too, and of those
    /// that would sleep the last to fence sees every post. So somebody wakes them.
    #[inline]
    pub(super) fn call_roll(&self, board: Board<'_>, roll: &mut Roll, waiter: &mut Waiter<'_>) -> bool {
        while roll.present < self.ranks {
            let Some(signature) = board.signature(roll.present) else { return false };
            if Some(signature) != board.signature(0) {
                roll.dissenter.get_or_insert(roll.present);
            }
            roll.present += 1;
            waiter.progressed();
        }
        fence(SeqCst);
        if self.hub.member.fabric.board_sleepers().load(Relaxed) != 0 {
            self.hub.member.fabric.wake_programs();
        }
        true
    }

    /// Every rank has seen the mismatch, so all meet once more to say in words what they came for.
    #[cold]
    fn explain(&self, agenda: &Agenda<'_>, dissenter: usize) -> Result<crate::Error> {
        let detail =
            Some(agenda.detail.to_string()).filter(|text| !text.is_empty()).map(|text| format!(" ({text})"));
        let mut text =
            format!("{}{} at {}", agenda.purpose.name(), detail.unwrap_or_default(), agenda.at).into_bytes();
        text.resize(BOARD_BYTES, 0);
        let (board, _) = self.attend(agenda, 0, &text)?;
        let [first, other] = [0, dissenter].map(|rank| {
            board.read(rank, &mut text);
            String::from_utf8_lossy(&text).trim_end_matches('\0').to_owned()
        });
        let cause =
            format!("found that ranks disagree: rank 0 is in {first}, but rank {dissenter} is in {other}");
        Ok(self.hub.member.fail(ErrorKind::Mismatch, &cause))
    }
}
