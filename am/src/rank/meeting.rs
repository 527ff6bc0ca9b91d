//! Meetings: every rank posts a few bytes on the board and reads everyone else's.
//!
//! Barriers, quiescence, registration and allocation are all meetings. Each post carries a signature of what the
//! rank came for, so a mismatch costs correct programs nothing to detect.
//!
//! In a job of several islands, only each island's leader reads its posts. The leaders relay what these come to, and each
//! puts the result on its board.

use super::Rank;
use super::quiesce::Census;
use super::relay::{Summary, relay};
use crate::progress::engine::Engine;
use crate::progress::inquiry::Subject;
use crate::progress::wait::{Role, Wait, Waiter};
use crate::team::signature::Signature;
use crate::{ErrorKind, Offload, Result};
use amlink_nic::{BOARD_BYTES, Board, Network, Sleeper, Urgency};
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
            Self::BeginSlices => "the start of `with_local` or `with_part`",
            Self::EndSlices => "the end of `with_local` or `with_part`",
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
        Self { purpose, subject, detail, at: Location::caller() }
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
pub struct Roll {
    channel: usize,
    /// Whether each post begins with a census.
    counts: bool,
    present: usize,
    /// A leader's moves in the relay.
    moves: usize,
    pub summary: Summary,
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

    /// Posts `data` and waits for everyone's. The island's posts can be read until this rank's next meeting.
    #[inline]
    pub(crate) fn meet(&self, agenda: Agenda<'_>, data: &[u8]) -> Result<Board<'_>> {
        self.convene(&agenda, data, false, None).map(|_| self.board(COLLECTIVES))
    }

    /// A meeting whose posts each begin with a census, which it adds up. No handler runs during it if the caller has
    /// `held` the engine.
    pub(crate) fn count(
        &self,
        agenda: Agenda<'_>,
        data: &[u8],
        held: Option<&mut Engine>,
    ) -> Result<(Census, Board<'_>)> {
        self.convene(&agenda, data, true, held).map(|summary| (summary.census, self.board(COLLECTIVES)))
    }

    #[inline]
    fn convene(
        &self,
        agenda: &Agenda<'_>,
        data: &[u8],
        counts: bool,
        mut held: Option<&mut Engine>,
    ) -> Result<Summary> {
        // With no co-processor, nobody would finish a handshake or send a letter once the rank has left.
        let unattended = self.hub.member.network.as_deref().filter(|_| self.hub.offload == Offload::Off);
        let is_settled = || unattended.is_none_or(Network::is_settled);
        if !is_settled() {
            self.attend(agenda, false, &mut held, |_| is_settled())?;
        }
        let mut roll = self.post_round(COLLECTIVES, agenda.signature(), data, counts);
        self.attend(agenda, true, &mut held, |waiter| self.call_roll(&mut roll, waiter))?;
        match roll.summary.dissenter() {
            None => Ok(roll.summary),
            Some(dissenter) => Err(self.explain(agenda, dissenter, held)?),
        }
    }

    #[inline]
    fn attend(
        &self,
        agenda: &Agenda<'_>,
        meets: bool,
        held: &mut Option<&mut Engine>,
        mut is_over: impl FnMut(&mut Waiter<'_>) -> bool,
    ) -> Result<()> {
        let subject = (agenda.purpose == Purpose::Collective).then_some(Signature(agenda.subject));
        let role = if held.is_some() { Role::Bystander } else { Role::Rank };
        let wait = Wait {
            role,
            on_board: true,
            needs_programs: true,
            meets,
            subject,
            at: agenda.at,
            ..Wait::new(agenda.purpose.name())
        };
        self.wait(wait, |waiter| {
            held.iter_mut().for_each(|engine| engine.serve_sockets());
            Ok(is_over(waiter).then_some(()))
        })
    }

    #[inline]
    fn board(&self, channel: usize) -> Board<'_> {
        self.hub.member.fabric.board(channel, self.rounds[channel].get())
    }

    #[inline]
    pub(super) fn post_round(&self, channel: usize, signature: u64, data: &[u8], counts: bool) -> Roll {
        self.rounds[channel].set(self.rounds[channel].get() + 1);
        self.board(channel).post(self.id, signature, data);
        let fabric = &self.hub.member.fabric;
        if !fabric.island().is_whole() && self.leader() != self.id {
            fence(SeqCst);
            fabric.bell(self.leader()).wake(Sleeper::Program);
        }
        Roll { channel, counts, present: 0, moves: 0, summary: Summary::default() }
    }

    /// The first rank of this one's island.
    #[inline]
    pub(crate) fn leader(&self) -> usize {
        self.hub.member.fabric.island().members()[0]
    }

    /// Reads the posts that have appeared, and returns whether all have.
    ///
    /// A sleeper counts itself in, fences, and reads the posts. Each rank that finds a round complete has posted,
    /// fences, and reads the count. The rank whose post the sleeper missed gets here or sleeps too, and of those
    /// that would sleep the last to fence sees every post. So somebody wakes them.
    #[inline]
    pub(super) fn call_roll(&self, roll: &mut Roll, waiter: &mut Waiter<'_>) -> bool {
        let (member, board) = (&self.hub.member, self.board(roll.channel));
        if member.network.is_some() && self.leader() != self.id {
            let decided = board.signature(self.ranks).is_some();
            decided.then(|| board.read(self.ranks, bytemuck::bytes_of_mut(&mut roll.summary)));
            return decided;
        }
        while let Some(&rank) = member.fabric.island().members().get(roll.present) {
            let (Some(signature), mut census) = (board.signature(rank), Census::default()) else {
                return false;
            };
            if roll.counts {
                board.read(rank, bytemuck::bytes_of_mut(&mut census));
            }
            roll.summary = roll.summary.merge(Summary::of(rank, signature, census));
            roll.present += 1;
            waiter.progressed();
        }
        if let Some(network) = &member.network {
            let relayed =
                relay(network, member.fabric.island(), roll.channel, &mut roll.summary, &mut roll.moves);
            if !relayed || (self.hub.offload == Offload::Off && !network.is_settled()) {
                return false;
            }
            board.post(self.ranks, 0, bytemuck::bytes_of(&roll.summary));
        }
        fence(SeqCst);
        if member.fabric.board_sleepers().load(Relaxed) != 0 {
            member.fabric.wake_programs();
        }
        true
    }

    /// Every rank has seen the mismatch, so all say in words what they came for, and rank 0 puts two of them together.
    #[cold]
    fn explain(
        &self,
        agenda: &Agenda<'_>,
        dissenter: usize,
        mut held: Option<&mut Engine>,
    ) -> Result<crate::Error> {
        let detail =
            Some(agenda.detail.to_string()).filter(|text| !text.is_empty()).map(|text| format!(" ({text})"));
        let mine = format!("{}{} at {}", agenda.purpose.name(), detail.unwrap_or_default(), agenda.at);
        let (member, mut text) = (&self.hub.member, mine.clone().into_bytes());
        text.resize(BOARD_BYTES, 0);
        if let Some(network) = member.network.as_ref().filter(|_| self.id == dissenter && !member.is_near(0))
        {
            network.post(0, Urgency::Awaited, &[&[Subject::Dissent as u8], &text[..]].concat());
        }
        self.post_round(COLLECTIVES, 0, &text, false);
        member.fabric.wake_programs();
        let board = self.board(COLLECTIVES);
        // The others wait here until rank 0 ends the job.
        self.attend(agenda, false, &mut held, |_| match &member.network {
            _ if self.id != 0 => false,
            Some(network) if !member.is_near(dissenter) => {
                let letter = network.collect(|_, letter| letter[0] == Subject::Dissent as u8);
                letter.map(|(_, letter)| text = letter[1..].into()).is_some()
            }
            _ => board.signature(dissenter).map(|_| board.read(dissenter, &mut text)).is_some(),
        })?;
        let other = String::from_utf8_lossy(&text);
        let other = other.trim_end_matches('\0');
        let cause =
            format!("found that ranks disagree: rank 0 is in {mine}, but rank {dissenter} is in {other}");
        Ok(member.fail(ErrorKind::Mismatch, &cause))
    }
}
