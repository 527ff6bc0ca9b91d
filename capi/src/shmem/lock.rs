//! Locks. Each is a queue of PEs (Mellor-Crummey and Scott), so they are granted in order and a PE waits on its own memory.
//!
//! A lock's `long` is two words. At the lock's home PE, the first names the last PE in the queue. At every PE in the queue, the second
//! names the next one, and has a bit that says that its turn has come. A PE is named by its rank plus one.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use amlink_am::Result;
use amlink_engine::rma::atomic::{COMPARE_SWAP, OR, SWAP};

use super::{Pe, this};
use crate::call::Call;

const GRANTED: u32 = 1 << 31;

struct Lock {
    pe: &'static Pe,
    last: *mut u32,
    /// This PE's second word.
    own: &'static AtomicU32,
    home: usize,
    me: u32,
}

impl Lock {
    /// The locks of an array have their homes at different PEs.
    fn at(lock: *mut u64) -> Result<Self> {
        let (pe, last) = (this()?, lock.cast::<u32>());
        let home = pe.locate_word(lock, 0)?.index() / size_of::<u64>() % pe.rank.ranks();
        // SAFETY: it is aligned and in symmetric memory, and all use it by atomics of this size.
        let own = unsafe { AtomicU32::from_ptr(last.add(1)) };
        Ok(Self { pe, last, own, home, me: pe.rank.id() as u32 + 1 })
    }

    fn change_last(&self, op: u32, new: u32, expected: u32) -> Result<u32> {
        let _kept = crate::lock::enter().kept();
        self.pe.fetch(self.last, (op, new.into(), expected.into()), self.home)
    }

    /// Sets bits in another PE's second word. That PE waits for them.
    fn tell(&self, other: u32, bits: u32) -> Result<()> {
        let (_kept, rank, shared) =
            (crate::lock::enter().kept(), other as usize - 1, &self.pe.rma.worker.shared);
        self.pe.update(self.own.as_ptr(), OR, bits.into(), rank)?;
        if shared.job.is_near(rank) {
            shared.job.wake([rank]);
        }
        shared.start_progress(true, false);
        Ok(())
    }

    fn await_bits(&self, wanted: u32) -> Result<u32> {
        let look = || Some(self.own.load(Relaxed) & wanted).filter(|&bits| bits != 0);
        Ok(self.pe.look(true, look)?.expect("it has waited"))
    }
}

pub extern "C" fn set(lock: *mut u64, call: Call) {
    call.wait(|| {
        let lock = Lock::at(lock)?;
        match lock.change_last(SWAP, lock.me, 0)? {
            0 => Ok(()),
            before => lock.tell(before, lock.me).and_then(|()| lock.await_bits(GRANTED)).map(drop),
        }
    })
}

pub extern "C" fn test(lock: *mut u64, call: Call) -> c_int {
    call.run(|| {
        let lock = Lock::at(lock)?;
        let is_held = lock.change_last(COMPARE_SWAP, lock.me, 0)? != 0;
        is_held.then(|| lock.pe.rma.worker.relax());
        Ok(is_held.into())
    })
}

pub extern "C" fn clear(lock: *mut u64, call: Call) {
    call.wait(|| {
        let lock = Lock::at(lock)?;
        lock.pe.quiet()?;
        let has_next = lock.own.load(Relaxed) & !GRANTED != 0
            || match lock.change_last(COMPARE_SWAP, 0, lock.me)? {
                0 => {
                    return Err(crate::call::refusal(format_args!("the lock at {:p} is not set", lock.last)));
                }
                last => last != lock.me,
            };
        let next = has_next.then(|| lock.await_bits(!GRANTED)).transpose()?;
        // No other PE writes this word again until we have joined the queue anew, by an operation that releases.
        lock.own.store(0, Relaxed);
        next.map_or(Ok(()), |next| lock.tell(next, GRANTED))
    })
}
