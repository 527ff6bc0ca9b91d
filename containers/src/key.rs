//! Keys: who owns one, and how it is looked up with no allocation.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash};

use amlink_am::{Error, Result};
use foldhash::quality::FixedState;
use serde::Serialize;

use crate::encoding::{Buffer, Value, take};

/// What can be a key: any hashable serde type. Its hash must be the same in every process, so it cannot depend on an address.
pub trait Key: Value + Hash + Eq {}
impl<T: Value + Hash + Eq> Key for T {}

mod sealed {
    pub trait Sealed<K> {
        /// The key as text, if `K` is `String`.
        fn as_text(&self) -> Option<&str>;
    }
}

/// What can stand for a key of type `K` in a call: a `K`, a `str` for a `String`, or a slice for a `Vec`.
pub trait AsKey<K>: sealed::Sealed<K> + Hash + Serialize {}

impl<K: Key> AsKey<K> for K {}
impl<K: Key> sealed::Sealed<K> for K {
    #[inline(always)]
    fn as_text(&self) -> Option<&str> {
        (self as &dyn Any).downcast_ref().map(String::as_str)
    }
}

impl AsKey<String> for str {}
impl sealed::Sealed<String> for str {
    #[inline(always)]
    fn as_text(&self) -> Option<&str> {
        Some(self)
    }
}

impl<T: Key> AsKey<Vec<T>> for [T] {}
impl<T: Key> sealed::Sealed<Vec<T>> for [T] {
    #[inline(always)]
    fn as_text(&self) -> Option<&str> {
        None
    }
}

/// The message for a key with an argument. The key comes last, so a text needs no length, and no copy if it is alone.
#[inline(always)]
pub fn message<'a, K>(
    buffer: &'a mut Buffer,
    key: &'a (impl AsKey<K> + ?Sized),
    argument: &impl Serialize,
) -> Result<&'a [u8]> {
    match key.as_text() {
        Some(text) => buffer.encode(argument, text.as_bytes()),
        None => buffer.encode((argument, key), &[]),
    }
}

/// A hash that all ranks agree on, because they run one build.
#[inline(always)]
pub fn global_hash(key: &(impl Hash + ?Sized)) -> u64 {
    FixedState::default().hash_one(key)
}

#[inline(always)]
pub fn owner(key: &(impl Hash + ?Sized), ranks: usize) -> usize {
    ((u128::from(global_hash(key)) * ranks as u128) >> 64) as usize
}

/// A key that has come in a message. A `String` stays borrowed until it has to be stored. The compiler works out which case a type has.
pub enum Received<'a, K> {
    Text(&'a str),
    Other(K),
}

impl<'a, K: Key> Received<'a, K> {
    /// The key at the end of a message.
    #[inline(always)]
    pub fn last(mut bytes: &'a [u8]) -> Result<Self> {
        match TypeId::of::<K>() == TypeId::of::<String>() {
            true => std::str::from_utf8(bytes).map(Self::Text).map_err(Error::other),
            false => take(&mut bytes).map(Self::Other),
        }
    }

    /// The next of a list of encoded keys.
    #[inline(always)]
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self> {
        if TypeId::of::<K>() == TypeId::of::<String>() {
            take(bytes).map(Self::Text)
        } else {
            take(bytes).map(Self::Other)
        }
    }

    #[inline(always)]
    pub fn hash(&self, hasher: &impl BuildHasher) -> u64 {
        match self {
            Self::Text(text) => hasher.hash_one(text),
            Self::Other(key) => hasher.hash_one(key),
        }
    }

    #[inline(always)]
    pub fn is(&self, other: &K) -> bool {
        match self {
            Self::Text(text) => {
                (other as &dyn Any).downcast_ref::<String>().is_some_and(|other| other == text)
            }
            Self::Other(key) => key == other,
        }
    }

    #[inline]
    pub fn into_key(self) -> K {
        match self {
            Self::Text(text) => from_text(text),
            Self::Other(key) => key,
        }
    }

    pub fn to_key(&self) -> K
    where
        K: Clone,
    {
        match self {
            Self::Text(text) => from_text(text),
            Self::Other(key) => key.clone(),
        }
    }
}

#[inline]
fn from_text<K: Key>(text: &str) -> K {
    let key: &mut dyn Any = &mut Some(String::from(text));
    key.downcast_mut().and_then(Option::take).expect("only a `String` is received as text")
}
