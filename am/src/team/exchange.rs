//! A rank's collectives in flight, under the engine's lock.

use super::credit::{Ledger, Part};
use super::operands::Held;
use super::run::{Run, disagreement};
use super::signature::Signature;
use crate::layer::scope::Name;
use crate::progress::outbox::Outbox;
use crate::progress::record::{Tag, split_words};
use crate::{Error, ErrorKind, Result};
use amlink_collective::{Algorithm, Call, Schedule, Step};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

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

    fn remove(&mut self, key: Key) -> Option<Held> {
        let mut run = self.live.remove(&key)?;
        let (held, scratch) = (run.clear(), std::mem::take(&mut run.scratch));
        if (self.spare_scratch.len() + 1..=MAX_SPARE_BYTES).contains(&scratch.len()) {
            self.spare_scratch = scratch;
        }
        self.spare.push(run);
        Some(held)
    }
}

pub struct Exchange {
    runs: Runs,
    ledger: Ledger,
    /// The keys of the runs that may be able to advance.
    queue: VecDeque<Key>,
    /// The keys of the unfinished runs whose operation only the program's own thread may run.
    attended: Vec<Key>,
    /// That thread is advancing them.
    by_program: bool,
}

/// All that a rank knows when it starts a collective.
pub struct Start<'a> {
    pub key: Key,
    pub call: &'a Call<'a>,
    pub algorithm: Algorithm,
    pub signature: Signature,
    pub members: &'a [usize],
    pub me: usize,
    pub attended: bool,
    /// Steps that stand in for the algorithm's.
    pub schedule: Option<&'a Schedule>,
}

impl Exchange {
    pub fn new(ranks: usize) -> Self {
        Self {
            runs: Runs::default(),
            ledger: Ledger::new(ranks),
            queue: VecDeque::new(),
            attended: Vec::new(),
            by_program: false,
        }
    }

    pub fn grow(&mut self, peers: usize) {
        self.ledger.grow(peers);
    }

    /// Whether every collective is finished or waits for a record.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn start(&mut self, start: &Start<'_>, held: Held) -> Result<()> {
        let mut scratch = std::mem::take(&mut self.runs.spare_scratch);
        let run = self.runs.entry(start.key);
        if run.is_started() {
            return Err(disagreement("two teams have been given the same number".into()));
        }
        run.agree(start.signature, start.members[start.me])?;
        match start.schedule {
            Some(schedule) => run.schedule.clone_from(schedule),
            None => run.schedule.build(start.call, start.algorithm, start.me),
        }
        if start.attended {
            run.attended = true;
            run.schedule.combine_after_waits();
            self.attended.push(start.key);
        }
        for step in &mut run.schedule.steps {
            if let Step::Send { peer, .. } | Step::Receive { peer, .. } = step {
                *peer = start.members[*peer];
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
        (run.held, run.scratch, run.element_bytes, run.queued) =
            (held, scratch, start.call.element_bytes, true);
        self.queue.push_back(start.key);
        Ok(())
    }

    pub fn accept(&mut self, tag: Tag, payload: &[u8], sender: usize, outbox: &mut Outbox) -> Result<()> {
        let (([team, sequence, signature, bytes], data), part) = (split_words(payload), Part::of(tag));
        if part == Part::Credit {
            self.ledger.spent[sender] -= bytes as usize;
            return Ok(());
        }
        let key = Key { team, sequence };
        let run = self.runs.entry(key);
        run.agree(Signature(signature), sender)?;
        run.accept(sender, part, bytes as usize, data, &mut self.ledger, outbox)?;
        if run.can_advance() && !std::mem::replace(&mut run.queued, true) {
            self.queue.push_back(key);
        }
        Ok(())
    }

    /// Gives each queued run one turn. True if any did something.
    pub fn advance(&mut self, outbox: &mut Outbox) -> Result<bool> {
        let mut moved = false;
        for _ in 0..self.queue.len() {
            let Some(run) = self.queue.pop_front().and_then(|key| self.runs.live.get_mut(&key)) else {
                continue;
            };
            moved |= run.advance(&mut self.ledger, outbox, self.by_program)?;
            run.queued = run.can_advance();
            let key = run.key;
            if run.queued {
                self.queue.push_back(key);
            } else if run.abandoned && run.is_finished() {
                self.runs.remove(key);
            }
        }
        Ok(moved)
    }

    /// Queues the runs that wait for the program's thread, which must advance them and then call `forbid`. True if there
    /// are any.
    pub fn permit(&mut self) -> bool {
        for key in &self.attended {
            let Some(run) = self.runs.live.get_mut(key).filter(|run| run.parked) else { continue };
            (run.parked, self.by_program) = (false, true);
            if !std::mem::replace(&mut run.queued, true) {
                self.queue.push_back(*key);
            }
        }
        self.by_program
    }

    pub fn forbid(&mut self) {
        self.by_program = false;
        self.attended.retain(|key| self.runs.live.get(key).is_some_and(|run| !run.is_finished()));
    }

    pub fn needs_attending(&self) -> bool {
        !self.attended.is_empty()
    }

    /// Drops the runs whose buffers are lent by `scope`. True if one was not finished.
    pub fn withdraw(&mut self, scope: Name) -> bool {
        let mut cut_short = false;
        if !self.runs.live.is_empty() {
            self.runs.live.retain(|_, run| {
                let lent = matches!(&run.held, Held::Owned(operands) if operands.scope() == Some(scope));
                cut_short |= lent && !run.is_finished();
                !lent
            });
        }
        cut_short
    }

    /// The rank and length of each message that a run is to send.
    pub fn sends(&self, key: Key) -> impl Iterator<Item = (usize, usize)> {
        let run = &self.runs.live[&key];
        run.schedule.steps.iter().filter_map(|step| match *step {
            Step::Send { peer, from } => Some((peer, from.len * run.element_bytes)),
            _ => None,
        })
    }

    pub fn is_finished(&self, key: Key) -> bool {
        self.runs.live.get(&key).is_some_and(|run| run.is_finished())
    }

    /// Ends a run, finished or not, and returns its operands.
    pub fn remove(&mut self, key: Key) -> Option<Held> {
        self.runs.remove(key)
    }

    /// Lets a run end by itself.
    pub fn abandon(&mut self, key: Key) {
        if self.is_finished(key) {
            self.runs.remove(key);
        } else if let Some(run) = self.runs.live.get_mut(&key) {
            run.abandoned = true;
        }
    }

    /// For the end of a quiet job: a run that is not finished by then has no match.
    pub fn check_all_matched(&self, me: usize) -> Result<()> {
        let unmatched = self.runs.live.values().filter(|run| !run.is_finished()).min_by_key(|run| run.key);
        let Some((run, (call, caller))) = unmatched.and_then(|run| Some((run, run.claim?))) else {
            return Ok(());
        };
        Err(disagreement(match run.is_started() {
            true => format!("rank {me} calls {call}, and some other member does not"),
            false => format!("rank {caller} calls {call}, and rank {me} does not"),
        }))
    }
}
