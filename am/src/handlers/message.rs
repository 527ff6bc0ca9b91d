//! What can travel in a message.

use std::any::type_name;
use std::borrow::Cow;
use std::ops::Deref;

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sealed::Sealed;
use crate::{Error, ErrorKind, Result};

/// A value that can be a message or a reply: any [`Pod`] type, a [`Serde`] or an [`Items`].
///
/// A struct of your own needs `#[derive(Clone, Copy, Pod, Zeroable)]`, `#[repr(C)]` and
/// `#[bytemuck(crate = "amlink_am::bytemuck")]`.
///
/// A pointer means nothing at another rank, so a type that holds one cannot cross as bytes:
///
/// ```compile_fail,E0277
/// fn register(rank: &amlink_am::Rank) {
///     rank.handler((), |(), _: String, _| ());
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent as it is",
    note = "derive `Pod` for plain data, or wrap a tuple, a `bool`, an `Option` or any serde type in `Serde`, and a `Vec` of plain data in `Items`"
)]
pub trait Message: Sealed<Serde<()>> + Sized + 'static {
    #[doc(hidden)]
    type Bytes<'a>: Deref<Target = [u8]>;
    #[doc(hidden)]
    fn encode(&self) -> Result<Self::Bytes<'_>>;
    #[doc(hidden)]
    fn decode(bytes: &[u8]) -> Result<Self>;
}

#[cold]
pub fn malformed<T: ?Sized>(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Encoding, format!("a message does not hold a `{}`: {why}", type_name::<T>()))
}

impl<T: Pod> Sealed<Serde<()>> for T {}
impl<T: Pod> Message for T {
    type Bytes<'a> = &'a [u8];

    #[inline(always)]
    fn encode(&self) -> Result<&[u8]> {
        Ok(bytemuck::bytes_of(self))
    }

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Result<Self> {
        bytemuck::try_pod_read_unaligned(bytes).map_err(malformed::<T>)
    }
}

/// Sends any serde type as a message or a reply.
///
/// A value whose encoding fits 128 bytes is sent with no allocation. So a tuple, a `bool` or an `Option` of numbers allocates nothing at
/// either end: `rank.send(handler, to, Serde((7u32, true, Some(1.5))))`.
///
/// The encoding is [postcard](https://postcard.jamesmunns.com/wire-format). It does not describe itself, so
/// `untagged`, `flatten` and `skip_serializing_if` give an [`ErrorKind::Encoding`] error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Serde<T>(pub T);

impl<T> Sealed<Serde<()>> for Serde<T> {}
impl<T: Serialize + DeserializeOwned + 'static> Message for Serde<T> {
    type Bytes<'a> = Encoded;

    #[inline(always)]
    fn encode(&self) -> Result<Encoded> {
        let mut short = [0; SHORT_BYTES];
        match postcard::to_slice(&self.0, &mut short).map(|bytes| bytes.len()) {
            Ok(len) => Ok(Encoded::Short(short, len)),
            Err(_) => encode(&self.0).map(Encoded::Long),
        }
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<Self> {
        decode(bytes).map(Serde)
    }
}

/// An encoding up to this long needs no allocation.
const SHORT_BYTES: usize = 128;

pub enum Encoded {
    Short([u8; SHORT_BYTES], usize),
    Long(Vec<u8>),
}

impl Deref for Encoded {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Short(bytes, len) => &bytes[..*len],
            Self::Long(bytes) => bytes,
        }
    }
}

pub fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>> {
    let refuse =
        |error| Error::new(ErrorKind::Encoding, format!("cannot encode a `{}`: {error}", type_name::<T>()));
    postcard::to_stdvec(value).map_err(refuse)
}

#[inline]
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(malformed::<T>)
}

/// Sends a `Vec` of plain data as its bytes. It suits replies; a [`SliceHandler`](crate::SliceHandler) receives
/// a slice with no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Items<T>(pub Vec<T>);

impl<T> Sealed<Serde<()>> for Items<T> {}
impl<T: Pod> Message for Items<T> {
    type Bytes<'a> = &'a [u8];

    fn encode(&self) -> Result<&[u8]> {
        Ok(self.0.as_slice().bytes())
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        <[T]>::view(bytes).map(|items| Items(items.into_owned()))
    }
}

/// What a [`SliceHandler`](crate::SliceHandler) borrows: a slice of plain data, or a `str`.
pub trait Slice: Sealed<Items<()>> + ToOwned + 'static {
    #[doc(hidden)]
    fn bytes(&self) -> &[u8];
    #[doc(hidden)]
    fn view(bytes: &[u8]) -> Result<Cow<'_, Self>>;
}

impl<T> Sealed<Items<()>> for [T] {}
impl<T: Pod> Slice for [T] {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        const { assert!(size_of::<T>() > 0, "a slice of zero-sized items would lose its length") };
        bytemuck::cast_slice(self)
    }

    #[inline(always)]
    fn view(bytes: &[u8]) -> Result<Cow<'_, Self>> {
        match bytemuck::try_cast_slice(bytes) {
            Ok(items) => Ok(Cow::Borrowed(items)),
            // Payloads are aligned to 8 bytes, so only a type that needs more is copied.
            Err(_) if bytes.len().is_multiple_of(size_of::<T>()) => {
                Ok(Cow::Owned(bytemuck::pod_collect_to_vec(bytes)))
            }
            Err(error) => Err(malformed::<Self>(error)),
        }
    }
}

impl Sealed<Items<()>> for str {}
impl Slice for str {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.as_bytes()
    }

    #[inline]
    fn view(bytes: &[u8]) -> Result<Cow<'_, Self>> {
        std::str::from_utf8(bytes).map(Cow::Borrowed).map_err(malformed::<str>)
    }
}

/// Splits a slice handler's payload into its value and its slice.
#[inline(always)]
pub fn split<M: Pod, X: Slice + ?Sized>(bytes: &[u8]) -> Result<(M, Cow<'_, X>)> {
    let (head, body) =
        bytes.split_at_checked(size_of::<M>().next_multiple_of(8)).ok_or_else(|| malformed::<M>("short"))?;
    Ok((bytemuck::pod_read_unaligned(&head[..size_of::<M>()]), X::view(body)?))
}
