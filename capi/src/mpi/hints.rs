//! The hints and assertions that communicators, windows, files and sessions know. Any other key is ignored, as is a value that makes no sense.

use std::cell::RefCell;

use crate::mpi::prelude::*;

pub struct Hint {
    key: &'static str,
    /// What is reported while the program has given no value.
    default: Option<&'static str>,
    takes: fn(&str) -> bool,
}

impl Hint {
    const fn flag(key: &'static str, default: &'static str) -> Self {
        Self { key, default: Some(default), takes: |value| ["true", "false"].contains(&value) }
    }

    const fn constant(key: &'static str, value: &'static str) -> Self {
        Self { key, default: Some(value), takes: |_| false }
    }
}

fn is_list_of(list: &str, known: &[&str]) -> bool {
    list.split(',').all(|item| known.contains(&item))
}

const MEMORY_KINDS: Hint = Hint::constant("mpi_memory_alloc_kinds", "mpi,system");
const ASSERTED_KINDS: Hint = Hint {
    key: "mpi_assert_memory_alloc_kinds",
    default: None,
    takes: |list| {
        is_list_of(list, &["mpi", "mpi:alloc_mem", "mpi:win_allocate", "mpi:win_allocate_shared", "system"])
    },
};

pub const NO_ANY_TAG: Hint = Hint::flag("mpi_assert_no_any_tag", "false");
pub const NO_ANY_SOURCE: Hint = Hint::flag("mpi_assert_no_any_source", "false");
pub const RESOURCE_TYPE: Hint = Hint { key: "mpi_hw_resource_type", default: None, takes: |_| false };
pub const OF_COMMUNICATORS: &[Hint] = &[
    NO_ANY_TAG,
    NO_ANY_SOURCE,
    Hint::flag("mpi_assert_exact_length", "false"),
    Hint::flag("mpi_assert_allow_overtaking", "false"),
    Hint::flag("mpi_assert_strict_persistent_collective_ordering", "false"),
    RESOURCE_TYPE,
    MEMORY_KINDS,
    ASSERTED_KINDS,
];

pub const NO_LOCKS: Hint = Hint::flag("no_locks", "false");
pub const NONCONTIGUOUS: Hint = Hint::flag("alloc_shared_noncontig", "false");
pub const ALIGNMENT: Hint = Hint {
    key: "mpi_minimum_memory_alignment",
    default: None,
    takes: |bytes| bytes.parse().is_ok_and(u32::is_power_of_two),
};
pub const OF_WINDOWS: &[Hint] = &[
    NO_LOCKS,
    Hint {
        key: "accumulate_ordering",
        default: Some("rar,raw,war,waw"),
        takes: |list| list == "none" || is_list_of(list, &["rar", "raw", "war", "waw"]),
    },
    Hint {
        key: "accumulate_ops",
        default: Some("same_op_no_op"),
        takes: |value| ["same_op", "same_op_no_op"].contains(&value),
    },
    Hint::constant("mpi_accumulate_granularity", "0"),
    Hint::flag("same_size", "false"),
    Hint::flag("same_disp_unit", "false"),
    NONCONTIGUOUS,
    MEMORY_KINDS,
    ASSERTED_KINDS,
];

pub const COLLECTIVE_BUFFERING: Hint = Hint::flag("collective_buffering", "true");
pub const BUFFER_SIZE: Hint = Hint {
    key: "cb_buffer_size",
    default: Some("2097152"),
    takes: |bytes| bytes.parse().is_ok_and(|bytes: usize| bytes > 0),
};
pub const PERMISSIONS: Hint = Hint {
    key: "file_perm",
    default: None,
    takes: |octal| u32::from_str_radix(octal, 8).is_ok_and(|bits| bits <= 0o7777),
};
pub const FILENAME: Hint = Hint { key: "filename", default: None, takes: |_| false };
pub const OF_FILES: &[Hint] =
    &[COLLECTIVE_BUFFERING, BUFFER_SIZE, PERMISSIONS, FILENAME, MEMORY_KINDS, ASSERTED_KINDS];

pub const THREAD_LEVEL: Hint = Hint::constant("thread_level", "MPI_THREAD_MULTIPLE");
pub const OF_SESSIONS: &[Hint] = &[THREAD_LEVEL, MEMORY_KINDS, ASSERTED_KINDS];

/// The hints of one object.
pub struct HintsInUse {
    known: &'static [Hint],
    given: RefCell<Vec<(&'static str, String)>>,
}

impl HintsInUse {
    pub fn defaults(known: &'static [Hint]) -> Self {
        Self { known, given: RefCell::default() }
    }

    pub fn new(known: &'static [Hint], info: Info) -> Result<Self> {
        let hints = Self::defaults(known);
        hints.update(info).map(|()| hints)
    }

    /// Takes those that `info` has, and keeps the rest.
    pub fn update(&self, info: Info) -> Result<()> {
        for hint in self.known.iter().filter(|_| info != INFO_NULL) {
            if let Some(value) = info.text(hint.key)?.filter(|value| (hint.takes)(value)) {
                self.set(hint, value);
            }
        }
        Ok(())
    }

    pub fn set(&self, hint: &Hint, value: String) {
        let mut given = self.given.borrow_mut();
        given.retain(|(key, _)| *key != hint.key);
        given.push((hint.key, value));
    }

    pub fn value(&self, hint: &Hint) -> Option<String> {
        let given =
            self.given.borrow().iter().find(|(key, _)| *key == hint.key).map(|(_, value)| value.clone());
        given.or_else(|| hint.default.map(String::from))
    }

    pub fn number(&self, hint: &Hint) -> Option<usize> {
        self.value(hint)?.parse().ok()
    }

    /// For a flag whose default is false.
    #[inline]
    pub fn asserts(&self, hint: &Hint) -> bool {
        self.given.borrow().iter().any(|(key, value)| *key == hint.key && value == "true")
    }

    /// Refuses what a flag has said that the program would not do.
    #[inline]
    pub fn check(&self, hint: &Hint, class: ErrorClass) -> Result<()> {
        if self.asserts(hint) {
            Err(class.because(format_args!("the program has asserted `{}`", hint.key)).into())
        } else {
            Ok(())
        }
    }

    pub fn report(&self, out: New<Info>) -> Result<()> {
        Info::give(self.known.iter().filter_map(|hint| Some((hint.key, self.value(hint)?))).collect(), out)
    }
}
