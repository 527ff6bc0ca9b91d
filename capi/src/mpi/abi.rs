//! The types and numbers that the ABI of MPI 5.0 fixes.

use std::ffi::{c_char, c_int, c_void};

use amlink_mpi::internal::{
    Basic, Predefined, {self as mpi},
};

pub type Int = c_int;

/// A type that C has a name for.
pub trait CType {
    /// The declaration of `name` as one.
    fn declare(name: &str) -> String;

    /// What a call that has failed does with such an argument, before the error handler runs.
    #[inline(always)]
    fn after_failure(&self) {}
}

macro_rules! spell {
    ($($type:ty: $spelling:expr),* $(,)?) => {$(
        impl CType for $type {
            fn declare(name: &str) -> String {
                format!("{} {name}", $spelling)
            }
        }
    )*};
}
spell!(Partition: "MPIX_Partition");
spell!(Int: "int", isize: "MPI_Aint", i64: "MPI_Count", f64: "double", c_char: "char", Status: "MPI_Status", Keyval: "int");

impl CType for [Int; 3] {
    fn declare(name: &str) -> String {
        format!("int ({name})[3]")
    }
}

macro_rules! handles {
    ($($name:ident)*) => {
        $(
            #[derive(Clone, Copy, PartialEq, Eq)]
            #[repr(transparent)]
            pub struct $name(pub usize);
            spell!($name: concat!("MPI_", stringify!($name)));
        )*
        pub const HANDLES: &[&str] = &[$(stringify!($name)),*];
    };
}
handles!(Comm Group Datatype Op Request Message Errhandler Info Win File Session);

/// Not the standard's.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Partition(pub usize);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Offset(pub i64);
spell!(Offset: "MPI_Offset");

/// The key of an attribute.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Keyval(pub Int);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    pub source: Int,
    pub tag: Int,
    pub error: Int,
    /// The low and high halves of its bytes, and whether it was cancelled.
    pub internal: [Int; 5],
}

macro_rules! callbacks {
    ($($name:ident $spelling:literal: $signature:ty = $returns:literal $parameters:literal;)*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(transparent)]
            pub struct $name(pub Option<$signature>);

            impl CType for $name {
                fn declare(name: &str) -> String {
                    format!("{} *{name}", $spelling)
                }
            }
        )*
        /// Each type of callback: its name, result and parameters.
        pub const CALLBACKS: &[[&str; 3]] = &[$([$spelling, $returns, $parameters]),*];
    };
}

pub type Raw = *mut c_void;
pub type CopyFunction = unsafe extern "C" fn(usize, Int, Raw, Raw, *mut Raw, *mut Int) -> Int;
pub type DeleteFunction = unsafe extern "C" fn(usize, Int, Raw, Raw) -> Int;
pub type ErrorFunction = unsafe extern "C" fn(*mut usize, *mut Int, ...);
pub type ExtentFunction = unsafe extern "C" fn(Datatype, *mut isize, Raw) -> Int;
pub type ConversionFunction<N> = unsafe extern "C" fn(Raw, Datatype, N, Raw, i64, Raw) -> Int;
pub type UserFunction<N> = unsafe extern "C" fn(Raw, Raw, *mut N, *mut Datatype);

