//! Keys and values as bytes.
//!
//! A number keeps its width, a length is 4 bytes, and nothing else is added. So plain data compiles to the stores of a hand-written
//! message, and all messages of one visitor have one length and run in one loop. With postcard's variable widths, inserting numbers
//! takes three times as long. Like postcard's, this encoding does not describe itself.

mod reader;
mod writer;

use std::any::type_name;
use std::fmt::{self, Display};

use amlink_am::{Error, ErrorKind, Result};
use reader::Reader;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use writer::{Short, Writer};

/// What a container can hold: any serde type that can be sent to another thread.
pub trait Value: Serialize + DeserializeOwned + Send + 'static {}
impl<T: Serialize + DeserializeOwned + Send + 'static> Value for T {}

/// Why something cannot be encoded or decoded. With no text, its bytes have run out.
#[derive(Debug)]
pub struct Fault(Option<Box<str>>);

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_deref().unwrap_or("its encoding ends too soon"))
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    #[cold]
    fn custom<T: Display>(why: T) -> Self {
        Self(Some(why.to_string().into()))
    }
}

impl serde::de::Error for Fault {
    fn custom<T: Display>(why: T) -> Self {
        serde::ser::Error::custom(why)
    }
}

#[cold]
fn refuse<T: ?Sized>(action: &str, fault: Fault) -> Error {
    Error::new(ErrorKind::Encoding, format!("cannot {action} a `{}`: {fault}", type_name::<T>()))
}

#[inline(never)]
pub fn append<T: Serialize + ?Sized>(value: &T, bytes: Vec<u8>) -> Result<Vec<u8>> {
    let mut writer = Writer(bytes);
    value.serialize(&mut writer).map(|()| writer.0).map_err(|fault| refuse::<T>("encode", fault))
}

/// Room for one message, which needs no allocation unless that is long.
pub struct Buffer {
    short: Writer<Short>,
    long: Vec<u8>,
}

impl Buffer {
    #[inline(always)]
    pub fn new() -> Self {
        Self { short: Writer(Short::new()), long: Vec::new() }
    }

    /// A value's encoding, followed by the bytes of a `tail`.
    #[inline(always)]
    pub fn encode<'a>(&'a mut self, value: impl Serialize, tail: &'a [u8]) -> Result<&'a [u8]> {
        match value.serialize(&mut self.short) {
            Ok(()) if self.short.0.bytes().is_empty() => Ok(tail),
            Ok(()) if self.short.put(tail).is_ok() => Ok(self.short.0.bytes()),
            _ => {
                self.long = append(&value, Vec::with_capacity(2 * Short::BYTES + tail.len()))?;
                self.long.extend_from_slice(tail);
                Ok(&self.long)
            }
        }
    }
}

/// Decodes a value from the front of `bytes`, and moves past it.
#[inline(always)]
pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    T::deserialize(&mut Reader(bytes)).map_err(|fault| refuse::<T>("decode", fault))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Unit;

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Pair(i16, f32);

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Every {
        Empty,
        Newtype(std::num::Wrapping<u128>),
        Tuple(char, bool, Unit, Pair),
        Struct {
            text: String,
            list: Vec<Option<i64>>,
            map: BTreeMap<u8, [f64; 2]>,
            address: std::net::Ipv4Addr,
        },
    }

    #[test]
    fn every_shape_of_value_comes_back_and_no_part_of_one_does() {
        let (text, list, map) = ("é".repeat(60), vec![None, Some(i64::MIN)], [(7, [0.5, -1.0])].into());
        let values = vec![
            Every::Empty,
            Every::Newtype(std::num::Wrapping(u128::MAX)),
            Every::Tuple('ß', true, Unit, Pair(-3, 2.5)),
            Every::Struct { text, list, map, address: [127, 0, 0, 1].into() },
        ];
        for value in values {
            let bytes = Buffer::new().encode(&value, b"tail").unwrap().to_vec();
            let mut rest = &bytes[..];
            assert_eq!((take::<Every>(&mut rest).unwrap(), rest), (value, &b"tail"[..]));
            assert!((0..bytes.len() - 4).all(|len| take::<Every>(&mut &bytes[..len]).is_err()));
        }
    }

    #[test]
    fn types_that_need_an_encoding_which_describes_itself_are_refused_by_name() {
        #[derive(Debug, Serialize, Deserialize)]
        #[serde(untagged)]
        enum Untagged {
            Number(u8),
        }
        #[derive(Serialize)]
        struct Sparse {
            #[serde(skip_serializing_if = "Option::is_none")]
            field: Option<u8>,
        }
        assert!(take::<Untagged>(&mut &[1][..]).unwrap_err().to_string().contains("`untagged`"));
        assert!(append(&Sparse { field: None }, Vec::new()).unwrap_err().to_string().contains("`field`"));
    }
}
