//! The floating-point types that Rust lacks, in software.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};
use rustc_apfloat::{Float, FloatConvert, ieee};

#[cfg(target_arch = "x86_64")]
type Extended = ieee::X87DoubleExtended;
#[cfg(not(target_arch = "x86_64"))]
type Extended = ieee::Quad;

macro_rules! floats {
    ($($(#[$doc:meta])* $name:ident($bits:ty): $format:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub $bits);

        impl $name {
            fn value(self) -> $format {
                <$format>::from_bits(u128::from(self.0) & u128::MAX >> (128 - <$format>::BITS))
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.value() == other.value()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.value().partial_cmp(&other.value())
            }
        }

        floats!(@ $name, $bits, Add add, Sub sub, Mul mul);
    )*};
    (@ $name:ident, $bits:ty, $($trait:ident $method:ident),*) => {$(
        impl $trait for $name {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(self.value().$method(other.value()).value.to_bits() as $bits)
            }
        }
    )*};
}
floats! {
    /// IEEE 754's binary16.
    Half(u16): ieee::Half;
    /// IEEE 754's binary128.
    Quad(u128): ieee::Quad;
    /// C's `long double`.
    LongDouble(u128): Extended;
}

impl From<LongDouble> for Quad {
    fn from(number: LongDouble) -> Self {
        Self(FloatConvert::<ieee::Quad>::convert(number.value(), &mut false).value.to_bits())
    }
}

impl From<Quad> for LongDouble {
    fn from(number: Quad) -> Self {
        Self(FloatConvert::<Extended>::convert(number.value(), &mut false).value.to_bits())
    }
}