callbacks! {
    User "MPI_User_function": UserFunction<Int> = "void" "void *, void *, int *, MPI_Datatype *";
    UserWide "MPI_User_function_c": UserFunction<i64> = "void" "void *, void *, MPI_Count *, MPI_Datatype *";
    CommCopy "MPI_Comm_copy_attr_function": CopyFunction = "int" "MPI_Comm, int, void *, void *, void *, int *";
    CommDelete "MPI_Comm_delete_attr_function": DeleteFunction = "int" "MPI_Comm, int, void *, void *";
    TypeCopy "MPI_Type_copy_attr_function": CopyFunction = "int" "MPI_Datatype, int, void *, void *, void *, int *";
    TypeDelete "MPI_Type_delete_attr_function": DeleteFunction = "int" "MPI_Datatype, int, void *, void *";
    CommErrors "MPI_Comm_errhandler_function": ErrorFunction = "void" "MPI_Comm *, int *, ...";
    WinCopy "MPI_Win_copy_attr_function": CopyFunction = "int" "MPI_Win, int, void *, void *, void *, int *";
    WinDelete "MPI_Win_delete_attr_function": DeleteFunction = "int" "MPI_Win, int, void *, void *";
    WinErrors "MPI_Win_errhandler_function": ErrorFunction = "void" "MPI_Win *, int *, ...";
    FileErrors "MPI_File_errhandler_function": ErrorFunction = "void" "MPI_File *, int *, ...";
    SessionErrors "MPI_Session_errhandler_function": ErrorFunction = "void" "MPI_Session *, int *, ...";
    FileExtent "MPI_Datarep_extent_function": ExtentFunction = "int" "MPI_Datatype, MPI_Aint *, void *";
    Conversion "MPI_Datarep_conversion_function": ConversionFunction<Int> = "int" "void *, MPI_Datatype, int, void *, MPI_Offset, void *";
    ConversionWide "MPI_Datarep_conversion_function_c": ConversionFunction<i64> = "int" "void *, MPI_Datatype, MPI_Count, void *, MPI_Offset, void *";
    EventCallback "MPI_T_event_cb_function": extern "C" fn() = "void" "MPI_T_event_instance, MPI_T_event_registration, MPI_T_cb_safety, void *";
    EventFree "MPI_T_event_free_cb_function": extern "C" fn() = "void" "MPI_T_event_registration, MPI_T_cb_safety, void *";
    EventDropped "MPI_T_event_dropped_cb_function": extern "C" fn() = "void" "MPI_Count, MPI_T_event_registration, int, MPI_T_cb_safety, void *";
    QueryRequest "MPI_Grequest_query_function": unsafe extern "C" fn(Raw, *mut Status) -> Int = "int" "void *, MPI_Status *";
    FreeRequest "MPI_Grequest_free_function": unsafe extern "C" fn(Raw) -> Int = "int" "void *";
    CancelRequest "MPI_Grequest_cancel_function": unsafe extern "C" fn(Raw, Int) -> Int = "int" "void *, int";
    Phase "MPIX_Phase_function": unsafe extern "C" fn(Comm, Raw) -> Int = "int" "MPI_Comm, void *";
}

macro_rules! constants {
    ($($type:ident { $($name:ident = $value:expr,)* })*) => {
        $($(constants!(@ $type $name $value);)*)*
        /// Each constant: its name, the type that it is cast to, and its value.
        pub const CONSTANTS: &[(&str, &str, i64)] = &[$($((stringify!($name), stringify!($type), $value as i64),)*)*];
    };
    (@ Int $name:ident $value:expr) => {
        #[allow(dead_code, reason = "some are only for the header")]
        pub const $name: Int = $value as Int;
    };
    (@ $type:ident $name:ident $value:expr) => {
        pub const $name: $type = $type($value);
    };
}

