//! The typed names of handlers.

use std::marker::PhantomData;

use amlink_engine::record::{Tag, kind};

use super::handle_traits;
use super::sealed::Sealed;

/// A handler's name without its types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// The key of the rank that made it.
    pub(crate) key: u32,
    /// The same on every rank.
    pub(crate) id: u32,
}

impl Name {
    #[inline(always)]
    pub(crate) fn send(self) -> Tag {
        Tag::new(kind::SEND, self.id, 0)
    }
}

/// Names a handler that takes a message `M` and, when called, replies with an `R`.
///
/// ```
/// amlink_am::run(|rank| {
///     let double = rank.handler((), |(), x: u64, _cx| 2 * x)?; // every rank registers it
///     rank.send(double, 0, 1)?; // one way: the result is dropped
///     assert_eq!(rank.call(double, 0, 21)?.wait()?, 42);
///     rank.barrier()
/// })?;
/// # Ok::<(), amlink_am::Error>(())
/// ```
pub struct Handler<M, R = ()> {
    pub(crate) name: Name,
    _types: PhantomData<fn(M) -> R>,
}
handle_traits!(Handler[M, R][M, R] name);

/// Names a handler that takes a plain value `M` with a borrowed `X`, such as `[f64]` or `str`, and replies with
/// an `R`.
///
/// ```
/// amlink_am::run(|rank| {
///     let scaled_sum = rank.slice_handler((), |(), factor: f64, items: &[f64], _cx| factor * items.iter().sum::<f64>())?;
///     assert_eq!(rank.call_slice(scaled_sum, 0, 2.0, &[1.0, 2.0][..])?.wait()?, 6.0);
///     rank.barrier()
/// })?;
/// # Ok::<(), amlink_am::Error>(())
/// ```
pub struct SliceHandler<M, X: ?Sized, R = ()> {
    pub(crate) name: Name,
    _types: PhantomData<fn(M, &X) -> R>,
}
handle_traits!(SliceHandler[M, X: ?Sized, R][M, X, R] name);

/// A [`Handler`] or a [`SliceHandler`].
pub trait Declared: Sealed<Name> + Copy {
    #[doc(hidden)]
    fn named(name: Name) -> Self;
    #[doc(hidden)]
    fn name(self) -> Name;
}

impl<M, R> Sealed<Name> for Handler<M, R> {}
impl<M, R> Declared for Handler<M, R> {
    fn named(name: Name) -> Self {
        Self { name, _types: PhantomData }
    }

    fn name(self) -> Name {
        self.name
    }
}

impl<M, X: ?Sized, R> Sealed<Name> for SliceHandler<M, X, R> {}
impl<M, X: ?Sized, R> Declared for SliceHandler<M, X, R> {
    fn named(name: Name) -> Self {
        Self { name, _types: PhantomData }
    }

    fn name(self) -> Name {
        self.name
    }
}
