//! Functions that run at a key's owner. Every operation on a key is one.

use std::marker::PhantomData;

use amlink_am::{Context, Serde, SliceHandler, State};

use crate::encoding::Buffer;
use crate::key::{message, owner};
use crate::table::Table;
use crate::{AsKey, Value};

/// Names a function that runs on one entry of a map with keys `K` and values `V`, takes an argument `A` and returns an `R`.
/// [`Map::visitor`](crate::Map::visitor) makes one.
pub struct Visitor<K, V, A, R = ()> {
    /// Its message is the encoded argument and then the key.
    pub(crate) handler: SliceHandler<(), [u8], Serde<R>>,
    pub(crate) table: State<Table<K, V>>,
    pub(crate) _argument: PhantomData<fn(A)>,
}

impl<K, V, A, R> Clone for Visitor<K, V, A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V, A, R> Copy for Visitor<K, V, A, R> {}

impl<K, V, A: Value, R> Visitor<K, V, A, R> {
    /// [`Map::visit`](crate::Map::visit) from a handler or from a visitor. If the key or the argument cannot be encoded, the job ends.
    #[inline]
    pub fn send(self, cx: &mut Context<'_>, key: &(impl AsKey<K> + ?Sized), argument: &A) {
        match message(&mut Buffer::new(), key, argument) {
            Ok(bytes) => cx.send_slice(self.handler, owner(key, cx.ranks()), (), bytes),
            Err(error) => panic!("{error}"),
        }
    }
}

impl<K, V, A, R> std::fmt::Debug for Visitor<K, V, A, R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Visitor").field("handler", &self.handler).finish_non_exhaustive()
    }
}