constants! {
    Comm {
        COMM_NULL = 0x100, COMM_WORLD = 0x101, COMM_SELF = 0x102,
    }
    Group {
        GROUP_NULL = 0x108, GROUP_EMPTY = 0x109,
    }
    Message {
        MESSAGE_NULL = 0x128, MESSAGE_NO_PROC = 0x129,
    }
    Info {
        INFO_NULL = 0x130, INFO_ENV = 0x131,
    }
    Errhandler {
        ERRHANDLER_NULL = 0x140, ERRORS_ARE_FATAL = 0x141, ERRORS_ABORT = 0x142, ERRORS_RETURN = 0x143,
    }
    File {
        FILE_NULL = 0x118,
    }
    Int {
        MODE_APPEND = 1, MODE_CREATE = 2, MODE_DELETE_ON_CLOSE = 4, MODE_EXCL = 8, MODE_RDONLY = 16, MODE_RDWR = 32,
        MODE_SEQUENTIAL = 64, MODE_UNIQUE_OPEN = 128, MODE_WRONLY = 256, SEEK_CUR = 401, SEEK_END = 402, SEEK_SET = 403,
        MAX_DATAREP_STRING = 128,
    }
    Win {
        WIN_NULL = 0x110,
    }
    Int {
        MODE_NOCHECK = 1024, MODE_NOPRECEDE = 2048, MODE_NOPUT = 4096, MODE_NOSTORE = 8192, MODE_NOSUCCEED = 16384,
        LOCK_EXCLUSIVE = 301, LOCK_SHARED = 302, WIN_FLAVOR_CREATE = 311, WIN_FLAVOR_ALLOCATE = 312,
        WIN_FLAVOR_DYNAMIC = 313, WIN_FLAVOR_SHARED = 314, WIN_UNIFIED = 321, WIN_SEPARATE = 322, WIN_BASE = 601,
        WIN_DISP_UNIT = 602, WIN_SIZE = 603, WIN_CREATE_FLAVOR = 604, WIN_MODEL = 605,
    }
    Request {
        REQUEST_NULL = 0x180,
    }
    Datatype {
        DATATYPE_NULL = 0x200,
    }
    Op {
        OP_NULL = 0x20,
    }
    Int {
        VERSION = 5, SUBVERSION = 0, ABI_VERSION = 1, ABI_SUBVERSION = 0, SUCCESS = 0, ERR_LASTCODE = 0x3fff,
        ANY_SOURCE = mpi::ANY_SOURCE, ANY_TAG = mpi::ANY_TAG, PROC_NULL = mpi::PROC_NULL, ROOT = -4,
        UNDEFINED = -32766, BSEND_OVERHEAD = mpi::BUFFERED_OVERHEAD, MAX_ERROR_STRING = 512,
        MAX_INFO_KEY = 256, MAX_INFO_VAL = 1024, MAX_LIBRARY_VERSION_STRING = 8192, MAX_OBJECT_NAME = 128,
        MAX_PORT_NAME = 1024, MAX_PROCESSOR_NAME = 256, THREAD_SINGLE = 0, THREAD_FUNNELED = 1024, THREAD_SERIALIZED = 2048,
        THREAD_MULTIPLE = 4096, ORDER_C = 12, ORDER_FORTRAN = 15, DISTRIBUTE_NONE = 16, DISTRIBUTE_BLOCK = 17,
        DISTRIBUTE_CYCLIC = 18, DISTRIBUTE_DFLT_DARG = 19, COMBINER_NAMED = 101, COMBINER_DUP = 102,
        COMBINER_CONTIGUOUS = 103, COMBINER_VECTOR = 104, COMBINER_HVECTOR = 105, COMBINER_INDEXED = 106,
        COMBINER_HINDEXED = 107, COMBINER_INDEXED_BLOCK = 108, COMBINER_HINDEXED_BLOCK = 109,
        COMBINER_STRUCT = 110, COMBINER_SUBARRAY = 111, COMBINER_DARRAY = 112, COMBINER_RESIZED = 116,
        IDENT = 201, CONGRUENT = 202, SIMILAR = 203, UNEQUAL = 204, CART = 211, GRAPH = 212, DIST_GRAPH = 213,
        COMM_TYPE_SHARED = 221, KEYVAL_INVALID = 0, TAG_UB = 501, IO = 502, HOST = 503, WTIME_IS_GLOBAL = 504,
        APPNUM = 505, LASTUSEDCODE = 506, UNIVERSE_SIZE = 507, TYPECLASS_INTEGER = 192, TYPECLASS_REAL = 193,
        TYPECLASS_COMPLEX = 194, COMBINER_F90_REAL = 113, COMBINER_F90_COMPLEX = 114, COMBINER_F90_INTEGER = 115,
        COMBINER_VALUE_INDEX = 117, COMM_TYPE_HW_UNGUIDED = 222, COMM_TYPE_HW_GUIDED = 223, COMM_TYPE_RESOURCE_GUIDED = 224,
        MAX_STRINGTAG_LEN = 1024, MAX_PSET_NAME_LEN = 1024, F_STATUS_SIZE = 8, F_SOURCE = 0, F_TAG = 1, F_ERROR = 2,
    }
    Session {
        SESSION_NULL = 0x120,
    }
    Int {
        T_ERR_CANNOT_INIT = 1001, T_ERR_NOT_ACCESSIBLE = 1002, T_ERR_NOT_INITIALIZED = 1003, T_ERR_NOT_SUPPORTED = 1004,
        T_ERR_MEMORY = 1005, T_ERR_INVALID = 1006, T_ERR_INVALID_INDEX = 1007, T_ERR_INVALID_ITEM = 1008,
        T_ERR_INVALID_SESSION = 1009, T_ERR_INVALID_HANDLE = 1010, T_ERR_INVALID_NAME = 1011, T_ERR_OUT_OF_HANDLES = 1012,
        T_ERR_OUT_OF_SESSIONS = 1013, T_ERR_CVAR_SET_NOT_NOW = 1014, T_ERR_CVAR_SET_NEVER = 1015, T_ERR_PVAR_NO_WRITE = 1016,
        T_ERR_PVAR_NO_STARTSTOP = 1017, T_ERR_PVAR_NO_ATOMIC = 1018,
        T_VERBOSITY_USER_BASIC = 0x09, T_VERBOSITY_USER_DETAIL = 0x0a, T_VERBOSITY_USER_ALL = 0x0c,
        T_VERBOSITY_TUNER_BASIC = 0x11, T_VERBOSITY_TUNER_DETAIL = 0x12, T_VERBOSITY_TUNER_ALL = 0x14,
        T_VERBOSITY_MPIDEV_BASIC = 0x21, T_VERBOSITY_MPIDEV_DETAIL = 0x22, T_VERBOSITY_MPIDEV_ALL = 0x24,
        T_BIND_NO_OBJECT = 1, T_BIND_MPI_COMM = 2, T_BIND_MPI_DATATYPE = 3, T_BIND_MPI_ERRHANDLER = 4, T_BIND_MPI_FILE = 5,
        T_BIND_MPI_GROUP = 6, T_BIND_MPI_OP = 7, T_BIND_MPI_REQUEST = 8, T_BIND_MPI_WIN = 9, T_BIND_MPI_MESSAGE = 10,
        T_BIND_MPI_INFO = 11, T_BIND_MPI_SESSION = 12, T_SCOPE_CONSTANT = 1, T_SCOPE_READONLY = 2, T_SCOPE_LOCAL = 3,
        T_SCOPE_GROUP = 4, T_SCOPE_GROUP_EQ = 5, T_SCOPE_ALL = 6, T_SCOPE_ALL_EQ = 7, T_PVAR_CLASS_STATE = 1,
        T_PVAR_CLASS_LEVEL = 2, T_PVAR_CLASS_SIZE = 3, T_PVAR_CLASS_PERCENTAGE = 4, T_PVAR_CLASS_HIGHWATERMARK = 5,
        T_PVAR_CLASS_LOWWATERMARK = 6, T_PVAR_CLASS_COUNTER = 7, T_PVAR_CLASS_AGGREGATE = 8, T_PVAR_CLASS_TIMER = 9,
        T_PVAR_CLASS_GENERIC = 10,
    }
}

