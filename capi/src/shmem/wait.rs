//! Waiting for this PE's own variables to compare with some values, and testing whether they do.

use std::cmp::Ordering;
use std::ffi::c_int;
use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use amlink_am::Result;

use super::{Pe, length, this};
use crate::call::{Call, refusal};

const NOT_EQUAL: c_int = 1;
/// For each `SHMEM_CMP_` constant, whether it holds for a variable that is less, equal or greater.
const COMPARISONS: [[bool; 3]; 6] = {
    const NO: bool = false;
    [[NO, true, NO], [true, NO, true], [NO, NO, true], [true, true, NO], [true, NO, NO], [NO, true, true]]
};

/// What variables are compared with: one value, or a pointer to one for each.
pub trait Values<T>: Copy {
    fn is_null(self) -> bool;
    fn at(self, index: usize) -> T;
}

macro_rules! awaited {
    ($($type:ty)*) => {$(
        impl Values<$type> for $type {
            fn is_null(self) -> bool {
                false
            }

            #[inline(always)]
            fn at(self, _: usize) -> Self {
                self
            }
        }
    )*};
}
awaited!(i16 u16 i32 u32 i64 u64);

impl<T: Copy> Values<T> for *const T {
    fn is_null(self) -> bool {
        <*const T>::is_null(self)
    }

    #[inline(always)]
    fn at(self, index: usize) -> T {
        // SAFETY: see the top of `shmem.rs`.
        unsafe { self.add(index).read() }
    }
}

/// Some variables, of which those with a status other than 0 are left out.
struct Set<T, V> {
    pe: &'static Pe,
    variables: *const T,
    count: usize,
    status: *const c_int,
    comparison: [bool; 3],
    values: V,
}

impl<T: Copy + Ord, V: Values<T>> Set<T, V> {
    #[inline(always)]
    fn new(
        variables: *const T,
        count: usize,
        status: *const c_int,
        comparison: c_int,
        values: V,
    ) -> Result<Self> {
        let pe = this()?;
        let comparison = *COMPARISONS
            .get(comparison as usize)
            .ok_or_else(|| refusal(format_args!("{comparison} is no comparison")))?;
        if count > 0 {
            if values.is_null() || !variables.is_aligned() {
                return Err(refusal(format_args!(
                    "the values are null, or the address {variables:p} is not aligned"
                )));
            }
            pe.locate(variables.cast(), length(count, size_of::<T>())?, 0)?;
        }
        Ok(Self { pe, variables, count, status, comparison, values })
    }

    #[inline(always)]
    fn has(&self, index: usize) -> bool {
        // SAFETY: see the top of `shmem.rs`.
        self.status.is_null() || unsafe { self.status.add(index).read() } == 0
    }

    fn is_empty(&self) -> bool {
        !(0..self.count).any(|index| self.has(index))
    }

    /// A variable's value, if it compares as it should.
    #[inline(always)]
    fn satisfying(&self, index: usize) -> Option<T> {
        // SAFETY: it is aligned and in symmetric memory, where others write it by single stores.
        let value = unsafe { self.variables.add(index).read_volatile() };
        let order = value.cmp(&self.values.at(index));
        self.comparison[(order as i8 - Ordering::Less as i8) as usize].then_some(value)
    }

    #[inline(always)]
    fn holds(&self, index: usize) -> bool {
        self.has(index) && self.satisfying(index).is_some()
    }
}

impl Pe {
    /// Waits until `look` gives a value; or, unless it `waits`, polls once if it gives none at first.
    #[inline(always)]
    pub(super) fn look<R>(&self, waits: bool, mut look: impl FnMut() -> Option<R>) -> Result<Option<R>> {
        let worker = self.rma.worker;
        let found = match look() {
            None if waits => Some(worker.wait_for_memory("a symmetric variable", || Ok(look()))?),
            None => worker.poll("a test").map(|_| look())?.or_else(|| (worker.relax(), None).1),
            found => {
                // What was put before this call must leave, even if the call had nothing to wait for.
                worker.shared.start_progress(false, false);
                found
            }
        };
        fence(Acquire);
        Ok(found)
    }
}

/// It returns the value, which only the wait for a signal declares.
pub extern "C" fn until<T: Ord + Values<T>>(
    variable: *const T,
    comparison: c_int,
    value: T,
    call: Call,
) -> T {
    call.wait(|| {
        let set = Set::new(variable, 1, std::ptr::null(), comparison, value)?;
        Ok(set.pe.look(true, || set.satisfying(0))?.expect("it has waited"))
    })
}

pub extern "C" fn while_equal<T: Ord + Values<T>>(variable: *const T, value: T, call: Call) {
    until(variable, NOT_EQUAL, value, call);
}

pub extern "C" fn test<T: Ord + Values<T>>(
    variable: *const T,
    comparison: c_int,
    value: T,
    call: Call,
) -> c_int {
    all::<T, T, false>(variable, 1, std::ptr::null(), comparison, value, call)
}

pub extern "C" fn signal_fetch(variable: *const u64, call: Call) -> u64 {
    let me = call.run(|| Ok(this()?.rank.id()));
    super::rma::get_one((), variable, me as c_int, call)
}

pub extern "C" fn all<T: Copy + Ord, V: Values<T>, const WAITS: bool>(
    variables: *const T,
    count: usize,
    status: *const c_int,
    comparison: c_int,
    values: V,
    call: Call,
) -> c_int {
    call.wait(|| {
        let (set, mut done) = (Set::new(variables, count, status, comparison, values)?, 0);
        let look = || {
            done += (done..count).take_while(|&index| !set.has(index) || set.holds(index)).count();
            (done == count).then_some(())
        };
        Ok(set.pe.look(WAITS, look)?.is_some().into())
    })
}

/// Each search starts at a pseudo-random place, so that a series of calls returns every variable that holds, whatever calls come between.
pub extern "C" fn any<T: Copy + Ord, V: Values<T>, const WAITS: bool>(
    variables: *const T,
    count: usize,
    status: *const c_int,
    comparison: c_int,
    values: V,
    call: Call,
) -> usize {
    call.wait(|| {
        let set = Set::new(variables, count, status, comparison, values)?;
        if set.is_empty() {
            return Ok(usize::MAX);
        }
        let (search, mut hasher) = (set.pe.searches.replace(set.pe.searches.get() + 1), DefaultHasher::new());
        hasher.write_u64(search);
        let first = hasher.finish() as usize % count;
        let found = set.pe.look(WAITS, || (first..count).chain(0..first).find(|&index| set.holds(index)))?;
        Ok(found.unwrap_or(usize::MAX))
    })
}

pub extern "C" fn some<T: Copy + Ord, V: Values<T>, const WAITS: bool>(
    variables: *const T,
    count: usize,
    indices: *mut usize,
    status: *const c_int,
    comparison: c_int,
    values: V,
    call: Call,
) -> usize {
    call.wait(|| {
        let set = Set::new(variables, count, status, comparison, values)?;
        if set.is_empty() {
            return Ok(0);
        } else if indices.is_null() {
            return Err(refusal(format_args!("the indices are null")));
        }
        // SAFETY: by the specification, there is room for an index of each variable.
        let list = |(place, index)| unsafe { indices.add(place).write(index) };
        let look = || {
            Some((0..count).filter(|&index| set.holds(index)).enumerate().map(list).count())
                .filter(|&found| found > 0)
        };
        Ok(set.pe.look(WAITS, look)?.unwrap_or(0))
    })
}
