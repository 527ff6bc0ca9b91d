//! The part of libpmix's binary interface that we use. It is the same from release 3.2 to 6.1.

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
/// A non-blocking call has finished at once, and makes no callback.
pub const OPERATION_SUCCEEDED: Status = -157;
/// As a rank, it stands for the whole job.
pub const WILDCARD: u32 = u32::MAX - 1;
/// The scope of a value that every rank can read.
pub const GLOBAL: u8 = 3;

pub const BOOL: u16 = 1;
pub const STRING: u16 = 3;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;

/// `pmix_proc_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Proc {
    pub namespace: [u8; 256],
    pub rank: u32,
}

/// `pmix_byte_object_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bytes {
    pub start: *const u8,
    pub len: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union Data {
    pub flag: bool,
    pub number: u32,
    pub string: *const c_char,
    pub bytes: Bytes,
    /// Stands for the longest of the members that we do not use.
    longest: [usize; 3],
}

/// `pmix_value_t`
#[repr(C)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

/// `pmix_info_t`
#[repr(C)]
pub struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    /// An option that is switched on.
    pub fn flag(name: &CStr) -> Self {
        let mut key = [0; 512];
        key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        Self { key, flags: 0, value: Value { kind: BOOL, data: Data { flag: true } } }
    }
}

type Callback = unsafe extern "C" fn(Status, *mut c_void);

/// Each is the function of that name with `PMIx_` in front.
pub struct Functions {
    pub init: unsafe extern "C" fn(*mut Proc, *const Info, usize) -> Status,
    pub finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    pub abort: unsafe extern "C" fn(c_int, *const c_char, *const Proc, usize) -> Status,
    pub put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> Status,
    pub commit: unsafe extern "C" fn() -> Status,
    pub fence_nb:
        unsafe extern "C" fn(*const Proc, usize, *const Info, usize, Callback, *mut c_void) -> Status,
    pub get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status,
    pub error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Functions {
    pub fn load(name: &OsStr) -> Result<Self, libloading::Error> {
        // SAFETY: the user has installed this as libpmix, whose functions have these types. It is never unloaded. Its symbols
        // are global because the plug-ins of older releases expect that.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL)?);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence_nb: *library.get(b"PMIx_Fence_nb")?,
                get: *library.get(b"PMIx_Get")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    #[test]
    fn the_layouts_and_constants_are_those_of_the_header() {
        let flags = Command::new("pkg-config").args(["--cflags", "pmix"]).output();
        let Some(flags) = flags.ok().filter(|output| output.status.success()) else {
            return eprintln!("SKIPPED: PMIx's headers are not installed");
        };
        let facts = [
            ("sizeof(pmix_proc_t)", size_of::<Proc>() as i64),
            ("offsetof(pmix_proc_t, rank)", offset_of!(Proc, rank) as i64),
            ("sizeof(pmix_value_t)", size_of::<Value>() as i64),
            ("offsetof(pmix_value_t, data)", offset_of!(Value, data) as i64),
            ("offsetof(pmix_byte_object_t, size)", offset_of!(Bytes, len) as i64),
            ("sizeof(pmix_info_t)", size_of::<Info>() as i64),
            ("offsetof(pmix_info_t, value)", offset_of!(Info, value) as i64),
            ("PMIX_OPERATION_SUCCEEDED", OPERATION_SUCCEEDED.into()),
            ("PMIX_RANK_WILDCARD", WILDCARD.into()),
            ("PMIX_GLOBAL", GLOBAL.into()),
            ("PMIX_BOOL", BOOL.into()),
            ("PMIX_STRING", STRING.into()),
            ("PMIX_UINT32", UINT32.into()),
            ("PMIX_BYTE_OBJECT", BYTE_OBJECT.into()),
        ];
        let asserts =
            facts.map(|(name, value)| format!("_Static_assert(({name}) == {value}, \"{name}\");\n")).concat();
        let mut compiler = Command::new("cc");
        compiler.args(String::from_utf8(flags.stdout).unwrap().split_whitespace()).args([
            "-fsyntax-only",
            "-xc",
            "-",
        ]);
        let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
        write!(compiler.stdin.take().unwrap(), "#include <stddef.h>\n#include <pmix.h>\n{asserts}").unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
