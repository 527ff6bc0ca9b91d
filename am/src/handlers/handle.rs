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
pub struct Handler<M, R = ()> {
    pub(crate) name: Name,
    _types: PhantomData<fn(M) -> R>,
}
handle_traits!(Handler[M, R][M, R] name);

/// Names a handler that takes a plain value `M` with a borrowed `X`, such as `[f64]` or `str`, and replies with
/// an `R`.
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
