//! A global lock: the queue lock of Mellor-Crummey and Scott, in which each rank waits on its own memory.

use std::cell::Cell;

use amlink_am::{Error, ErrorKind, GlobalPtr, Result, Segment};

use crate::SplitC;

/// At rank 0: the last rank in the queue, plus one.
const TAIL: usize = 0;
/// The rank behind this one, plus one.
const NEXT: usize = 8;
/// The rank in front has let go.
const GRANTED: usize = 9;

/// A lock that all ranks share. They get it in the order in which they ask.
///
/// ```
/// use splitc_rt::Layout;
///
/// splitc_rt::run(|sc| {
///     let (lock, total) = (sc.lock()?, sc.spread::<usize>(1, Layout::Cyclic)?.at(0));
///     sc.with_lock(&lock, || sc.put(total, sc.read(total)? + 1))?;
///     sc.barrier()?;
///     assert_eq!(sc.read(total)?, sc.ranks());
///     sc.barrier()
/// })?;
/// # Ok::<(), splitc_rt::Error>(())
/// ```
#[derive(Debug)]
pub struct Lock {
    words: Segment<u64>,
    held: Cell<bool>,
}

/// # Locks
impl SplitC<'_> {
    /// Collective. Makes a lock, which lasts until the end of the job.
    #[track_caller]
    pub fn lock(&self) -> Result<Lock> {
        Ok(Lock { words: self.rank.segment(GRANTED + 1)?, held: Cell::new(false) })
    }

    /// Runs `section` while this rank alone holds `lock`. Its gets and puts are completed before the next rank gets in,
    /// even if it returns an error.
    ///
    /// # Errors
    /// That of `section`; or [`ErrorKind::WouldWait`] if this rank holds the lock already.
    #[track_caller]
    pub fn with_lock<R>(&self, lock: &Lock, section: impl FnOnce() -> Result<R>) -> Result<R> {
        if lock.held.get() {
            return Err(Error::new(ErrorKind::WouldWait, "this rank holds that lock already"));
        }
        let (words, me) = (lock.words, self.id() as u64 + 1);
        let (tail, next, granted) =
            (words.at(0, TAIL), words.at(self.id(), NEXT), words.at(self.id(), GRANTED));
        if let Some(ahead) = self.exchange(tail, me)?.checked_sub(1) {
            self.signal(next.on(ahead as usize), me)?;
            self.wait_for_word("a lock", granted)?;
            self.exchange(granted, 0)?;
        }
        lock.held.set(true);
        let result = section();
        lock.held.set(false);
        self.sync()?;
        if self.read(next)? != 0 || self.compare_swap(tail, me, 0)? != me {
            let behind = self.wait_for_word("the next holder of a lock", next)? - 1;
            self.exchange(next, 0)?;
            self.signal(granted.on(behind as usize), 1)?;
        }
        result
    }

    #[track_caller]
    fn wait_for_word(&self, what: &'static str, word: GlobalPtr<u64>) -> Result<u64> {
        self.rank.wait_for_elements(what, word, 1, |words| words.get(0).filter(|&word| word != 0))
    }
}
