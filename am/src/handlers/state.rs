//! State that handlers own.

use std::any::{Any, TypeId};
use std::marker::PhantomData;

use amlink_engine::error::foreign_handle;

use super::handle_traits;
use super::sealed::Sealed;
use crate::{Error, ErrorKind, Result};

/// Names a value that this rank's handlers own. [`Rank::state`](crate::Rank::state) makes one.
///
/// ```
/// amlink_am::run(|rank| {
///     let received = rank.state(Vec::new())?;
///     let push = rank.handler(received, |received, x: u32, _cx| received.push(x))?;
///     rank.send(push, (rank.id() + 1) % rank.ranks(), 7)?;
///     rank.wait_until(received, |received| !received.is_empty())?;
///     assert_eq!(rank.with(received, |received| received[0])?, 7);
///     rank.barrier()
/// })?;
/// # Ok::<(), amlink_am::Error>(())
/// ```
pub struct State<T> {
    key: u32,
    index: usize,
    /// Tells it from the other values that have had its slot.
    pub(crate) serial: u64,
    _type: PhantomData<fn() -> T>,
}
handle_traits!(State[T][T] key, index, serial);

/// The key, the index and the serial number of a [`State`].
pub type StateName = (u32, usize, u64);

#[derive(Default)]
struct Slot {
    serial: u64,
    /// The value with its type, which spares each use of it a dynamic call.
    value: Option<(Box<dyn Any + Send>, TypeId)>,
}

/// A rank's states. Slots are used again, and serial numbers are not.
#[derive(Default)]
pub struct Store {
    pub(crate) key: u32,
    slots: Vec<Slot>,
    free: Vec<usize>,
    /// The number of states ever made.
    pub(crate) made: u64,
}

#[cold]
fn taken() -> Error {
    Error::new(ErrorKind::Stale, "this state has been taken back; quiesce before `take`")
}

impl Store {
    pub(crate) fn insert<T: Send + 'static>(&mut self, value: T) -> State<T> {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        });
        self.made += 1;
        self.slots[index] = Slot { serial: self.made, value: Some((Box::new(value), TypeId::of::<T>())) };
        State { key: self.key, index, serial: self.made, _type: PhantomData }
    }

    pub(crate) fn remove(&mut self, name: StateName) -> Result<Box<dyn Any + Send>> {
        let [slot] = self.slots([name])?;
        let value = std::mem::take(slot).value.map(|(value, _)| value);
        self.free.push(name.1);
        value.ok_or_else(taken)
    }

    #[inline(always)]
    fn slots<const N: usize>(&mut self, names: [StateName; N]) -> Result<[&mut Slot; N]> {
        if names.iter().any(|&(key, ..)| key != self.key) {
            return Err(foreign_handle("state"));
        } else if names
            .iter()
            .any(|&(_, index, serial)| self.slots.get(index).is_none_or(|slot| slot.serial != serial))
        {
            return Err(taken());
        }
        let twice = |_| Error::new(ErrorKind::Stale, "the same state is named twice");
        self.slots.get_disjoint_mut(names.map(|(_, index, _)| index)).map_err(twice)
    }
}

impl<T> State<T> {
    #[inline(always)]
    pub(crate) fn name(self) -> StateName {
        (self.key, self.index, self.serial)
    }
}

#[inline(always)]
fn open<T: 'static>(slot: &mut Slot) -> Result<&mut T> {
    let (value, _) = slot.value.as_mut().filter(|(_, of)| *of == TypeId::of::<T>()).ok_or_else(taken)?;
    // SAFETY: `insert` stored the value with its own type, which is `T`.
    Ok(unsafe { &mut *std::ptr::from_mut(&mut **value).cast() })
}

/// The state that a handler or a closure works on: one [`State`], a tuple of up to four, or `()`.
pub trait States: Sealed<Store> + Copy + Send + 'static {
    /// `&mut T`, or a tuple of such.
    type Refs<'a>;
    #[doc(hidden)]
    fn fetch(self, store: &mut Store) -> Result<Self::Refs<'_>>;
    #[doc(hidden)]
    fn reborrow<'a>(refs: &'a mut Self::Refs<'_>) -> Self::Refs<'a>;
}

impl Sealed<Store> for () {}
impl States for () {
    type Refs<'a> = ();

    #[inline(always)]
    fn fetch(self, _: &mut Store) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn reborrow(_: &mut ()) {}
}

impl<T> Sealed<Store> for State<T> {}
impl<T: 'static> States for State<T> {
    type Refs<'a> = &'a mut T;

    #[inline(always)]
    fn fetch(self, store: &mut Store) -> Result<&mut T> {
        let [slot] = store.slots([self.name()])?;
        open(slot)
    }

    #[inline(always)]
    fn reborrow<'a>(refs: &'a mut &mut T) -> &'a mut T {
        refs
    }
}

macro_rules! tuple_of_states {
    ($($type:ident $slot:ident $index:tt),*) => {
        impl<$($type),*> Sealed<Store> for ($(State<$type>,)*) {}
        impl<$($type: 'static),*> States for ($(State<$type>,)*) {
            type Refs<'a> = ($(&'a mut $type,)*);

            #[inline(always)]
            fn fetch(self, store: &mut Store) -> Result<Self::Refs<'_>> {
                let [$($slot),*] = store.slots([$(self.$index.name()),*])?;
                Ok(($(open($slot)?,)*))
            }

            #[inline(always)]
            fn reborrow<'a>(refs: &'a mut Self::Refs<'_>) -> Self::Refs<'a> {
                ($(&mut *refs.$index,)*)
            }
        }
    };
}
tuple_of_states!(A a 0, B b 1);
tuple_of_states!(A a 0, B b 1, C c 2);
tuple_of_states!(A a 0, B b 1, C c 2, D d 3);
