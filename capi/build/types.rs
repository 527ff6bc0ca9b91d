//! The types that OpenSHMEM's routines come in, and the specification's sets of them.

#[derive(Clone, Copy)]
pub struct Type {
    /// What stands in a routine's name.
    pub name: &'static str,
    pub c: &'static str,
    pub rust: &'static str,
    pub bytes: usize,
    /// The type that C takes it for, which differs from `c` for a `typedef`.
    pub underlying: &'static str,
}

const fn basic(name: &'static str, c: &'static str, rust: &'static str, bytes: usize) -> Type {
    Type { name, c, rust, bytes, underlying: c }
}

const fn alias(name: &'static str, c: &'static str, of: Type) -> Type {
    Type { name, c, ..of }
}

const SCHAR: Type = basic("schar", "signed char", "i8", 1);
const SHORT: Type = basic("short", "short", "i16", 2);
const INT: Type = basic("int", "int", "i32", 4);
const LONG: Type = basic("long", "long", "i64", 8);
const UCHAR: Type = basic("uchar", "unsigned char", "u8", 1);
const USHORT: Type = basic("ushort", "unsigned short", "u16", 2);
const UINT: Type = basic("uint", "unsigned int", "u32", 4);
const ULONG: Type = basic("ulong", "unsigned long", "u64", 8);

const ALL: &[Type] = &[
    basic("char", "char", "std::ffi::c_char", 1),
    SCHAR,
    SHORT,
    INT,
    LONG,
    basic("longlong", "long long", "i64", 8),
    UCHAR,
    USHORT,
    UINT,
    ULONG,
    basic("ulonglong", "unsigned long long", "u64", 8),
    alias("int8", "int8_t", SCHAR),
    alias("int16", "int16_t", SHORT),
    alias("int32", "int32_t", INT),
    alias("int64", "int64_t", LONG),
    alias("uint8", "uint8_t", UCHAR),
    alias("uint16", "uint16_t", USHORT),
    alias("uint32", "uint32_t", UINT),
    alias("uint64", "uint64_t", ULONG),
    alias("size", "size_t", ULONG),
    alias("ptrdiff", "ptrdiff_t", LONG),
    basic("float", "float", "f32", 4),
    basic("double", "double", "f64", 8),
    basic("longdouble", "long double", "reduction::LongDouble", 16),
    basic("complexf", "float _Complex", "reduction::Complex32", 8),
    basic("complexd", "double _Complex", "reduction::Complex64", 16),
    // These stand for memory with no type, in the routines that have a size or `mem` in their names.
    basic("mem", "void", "", 1),
    basic("8", "void", "", 1),
    basic("16", "void", "", 2),
    basic("32", "void", "", 4),
    basic("64", "void", "", 8),
    basic("128", "void", "", 16),
];

/// A set of types: groups of their names, with spaces between.
pub type Set = &'static [&'static str];

const STANDARD_ATOMICS: &str =
    "int long longlong uint ulong ulonglong int32 int64 uint32 uint64 size ptrdiff";
const NARROW: &str = "char schar short uchar ushort int8 int16 uint8 uint16";
const OLD_INTEGERS: &str = "uchar short ushort int uint long ulong longlong ulonglong";

pub const RMA: Set = &[NARROW, STANDARD_ATOMICS, "float double longdouble"];
pub const SIZED: Set = &["8 16 32 64 128"];
pub const SIZED_OR_BYTES: Set = &["8 16 32 64 128 mem"];
pub const BYTES: Set = &["mem"];
pub const ATOMIC: Set = &[STANDARD_ATOMICS];
pub const EXTENDED_ATOMIC: Set = &[STANDARD_ATOMICS, "float double"];
pub const BITWISE_ATOMIC: Set = &["uint ulong ulonglong int32 int64 uint32 uint64"];
pub const AWAITED: Set = &["short ushort", STANDARD_ATOMICS];
pub const BITWISE_REDUCED: Set =
    &["uchar ushort uint ulong ulonglong int8 int16 int32 int64 uint8 uint16 uint32 uint64 size"];
pub const SUMMED: Set = &[NARROW, STANDARD_ATOMICS, "float double longdouble complexf complexd"];

pub const OLD_SIZED: Set = &["32 64"];
pub const OLD_BITWISE_REDUCED: Set = &[OLD_INTEGERS];
pub const OLD_COMPARED: Set = &[OLD_INTEGERS, "float double longdouble"];
pub const OLD_SUMMED: Set = &[OLD_INTEGERS, "float double longdouble complexf complexd"];

pub fn members(set: Set) -> impl Iterator<Item = Type> {
    let find = |name| *ALL.iter().find(|one| one.name == name).expect("a set names only known types");
    set.iter().flat_map(|group| group.split(' ')).map(find)
}
