//! The protocol that runs a rank's collectives by messages.
//!
//! Its own records begin with the collective's key in two words, and its signature.

use std::collections::VecDeque;
use std::ops::Range;

use amlink_collective::RankSet;
use amlink_collective::{Algorithm, Call, Schedule, Step};
use rustc_hash::FxHashMap;

use super::run::{EAGER, Message, Operands, Run, Unexpected, disagreement};
use super::signature::Signature;
use crate::buffer::{Lease, Loan};
use crate::completion::Completion;
use crate::protocol::{Protocol, ProtocolContext};
use crate::record::{Tag, kind, split_words};
use crate::transfer::{Buffers, Limits, Piece, Transfers};
use crate::{Error, ErrorKind, Result, transfer};

const LIMITS: Limits = Limits { credit_bytes: 256 << 10, eager_bytes: usize::MAX, charge_bytes: 512 };
/// The largest scratch kept for the next collective, which saves it the page faults of a new one.
const MAX_SPARE_BYTES: usize = 64 << 20;

/// Names a collective, the same way at every member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub team: u64,
    /// The collectives that the team began before it. At one a nanosecond, this would last for centuries.
    pub sequence: u64,
}

/// All that a rank knows when it starts a collective.
pub struct Start<'a> {
    pub key: Key,
    pub call: &'a Call<'a>,
    pub algorithm: Algorithm,
    pub signature: Signature,
    pub members: &'a RankSet,
    pub me: usize,
    pub deferred: bool,
    /// Steps that stand in for the algorithm's.
    pub schedule: Option<&'a Schedule>,
}

#[derive(Default)]
struct Runs {
    live: FxHashMap<Key, Box<Run>>,
    /// The keys of the runs that may be able to advance.
    queue: VecDeque<Key>,
    #[allow(clippy::vec_box, reason = "they move to and from `live` as they are")]
    spare: Vec<Box<Run>>,
    spare_scratch: Vec<u8>,
}

impl Runs {
    fn entry(&mut self, key: Key) -> &mut Run {
        let run = self.live.entry(key).or_insert_with(|| self.spare.pop().unwrap_or_default());
        run.key = key;
        run
    }

    /// Only the end of the job removes a run that still has transfers, and no step runs after that.
    fn of(&mut self, message: &Message) -> &mut Run {
        self.live.get_mut(&message.key).expect("a run outlives its transfers")
    }

    /// Drops a run's operands, and keeps its allocations for the next run.
    fn remove(&mut self, key: Key) {
        let Some(mut run) = self.live.remove(&key) else { return };
        run.clear();
        let scratch = std::mem::take(&mut run.scratch);
        if (self.spare_scratch.len() + 1..=MAX_SPARE_BYTES).contains(&scratch.len()) {
            self.spare_scratch = scratch;
        }
        self.spare.push(run);
    }
}

impl Buffers<Message> for Runs {
    fn read(
        &mut self,
        message: &mut Message,
        range: Range<usize>,
        piece: Piece,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<Option<usize>> {
        let (buffers, _) = self.of(message).open(cx)?;
        Ok(piece.copy(&Loan::of(&buffers.read(message.range)[range]), cx))
    }

    fn write(
        &mut self,
        message: &mut Message,
        at: usize,
        piece: &[u8],
        _: bool,
        cx: &ProtocolContext<'_>,
    ) -> Result<()> {
        self.of(message).land(message, at, piece, cx)
    }

    fn complete(&mut self, message: &mut Message, _: bool) {
        let run = self.of(message);
        run.transfers -= 1;
        if run.becomes_ready() {
            self.queue.push_back(message.key);
        }
    }
}

pub struct CollectiveEngine {
    runs: Runs,
    transfers: Transfers<Message>,
    /// The keys of the unfinished runs whose operation only an application thread may run.
    deferred: Vec<Key>,
}

impl CollectiveEngine {
    pub fn new(ranks: usize) -> Self {
        Self { runs: Runs::default(), transfers: Transfers::new(ranks, LIMITS), deferred: Vec::new() }
    }