/// The constants that are pointers or second names, as C writes them.
pub const SPELLED: &[[&str; 2]] = &[
    ["BOTTOM", "((void *)0)"],
    ["IN_PLACE", "((void *)1)"],
    ["BUFFER_AUTOMATIC", "((void *)2)"],
    ["ARGV_NULL", "((char **)0)"],
    ["ARGVS_NULL", "((char ***)0)"],
    ["ERRCODES_IGNORE", "((int *)0)"],
    ["STATUS_IGNORE", "((MPI_Status *)0)"],
    ["STATUSES_IGNORE", "((MPI_Status *)0)"],
    ["DISPLACEMENT_CURRENT", "((MPI_Offset)-1)"],
    ["UNWEIGHTED", "((int *)10)"],
    ["WEIGHTS_EMPTY", "((int *)11)"],
    ["LONG_LONG_INT", "MPI_LONG_LONG"],
    ["C_COMPLEX", "MPI_C_FLOAT_COMPLEX"],
    ["COMM_NULL_COPY_FN", "((MPI_Comm_copy_attr_function *)0)"],
    ["COMM_DUP_FN", "((MPI_Comm_copy_attr_function *)1)"],
    ["COMM_NULL_DELETE_FN", "((MPI_Comm_delete_attr_function *)0)"],
    ["TYPE_NULL_COPY_FN", "((MPI_Type_copy_attr_function *)0)"],
    ["TYPE_DUP_FN", "((MPI_Type_copy_attr_function *)1)"],
    ["TYPE_NULL_DELETE_FN", "((MPI_Type_delete_attr_function *)0)"],
    ["WIN_NULL_COPY_FN", "((MPI_Win_copy_attr_function *)0)"],
    ["WIN_DUP_FN", "((MPI_Win_copy_attr_function *)1)"],
    ["WIN_NULL_DELETE_FN", "((MPI_Win_delete_attr_function *)0)"],
    ["CONVERSION_FN_NULL", "((MPI_Datarep_conversion_function *)0)"],
    ["CONVERSION_FN_NULL_C", "((MPI_Datarep_conversion_function_c *)0)"],
    ["T_ENUM_NULL", "((MPI_T_enum)0)"],
    ["T_CVAR_HANDLE_NULL", "((MPI_T_cvar_handle)0)"],
    ["T_PVAR_SESSION_NULL", "((MPI_T_pvar_session)0)"],
    ["T_PVAR_HANDLE_NULL", "((MPI_T_pvar_handle)0)"],
    ["T_PVAR_ALL_HANDLES", "((MPI_T_pvar_handle)1)"],
    ["NULL_COPY_FN", "MPI_COMM_NULL_COPY_FN"],
    ["DUP_FN", "MPI_COMM_DUP_FN"],
    ["NULL_DELETE_FN", "MPI_COMM_NULL_DELETE_FN"],
];

