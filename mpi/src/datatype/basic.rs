//! The elements that datatypes are made of.

use super::map::Map;
use crate::Result;

macro_rules! basics {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a predefined operation needs to know of an element.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "the names say it")]
        pub enum Basic {
            $($(#[$doc])* $name,)*
        }

        impl Basic {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}
basics! {
    I8, I16, I32, I64, U8, U16, U32, U64, I128, F16, F32, F64, F128, LongDouble,
    Complex16, Complex32, Complex64, Complex128, ComplexLongDouble,
    /// A value with its place, as C lays out a structure of the value and an `int`.
    F32At, F64At, LongDoubleAt, I16At, I32At, I64At,
    /// A value with its place, which is of the same type.
    F32Pair, F64Pair,
}

impl Basic {
    /// Whether it is an integer that fits a word.
    #[inline(always)]
    pub fn is_integer(self) -> bool {
        self as usize <= Self::U64 as usize
    }

    /// The bytes of its value or of each part, and the bytes that follow as a second element.
    #[inline]
    pub(crate) const fn parts(self) -> (usize, usize) {
        use Basic::*;
        let first = match self {
            I8 | U8 => 1,
            I16 | U16 | F16 | Complex16 | I16At => 2,
            I32 | U32 | F32 | Complex32 | F32At | I32At | F32Pair => 4,
            I64 | U64 | F64 | Complex64 | F64At | I64At | F64Pair => 8,
            I128 | F128 | LongDouble | Complex128 | ComplexLongDouble | LongDoubleAt => 16,
        };
        let second = match self {
            F64Pair => 8,
            _ if self as usize >= F32At as usize => 4,
            _ => 0,
        };
        (first, second)
    }

    /// Whether it is one number, so that an array of them has no holes.
    pub const fn is_plain(self) -> bool {
        self.parts().1 == 0
    }

    /// The bytes of its data.
    #[inline]
    pub const fn size(self) -> usize {
        let (first, second) = self.parts();
        if self.is_complex() { 2 * first } else { first + second }
    }

    #[inline]
    pub(super) const fn is_complex(self) -> bool {
        matches!(
            self,
            Self::Complex16 | Self::Complex32 | Self::Complex64 | Self::Complex128 | Self::ComplexLongDouble
        )
    }

    pub(crate) fn map(self) -> Result<Map> {
        let (first, second) = self.parts();
        if second == 0 {
            return Ok(Map::basic(self.size(), first));
        }
        Map::join([
            Ok(Map::basic(first, first)),
            Map::basic(second, second).shift(first.max(second) as isize),
        ])?
        .padded()
    }
}