    pub fn start(
        &mut self,
        start: &Start<'_>,
        operands: impl FnOnce(&mut ProtocolContext<'_>) -> Operands,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let mut scratch = std::mem::take(&mut self.runs.spare_scratch);
        let run = self.runs.entry(start.key);
        if run.operands.is_some() {
            return Err(disagreement("two teams have been given the same number".into()));
        }
        run.agree(start.signature, start.members.at(start.me))?;
        match start.schedule {
            Some(schedule) => run.schedule.clone_from(schedule),
            None => run.schedule.build(start.call, start.algorithm, start.me),
        }
        if start.deferred {
            run.deferred = true;
            run.schedule.combine_after_waits();
            self.deferred.push(start.key);
            cx.defer();
        }
        for step in &mut run.schedule.steps {
            if let Step::Send { peer, .. } | Step::Receive { peer, .. } = step {
                *peer = start.members.at(*peer);
            }
        }
        let bytes = run.schedule.scratch_len * start.call.element_bytes;
        if bytes > scratch.len() {
            scratch = Vec::new();
            let full =
                |_| Error::new(ErrorKind::Limit, format!("there is no memory for {bytes} bytes of scratch"));
            scratch.try_reserve_exact(bytes).map_err(full)?;
            scratch.resize(bytes, 0);
        }
        (run.scratch, run.element_bytes, run.is_queued) = (scratch, start.call.element_bytes, true);
        run.operands = Some(operands(cx));
        self.runs.queue.push_back(start.key);
        cx.schedule();
        Ok(())
    }

    /// Takes what steps a run can. `by_program` says that this is an application thread.
    fn advance_run(&mut self, key: Key, by_program: bool, cx: &mut ProtocolContext<'_>) -> Result<bool> {
        let Some(run) = self.runs.live.get_mut(&key) else { return Ok(false) };
        // A run that an application thread advances keeps any place that it has in the queue.
        run.is_queued &= by_program;
        let moved = run.advance(&mut self.transfers, by_program, cx)?;
        if run.is_at_end() && !run.completion.is_complete() && run.completion.complete() {
            self.runs.remove(key);
        }
        Ok(moved)
    }

    /// The rank and length of each message that a run is to send.
    pub fn sends(&self, key: Key) -> impl Iterator<Item = (usize, usize)> {
        let run = &self.runs.live[&key];
        run.schedule.steps.iter().filter_map(|step| match *step {
            Step::Send { peer, from } => Some((peer, from.len * run.element_bytes)),
            _ => None,
        })
    }

    pub fn completion(&mut self, key: Key) -> Option<&mut Completion> {
        self.runs.live.get_mut(&key).map(|run| &mut run.completion)
    }

    /// Removes a run that has finished, and returns its output.
    pub fn collect(&mut self, key: Key) -> Option<Lease> {
        let run = self.runs.live.get_mut(&key).filter(|run| run.completion.is_complete())?;
        let output = run.operands.take().map(|operands| operands.output);
        self.runs.remove(key);
        output
    }

    /// Removes a run if it has finished, and returns whether it had.
    pub fn remove_if_finished(&mut self, key: Key) -> bool {
        let is_finished = self.completion(key).is_some_and(|completion| completion.is_complete());
        is_finished.then(|| self.runs.remove(key)).is_some()
    }

    /// Removes a run, finished or not.
    pub fn remove(&mut self, key: Key) {
        self.runs.remove(key);
    }

    /// Lets a run end by itself.
    pub fn detach(&mut self, key: Key) {
        if self.completion(key).is_some_and(Completion::detach) {
            self.remove(key);
        }
    }

    /// For the end of a quiet job: a run that is not finished by then has no match.
    pub fn check_all_matched(&self, me: usize) -> Result<()> {
        let unmatched =
            self.runs.live.values().filter(|run| !run.completion.is_complete()).min_by_key(|run| run.key);
        let Some((run, (call, caller))) = unmatched.and_then(|run| Some((run, run.claim?))) else {
            return Ok(());
        };
        Err(disagreement(match run.operands {
            Some(_) => format!("rank {me} calls {call}, and some other member does not"),
            None => format!("rank {caller} calls {call}, and rank {me} does not"),
        }))
    }
}

impl Protocol for CollectiveEngine {
    fn kinds() -> Range<u8> {
        kind::COLLECTIVE..kind::COLLECTIVE + 1
    }

    fn call_name() -> &'static str {
        "a collective"
    }

    fn record_name(&self, _: Tag) -> (Option<u32>, &'static str) {
        (None, "(collectives)")
    }

    fn accept(
        &mut self,
        tag: Tag,
        sender: usize,
        payload: &[u8],
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        if tag.part() < transfer::PARTS {
            self.transfers.accept((tag, sender, payload), &mut self.runs, |_| false, cx)?;
        } else {
            let ([team, sequence, signature], rest) = split_words(payload);
            let (key, is_eager) = (Key { team, sequence }, tag.part() == EAGER);
            let run = self.runs.entry(key);
            run.agree(Signature(signature), sender)?;
            run.accept(
                Unexpected { peer: sender, is_eager, len: rest.len() },
                rest,
                &mut self.transfers,
                cx,
            )?;
            if run.becomes_ready() {
                self.runs.queue.push_back(key);
            }
        }
        if !self.runs.queue.is_empty() {
            cx.schedule();
        }
        Ok(())
    }

    /// Sends some pieces, and then gives each queued run one turn.
    fn advance(&mut self, cx: &mut ProtocolContext<'_>) -> Result<bool> {
        let mut moved = self.transfers.advance(&mut self.runs, cx)?;
        while let Some(key) = self.runs.queue.pop_front() {
            moved |= self.advance_run(key, false, cx)?;
        }
        Ok(moved)
    }

    fn run_deferred(&mut self, cx: &mut ProtocolContext<'_>) -> Result<bool> {
        let mut moved = false;
        for key in std::mem::take(&mut self.deferred) {
            if self.runs.live.get_mut(&key).is_some_and(|run| std::mem::take(&mut run.is_parked)) {
                moved |= self.advance_run(key, true, cx)?;
            }
            if self.completion(key).is_some_and(|completion| !completion.is_complete()) {
                self.deferred.push(key);
                cx.defer();
            }
        }
        Ok(moved)
    }
}
