//! Updates of shared window memory, each atomic for every element against all others.
//!
//! A short update is one hardware atomic for each element. That is fifty times slower than vector code, so a long update takes
//! its part's lock instead, and so does one whose elements the hardware cannot update. Short updates stay out of its way without
//! writing a shared word: each updater marks a flag of its own while it makes them, and the lock's holder waits for those flags.
//!
//! # Why they exclude each other
//!
//! An updater marks its flag and then reads the lock. A locker takes a ticket and then reads every flag. All four accesses are
//! sequentially consistent, so one sees the other, on Arm as on x86. Flags and locks are given up with release and read with
//! acquire, which orders the data.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::*;

use super::shared_memory::{PartWords, SharedWindowMemory};
use super::window::{Action, Effect, Run, packed};
use crate::Result;
use crate::buffer::Loan;

/// A holder that has kept an updater waiting for this many looks has probably lost its core.
const SPINS: u32 = 256;

/// Each rank has two updaters.
#[derive(Clone, Copy)]
pub enum Origin {
    Program,
    /// The holder of the engine, for accesses that come by messages.
    Messages,
}

/// An addition to an integer of `size` bytes, which the hardware can make.
#[derive(Clone, Copy)]
pub struct Sum {
    pub part: usize,
    pub at: usize,
    pub size: usize,
    pub operand: u64,
}

/// One updater's way to some memory. It must be used by one thread at a time.
pub struct Updater<'a> {
    memory: &'a SharedWindowMemory,
    parts: &'a [PartWords],
    /// It is odd while this updater makes short updates, and grows so that a locker need not wait for a pause in them.
    flag: &'a AtomicU64,
    /// It ends a wait, with an error, if the job has failed.
    check: &'a dyn Fn() -> Result<()>,
}

#[inline(always)]
pub fn word_of(bytes: &Loan<'_>, at: usize, size: usize) -> u64 {
    let mut word = [0; 8];
    if size == 8 {
        bytes.copy_out(at, &mut word)
    } else {
        bytes.copy_out(at, &mut word[..size])
    }
    u64::from_le_bytes(word)
}

impl<'a> Updater<'a> {
    /// For the rank that owns the part numbered `own`.
    #[inline(always)]
    pub fn new(
        memory: &'a SharedWindowMemory,
        own: usize,
        origin: Origin,
        check: &'a dyn Fn() -> Result<()>,
    ) -> Self {
        let parts = memory.parts();
        Self { memory, parts, flag: &parts[own].update_flags()[origin as usize], check }
    }

    /// Makes all the sums, for the cost of marking the flag once.
    pub fn add_all(&self, sums: &[Sum]) -> Result<()> {
        let add = |sum: &Sum| _ = self.memory.add(sum.at, sum.size, sum.operand);
        let made = self.marked(|| sums.iter().take_while(|sum| self.is_free(sum.part)).map(add).count());
        sums[made..].iter().try_for_each(|sum| self.locked(sum.part, &mut || add(sum)))
    }

    /// Updates one element of `size` bytes, which the hardware can make atomic, and returns its old value. It does nothing, and
    /// returns `None`, if the part is locked.
    #[inline(always)]
    pub fn try_update(
        &self,
        action: impl Action,
        part: usize,
        [at, size]: Run,
        operands: &Loan<'_>,
    ) -> Option<u64> {
        self.marked(
            #[inline(always)]
            || {
                if self.is_free(part) {
                    Some(self.update_element(action, [at, size], operands, 0))
                } else {
                    None
                }
            },
        )
    }

    /// The element's operands are those after the first `skip` bytes of elements.
    #[inline(always)]
    fn update_element(&self, action: impl Action, [at, size]: Run, operands: &Loan<'_>, skip: usize) -> u64 {
        match action.effect() {
            Effect::Update { is_sum: true, .. } => self.memory.add(at, size, word_of(operands, skip, size)),
            Effect::Update { operands: each, .. } => self.memory.update(
                at,
                size,
                #[inline(always)]
                |was| {
                    let mut element = was.to_le_bytes();
                    action.change(&mut element[..size], operands.bytes(skip * each, size * each));
                    Some(u64::from_le_bytes(element)).filter(|&new| new != was)
                },
            ),
            _ => unreachable!("it is an update"),
        }
    }