pub const OPERATIONS: &[(&str, usize, Predefined)] = &[
    ("MPI_SUM", 0x21, Predefined::Sum),
    ("MPI_MIN", 0x22, Predefined::Min),
    ("MPI_MAX", 0x23, Predefined::Max),
    ("MPI_PROD", 0x24, Predefined::Product),
    ("MPI_BAND", 0x28, Predefined::BitAnd),
    ("MPI_BOR", 0x29, Predefined::BitOr),
    ("MPI_BXOR", 0x2a, Predefined::BitXor),
    ("MPI_LAND", 0x30, Predefined::And),
    ("MPI_LOR", 0x31, Predefined::Or),
    ("MPI_LXOR", 0x32, Predefined::Xor),
    ("MPI_MINLOC", 0x38, Predefined::MinAt),
    ("MPI_MAXLOC", 0x39, Predefined::MaxAt),
    ("MPI_REPLACE", 0x3c, Predefined::Replace),
    ("MPI_NO_OP", 0x3d, Predefined::Keep),
];

pub const DATATYPES: &[(&str, usize, Basic)] = {
    use Basic::*;
    const CHAR: Basic = if c_char::MIN == 0 { U8 } else { I8 };
    &[
        ("MPI_AINT", 0x201, I64),
        ("MPI_COUNT", 0x202, I64),
        ("MPI_OFFSET", 0x203, I64),
        ("MPI_PACKED", 0x207, U8),
        ("MPI_SHORT", 0x208, I16),
        ("MPI_INT", 0x209, I32),
        ("MPI_LONG", 0x20a, I64),
        ("MPI_LONG_LONG", 0x20b, I64),
        ("MPI_UNSIGNED_SHORT", 0x20c, U16),
        ("MPI_UNSIGNED", 0x20d, U32),
        ("MPI_UNSIGNED_LONG", 0x20e, U64),
        ("MPI_UNSIGNED_LONG_LONG", 0x20f, U64),
        ("MPI_FLOAT", 0x210, F32),
        ("MPI_C_FLOAT_COMPLEX", 0x212, Complex32),
        ("MPI_CXX_FLOAT_COMPLEX", 0x213, Complex32),
        ("MPI_DOUBLE", 0x214, F64),
        ("MPI_C_DOUBLE_COMPLEX", 0x216, Complex64),
        ("MPI_CXX_DOUBLE_COMPLEX", 0x217, Complex64),
        ("MPI_LOGICAL", 0x218, I32),
        ("MPI_INTEGER", 0x219, I32),
        ("MPI_REAL", 0x21a, F32),
        ("MPI_COMPLEX", 0x21b, Complex32),
        ("MPI_DOUBLE_PRECISION", 0x21c, F64),
        ("MPI_DOUBLE_COMPLEX", 0x21d, Complex64),
        ("MPI_CHARACTER", 0x21e, U8),
        ("MPI_LONG_DOUBLE", 0x220, LongDouble),
        ("MPI_C_LONG_DOUBLE_COMPLEX", 0x224, ComplexLongDouble),
        ("MPI_CXX_LONG_DOUBLE_COMPLEX", 0x225, ComplexLongDouble),
        ("MPI_FLOAT_INT", 0x228, F32At),
        ("MPI_DOUBLE_INT", 0x229, F64At),
        ("MPI_LONG_INT", 0x22a, I64At),
        ("MPI_2INT", 0x22b, I32At),
        ("MPI_SHORT_INT", 0x22c, I16At),
        ("MPI_LONG_DOUBLE_INT", 0x22d, LongDoubleAt),
        ("MPI_2REAL", 0x230, F32Pair),
        ("MPI_2DOUBLE_PRECISION", 0x231, F64Pair),
        ("MPI_2INTEGER", 0x232, I32At),
        ("MPI_C_BOOL", 0x238, U8),
        ("MPI_CXX_BOOL", 0x239, U8),
        ("MPI_WCHAR", 0x23c, I32),
        ("MPI_INT8_T", 0x240, I8),
        ("MPI_UINT8_T", 0x241, U8),
        ("MPI_CHAR", 0x243, CHAR),
        ("MPI_SIGNED_CHAR", 0x244, I8),
        ("MPI_UNSIGNED_CHAR", 0x245, U8),
        ("MPI_BYTE", 0x247, U8),
        ("MPI_INT16_T", 0x248, I16),
        ("MPI_UINT16_T", 0x249, U16),
        ("MPI_INT32_T", 0x250, I32),
        ("MPI_UINT32_T", 0x251, U32),
        ("MPI_INT64_T", 0x258, I64),
        ("MPI_UINT64_T", 0x259, U64),
        ("MPI_LOGICAL1", 0x2c0, I8),
        ("MPI_INTEGER1", 0x2c1, I8),
        ("MPI_LOGICAL2", 0x2c8, I16),
        ("MPI_INTEGER2", 0x2c9, I16),
        ("MPI_REAL2", 0x2ca, F16),
        ("MPI_LOGICAL4", 0x2d0, I32),
        ("MPI_INTEGER4", 0x2d1, I32),
        ("MPI_REAL4", 0x2d2, F32),
        ("MPI_COMPLEX4", 0x2d3, Complex16),
        ("MPI_LOGICAL8", 0x2d8, I64),
        ("MPI_INTEGER8", 0x2d9, I64),
        ("MPI_REAL8", 0x2da, F64),
        ("MPI_COMPLEX8", 0x2db, Complex32),
        ("MPI_LOGICAL16", 0x2e0, I128),
        ("MPI_INTEGER16", 0x2e1, I128),
        ("MPI_REAL16", 0x2e2, F128),
        ("MPI_COMPLEX16", 0x2e3, Complex64),
        ("MPI_COMPLEX32", 0x2eb, Complex128),
    ]
};
