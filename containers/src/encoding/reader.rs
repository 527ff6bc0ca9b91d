//! Decoding.

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, Error, IntoDeserializer, Visitor};

use super::Fault;

type Result<T> = std::result::Result<T, Fault>;
type Name = &'static str;
type Names = &'static [Name];

/// It moves the slice past what it reads.
pub struct Reader<'a, 'de>(pub &'a mut &'de [u8]);

impl<'de> Reader<'_, 'de> {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Fault(None))?;
        *self.0 = rest;
        Ok(*array)
    }

    #[inline(always)]
    fn len(&mut self) -> Result<usize> {
        u32::deserialize(self).map(|len| len as usize)
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<&'de [u8]> {
        let len = self.len()?;
        self.0.split_off(..len).ok_or(Fault(None))
    }
}

/// Each method is a name, its parameters before the visitor, and its body.
macro_rules! methods {
    ($self:ident $visitor:ident $($name:ident($($parameter:tt)*) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name<V: Visitor<'de>>($self, $($parameter)* $visitor: V) -> Result<V::Value> {
            $body
        }
    )*};
}

macro_rules! numbers {
    ($($name:ident $visit:ident $type:ty),*) => {
        methods!(self visitor $($name() = visitor.$visit(<$type>::from_le_bytes(self.array()?));)*);
    };
}

impl<'de> Deserializer<'de> for &mut Reader<'_, 'de> {
    type Error = Fault;

    numbers!(deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32);
    numbers!(deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32);
    numbers!(deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128, deserialize_f32 visit_f32 f32);
    numbers!(deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128, deserialize_f64 visit_f64 f64);
    methods! { self visitor
        deserialize_bool() = visitor.visit_bool(self.array()? != [0]);
        deserialize_char() = visitor.visit_char(u32::deserialize(self)?.try_into().map_err(Fault::custom)?);
        deserialize_str() = visitor.visit_borrowed_str(std::str::from_utf8(self.bytes()?).map_err(Fault::custom)?);
        deserialize_string() = self.deserialize_str(visitor);
        deserialize_bytes() = visitor.visit_borrowed_bytes(self.bytes()?);
        deserialize_byte_buf() = self.deserialize_bytes(visitor);
        deserialize_option() = if self.array()? == [0] { visitor.visit_none() } else { visitor.visit_some(self) };
        deserialize_unit() = visitor.visit_unit();
        deserialize_unit_struct(_: Name,) = visitor.visit_unit();
        deserialize_newtype_struct(_: Name,) = visitor.visit_newtype_struct(self);
        deserialize_seq() = visitor.visit_seq(Parts(self.len()?, self));
        deserialize_map() = visitor.visit_map(Parts(self.len()?, self));
        deserialize_tuple(len: usize,) = visitor.visit_seq(Parts(len, self));
        deserialize_tuple_struct(_: Name, len: usize,) = self.deserialize_tuple(len, visitor);
        deserialize_struct(_: Name, fields: Names,) = self.deserialize_tuple(fields.len(), visitor);
        deserialize_enum(_: Name, _: Names,) = visitor.visit_enum(self);
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(Fault::custom("the encoding does not describe itself, as `untagged`, `tag` and `flatten` need"))
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The parts of a compound, with the number that are left.
struct Parts<'r, 'a, 'de>(usize, &'r mut Reader<'a, 'de>);

impl<'de> de::SeqAccess<'de> for Parts<'_, '_, 'de> {
    type Error = Fault;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(left) = self.0.checked_sub(1) else { return Ok(None) };
        self.0 = left;
        seed.deserialize(&mut *self.1).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0)
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_, '_, 'de> {
    type Error = Fault;

    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value> {
        seed.deserialize(&mut *self.1)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Reader<'_, 'de> {
    type Error = Fault;
    type Variant = Self;

    #[inline(always)]
    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self)> {
        Ok((seed.deserialize(u32::deserialize(&mut *self)?.into_deserializer())?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Reader<'_, 'de> {
    type Error = Fault;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value> {
        seed.deserialize(self)
    }

    methods! { self visitor
        tuple_variant(len: usize,) = self.deserialize_tuple(len, visitor);
        struct_variant(fields: Names,) = self.deserialize_tuple(fields.len(), visitor);
    }
}