    /// Carries out any access to runs of one part. If there is a loan for the `old` values, it is as long as the runs are.
    #[inline(always)]
    pub fn access(
        &self,
        action: impl Action,
        (part, runs): (usize, &[Run]),
        operands: &Loan<'_>,
        mut old: Option<&mut Loan<'_>>,
    ) -> Result<()> {
        let Effect::Update { size, .. } = action.effect() else {
            for (at, range) in packed(runs) {
                match old.as_mut().filter(|_| action.effect() == Effect::Get) {
                    Some(old) => self.memory.read(at, &mut old.reborrow().narrow(range.start, range.len())),
                    None => self.memory.write(at, &Loan::of(operands.bytes(range.start, range.len()))),
                }
            }
            return Ok(());
        };
        // Taking the lock costs a look at every part's flags.
        let is_short = |len: usize| len <= size * (2 + self.parts.len() / 2);
        if let &[[at, len]] = runs
            && is_short(len)
            && self.memory.is_atomic(at, size)
        {
            let update = || {
                let mut done = 0;
                while done < len {
                    let was = self.update_element(action, [at + done, size], operands, done);
                    old.iter_mut().for_each(|old| old.copy_in(done, &was.to_le_bytes()[..size]));
                    done += size;
                }
            };
            if self.marked(|| self.is_free(part).then(update)).is_some() {
                return Ok(());
            }
        }
        self.locked(part, &mut || self.update_locked(action, runs, operands, old.as_deref_mut()))
    }

    fn update_locked(
        &self,
        action: impl Action,
        runs: &[Run],
        operands: &Loan<'_>,
        old: Option<&mut Loan<'_>>,
    ) {
        if let &[[at, len]] = runs
            && let Some(mut elements) = self.memory.lend(at, len)
            && !(elements.overlaps(operands) || old.as_ref().is_some_and(|old| old.overlaps(operands)))
        {
            old.into_iter().for_each(|old| self.memory.read(at, old));
            return action.change(elements.bytes_mut(0, len), operands.bytes(0, operands.len()));
        }
        let mut elements = vec![0; runs.iter().map(|[_, len]| len).sum()];
        packed(runs).for_each(|(at, range)| self.memory.read(at, &mut Loan::of_mut(&mut elements[range])));
        let before = old.is_some().then(|| elements.clone());
        if operands.len() > 0 {
            action.change(&mut elements, operands.bytes(0, operands.len()));
            packed(runs).for_each(|(at, range)| self.memory.write(at, &Loan::of(&elements[range])));
        }
        old.zip(before).into_iter().for_each(|(old, before)| old.copy_in(0, &before));
    }

    #[inline(always)]
    fn marked<T>(&self, update: impl FnOnce() -> T) -> T {
        let odd = self.flag.load(Relaxed) | 1;
        self.flag.store(odd, SeqCst);
        let outcome = update();
        self.flag.store(odd.wrapping_add(1), Release);
        outcome
    }

    #[inline(always)]
    fn is_free(&self, part: usize) -> bool {
        let [next, serving] = self.parts[part].update_lock();
        serving.load(Acquire) == next.load(SeqCst)
    }

    /// Runs `update` under the part's lock, which is granted in the order of its tickets.
    #[inline(never)]
    fn locked(&self, part: usize, update: &mut dyn FnMut()) -> Result<()> {
        let [next, serving] = self.parts[part].update_lock();
        let ticket = next.fetch_add(1, SeqCst);
        self.wait_until(|| serving.load(Acquire) == ticket)?;
        for flag in self.parts.iter().flat_map(PartWords::update_flags) {
            let seen = flag.load(SeqCst);
            if seen & 1 != 0 {
                self.wait_until(|| flag.load(Acquire) != seen)?;
            }
        }
        update();
        serving.store(ticket.wrapping_add(1), Release);
        Ok(())
    }

    /// No holder waits for a message, so this need not run the step.
    #[inline(always)]
    fn wait_until(&self, is_over: impl Fn() -> bool) -> Result<()> {
        while !(0..SPINS).any(|_| is_over() || (std::hint::spin_loop(), false).1) {
            (self.check)()?;
            std::thread::yield_now();
        }
        Ok(())
    }
}
