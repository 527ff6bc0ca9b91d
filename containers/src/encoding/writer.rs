//! Encoding.

use serde::Serialize;
use serde::ser::{self, Error};

use super::Fault;

type Result<T = ()> = std::result::Result<T, Fault>;

pub trait Sink {
    fn put(&mut self, bytes: &[u8]) -> Result;
}

impl Sink for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) -> Result {
        self.extend_from_slice(bytes);
        Ok(())
    }
}

/// A buffer on the stack.
pub struct Short([u8; Self::BYTES], usize);

impl Short {
    pub const BYTES: usize = 64;

    #[inline(always)]
    pub fn new() -> Self {
        Self([0; _], 0)
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

impl Sink for Short {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> Result {
        self.0.get_mut(self.1..self.1 + bytes.len()).ok_or(Fault(None))?.copy_from_slice(bytes);
        self.1 += bytes.len();
        Ok(())
    }
}

pub struct Writer<S>(pub S);

impl<S: Sink> Writer<S> {
    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) -> Result {
        self.0.put(bytes)
    }

    /// Writes a length or a variant, ahead of what it belongs to.
    #[inline(always)]
    fn begin(&mut self, number: Option<usize>) -> Result<&mut Self> {
        let number = number.and_then(|number| u32::try_from(number).ok());
        let refuse =
            || Fault::custom("a length must be known in advance, unlike with `flatten`, and fit 32 bits");
        self.put(&number.ok_or_else(refuse)?.to_le_bytes()).map(|()| self)
    }
}

/// Each method is a name, its parameters, what it returns, and its body.
macro_rules! methods {
    ($self:ident $($name:ident($($parameter:tt)*) -> $output:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($self, $($parameter)*) -> Result<$output> {
            $body
        }
    )*};
}

macro_rules! numbers {
    ($($name:ident $type:ty),*) => {
        methods!(self $($name(value: $type) -> () = self.put(&value.to_le_bytes());)*);
    };
}

type Name = &'static str;

impl<S: Sink> ser::Serializer for &mut Writer<S> {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers!(serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128, serialize_f32 f32);
    numbers!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128, serialize_f64 f64);
    methods! { self
        serialize_bool(value: bool) -> () = self.serialize_u8(value.into());
        serialize_char(value: char) -> () = self.serialize_u32(value.into());
        serialize_str(text: &str) -> () = self.serialize_bytes(text.as_bytes());
        serialize_bytes(bytes: &[u8]) -> () = self.begin(Some(bytes.len()))?.put(bytes);
        serialize_none() -> () = self.serialize_bool(false);
        serialize_unit() -> () = Ok(());
        serialize_unit_struct(_: Name) -> () = Ok(());
        serialize_unit_variant(_: Name, variant: u32, _: Name) -> () = self.serialize_u32(variant);
        serialize_seq(len: Option<usize>) -> Self = self.begin(len);
        serialize_map(len: Option<usize>) -> Self = self.begin(len);
        serialize_tuple(_: usize) -> Self = Ok(self);
        serialize_tuple_struct(_: Name, _: usize) -> Self = Ok(self);
        serialize_struct(_: Name, _: usize) -> Self = Ok(self);
        serialize_tuple_variant(_: Name, variant: u32, _: Name, _: usize) -> Self = self.begin(Some(variant as usize));
        serialize_struct_variant(_: Name, variant: u32, _: Name, _: usize) -> Self = self.begin(Some(variant as usize));
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        (true, value).serialize(self)
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Result {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        variant: u32,
        _: Name,
        value: &T,
    ) -> Result {
        (variant, value).serialize(self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The parts of every compound simply follow each other.
macro_rules! compounds {
    ($($compound:ident $($method:ident($($name:ty)?))* $(, $skip:ident)?;)*) => {$(
        impl<S: Sink> ser::$compound for &mut Writer<S> {
            type Ok = ();
            type Error = Fault;

            $(#[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result {
                value.serialize(&mut **self)
            })*

            $(fn $skip(&mut self, field: Name) -> Result {
                Err(Fault::custom(format_args!("its field `{field}` is left out by `skip_serializing_if`")))
            })?

            #[inline(always)]
            fn end(self) -> Result {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq serialize_element();
    SerializeTuple serialize_element();
    SerializeTupleStruct serialize_field();
    SerializeTupleVariant serialize_field();
    SerializeMap serialize_key() serialize_value();
    SerializeStruct serialize_field(Name), skip_field;
    SerializeStructVariant serialize_field(Name), skip_field;
}
