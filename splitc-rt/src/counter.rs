//! Counters, which keep one module's puts apart from another's.

use std::collections::BTreeSet;

use amlink_am::{Get, GlobalPtr, Pod, Rank, Result};

use crate::SplitC;

/// Tracks the puts made through it, so that waiting for them does not involve the ranks that only other puts went to.
/// A get needs no counter: its own handle tests and waits.
///
/// ```
/// use splitc_rt::Layout;
///
/// splitc_rt::run(|sc| {
///     let at_next = sc.spread::<u32>(sc.ranks(), Layout::Cyclic)?.at((sc.id() + 1) % sc.ranks());
///     let mut puts = sc.counter();
///     puts.put(at_next, 7)?;
///     puts.sync()?;
///     assert_eq!(sc.read(at_next)?, 7);
///     sc.barrier()
/// })?;
/// # Ok::<(), splitc_rt::Error>(())
/// ```
#[derive(Debug)]
pub struct Counter<'r> {
    rank: &'r Rank,
    /// The ranks that have not been asked to confirm the last put there.
    unasked: BTreeSet<usize>,
    asked: Vec<Get<'r, ()>>,
}

impl Counter<'_> {
    /// As [`SplitC::put`].
    #[inline]
    #[track_caller]
    pub fn put<T: Pod>(&mut self, to: GlobalPtr<T>, value: T) -> Result<()> {
        self.bulk_put(to, &[value])
    }

    /// As [`SplitC::bulk_put`].
    #[inline]
    #[track_caller]
    pub fn bulk_put<T: Pod>(&mut self, to: GlobalPtr<T>, items: &[T]) -> Result<()> {
        self.rank.put_slice(to, items)?;
        self.unasked.insert(to.rank());
        Ok(())
    }

    #[track_caller]
    fn ask(&mut self) -> Result<()> {
        while let Some(&to) = self.unasked.first() {
            self.asked.push(self.rank.completion(to)?);
            self.unasked.pop_first();
        }
        Ok(())
    }

    /// Waits until this counter's puts are complete.
    #[track_caller]
    pub fn sync(&mut self) -> Result<()> {
        self.ask()?;
        while let Some(answer) = self.asked.pop() {
            answer.wait()?;
        }
        Ok(())
    }

    /// Polls, and returns whether [`Counter::sync`] would not wait.
    #[track_caller]
    pub fn is_sync(&mut self) -> Result<bool> {
        self.ask()?;
        while self.asked.last().map_or(Ok(false), Get::test)? {
            self.asked.pop().map(Get::wait).transpose()?;
        }
        Ok(self.asked.is_empty())
    }
}

/// # Counters
impl<'r> SplitC<'r> {
    /// A new counter of this rank's own. [`SplitC::sync`] completes its puts too.
    pub fn counter(&self) -> Counter<'r> {
        Counter { rank: self.rank, unasked: BTreeSet::new(), asked: Vec::new() }
    }
}
