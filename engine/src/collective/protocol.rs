//! The protocol that runs a rank's collectives by messages.
//!
//! Its own records begin with the collective's key in two words, and its signature.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use amlink_collective::Step;
use rustc_hash::FxHashMap;

use super::prepared::Prepared;
use super::run::{EAGER, Message, Operands, Record, Run, disagreement};
use super::signature::Signature;
use crate::buffer::{Lease, Loan};
use crate::completion::Completion;
use crate::profiler::{CallSite, Profiler};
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
    #[inline(always)]
    fn entry(&mut self, key: Key) -> &mut Run {
        let run = self.live.entry(key).or_insert_with(|| self.spare.pop().unwrap_or_default());
        run.key = key;
        run
    }

    /// Only the end of the job removes a run that still has transfers, and no step runs after that.
    fn of(&mut self, message: &Message) -> &mut Run {
        self.live.get_mut(&message.key).expect("a run outlives its transfers")
    }

    /// Takes a run out of `live`, or makes it.
    #[inline(always)]
    fn take(&mut self, key: Key) -> Box<Run> {
        let begun = if self.live.is_empty() { None } else { self.live.remove(&key) };
        let mut run = begun.or_else(|| self.spare.pop()).unwrap_or_default();
        run.key = key;
        run
    }

    fn remove(&mut self, key: Key) {
        self.live.remove(&key).into_iter().for_each(|run| self.recycle(run));
    }

    /// Drops a run's operands, and keeps its allocations for the next run.
    #[inline(always)]
    fn recycle(&mut self, mut run: Box<Run>) {
        run.clear();
        if !run.scratch.is_empty() {
            let scratch = std::mem::take(&mut run.scratch);
            if (self.spare_scratch.len() + 1..=MAX_SPARE_BYTES).contains(&scratch.len()) {
                self.spare_scratch = scratch;
            }
        }
        self.spare.push(run);
    }

    /// At least `bytes` of scratch.
    fn scratch(&mut self, bytes: usize) -> Result<Vec<u8>> {
        let mut scratch = std::mem::take(&mut self.spare_scratch);
        if bytes > scratch.len() {
            scratch = Vec::new();
            let full =
                |_| Error::new(ErrorKind::Limit, format!("there is no memory for {bytes} bytes of scratch"));
            scratch.try_reserve_exact(bytes).map_err(full)?;
            scratch.resize(bytes, 0);
        }
        Ok(scratch)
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
        let (open, _) = self.of(message).open(cx)?;
        Ok(piece.copy(&Loan::of(&open.buffers.read(message.range)[range]), cx))
    }

    fn write(
        &mut self,
        message: &mut Message,
        at: usize,
        piece: &[u8],
        _: bool,
        cx: &ProtocolContext<'_>,
    ) -> Result<()> {
        self.of(message).open(cx)?.0.land(message, at, piece);
        Ok(())
    }

    fn complete(&mut self, message: &mut Message, _: bool) {
        let run = self.of(message);
        run.round.transfers -= 1;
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

    /// Starts a run and takes its first steps, which must count as a handler's. If that finishes one that `blocks`, it is forgotten
    /// and the result is true. The profiler learns of each message that it is to send.
    #[inline(always)]
    pub fn start(
        &mut self,
        key: Key,
        prepared: &Arc<Prepared>,
        operands: impl FnOnce(&mut ProtocolContext<'_>) -> Operands,
        blocks: bool,
        profiler: Option<(&Profiler, CallSite)>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<bool> {
        let (mut run, Prepared { signature, schedule, element_bytes, is_deferred }) =
            (self.runs.take(key), &**prepared);
        if run.operands.is_some() {
            self.runs.live.insert(key, run);
            return Err(disagreement("two teams have been given the same number".into()));
        }
        run.agree(*signature, cx.outbox.job.rank)?;
        // Counting a reference would wait for the stores of the last send.
        if !Arc::ptr_eq(&run.prepared, prepared) {
            run.prepared = prepared.clone();
        }
        if *is_deferred {
            self.deferred.push(key);
            cx.defer();
        }
        if schedule.scratch_len > 0 {
            run.scratch = self.runs.scratch(schedule.scratch_len * element_bytes)?;
        }
        if let Some((profiler, at)) = profiler {
            for step in &schedule.steps {
                if let Step::Send { peer, from } = *step {
                    profiler.lines.count_sent(at, peer, from.len * element_bytes);
                }
            }
        }
        run.operands = Some(operands(cx));
        // An error or a panic here ends the job. Until then the network may have the run's buffers, so they are leaked.
        let mut run = ManuallyDrop::new(run);
        run.advance(&mut self.transfers, false, cx)?;
        let mut run = ManuallyDrop::into_inner(run);
        if run.is_at_end() && blocks {
            self.runs.recycle(run);
            return Ok(true);
        } else if run.is_at_end() {
            run.completion.complete();
        }
        self.runs.live.insert(key, run);
        Ok(false)
    }

    /// Takes what steps a run can. `by_program` says that this is an application thread.
    fn advance_run(&mut self, key: Key, by_program: bool, cx: &mut ProtocolContext<'_>) -> Result<bool> {
        let Some(run) = self.runs.live.get_mut(&key) else { return Ok(false) };
        // A run that an application thread advances keeps any place that it has in the queue.
        run.is_queued &= by_program;
        let moved = run.advance(&mut self.transfers, by_program, cx)?;
        if run.completes() {
            self.runs.remove(key);
        }
        Ok(moved)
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
    #[inline]
    pub fn remove_if_finished(&mut self, key: Key) -> bool {
        let Entry::Occupied(run) = self.runs.live.entry(key) else { return false };
        let run = run.get().completion.is_complete().then(|| run.remove());
        run.map(|run| self.runs.recycle(run)).is_some()
    }

    pub fn has_transfers(&self, key: Key) -> bool {
        self.runs.live.get(&key).is_some_and(|run| run.round.transfers > 0)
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

    #[inline(always)]
    fn accept(
        &mut self,
        tag: Tag,
        sender: usize,
        payload: &[u8],
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        if tag.part() < transfer::PARTS {
            self.transfers.accept((tag, sender, payload), &mut self.runs, |_| None, cx)?;
        } else {
            let ([team, sequence, signature], rest) = split_words(payload);
            let (key, is_eager) = (Key { team, sequence }, tag.part() == EAGER);
            let run = self.runs.entry(key);
            run.agree(Signature(signature), sender)?;
            run.accept(Record { peer: sender, is_eager, len: rest.len() }, rest, &mut self.transfers, cx)?;
            if run.can_advance() {
                run.advance(&mut self.transfers, false, cx)?;
                run.completes().then(|| self.runs.remove(key));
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
