//! `mpi.h`, from the same tables that the library is made of.

use std::collections::BTreeSet;

use amlink_mpi::internal::CLASSES;

use crate::export::Prototype;
use crate::mpi::abi::*;
use crate::mpi::*;

const TYPES: &str = "\
typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;
typedef struct {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int MPI_internal[5];
} MPI_Status;
typedef struct MPI_T_enum_t *MPI_T_enum;
typedef struct MPI_T_cvar_handle_t *MPI_T_cvar_handle;
typedef struct MPI_T_pvar_handle_t *MPI_T_pvar_handle;
typedef struct MPI_T_pvar_session_t *MPI_T_pvar_session;
typedef struct MPI_T_event_registration_t *MPI_T_event_registration;
typedef struct MPI_T_event_instance_t *MPI_T_event_instance;
typedef enum MPI_T_cb_safety {
    MPI_T_CB_REQUIRE_NONE = 0x00,
    MPI_T_CB_REQUIRE_MPI_RESTRICTED = 0x03,
    MPI_T_CB_REQUIRE_THREAD_SAFE = 0x0f,
    MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE = 0x3f
} MPI_T_cb_safety;
typedef enum MPI_T_source_order { MPI_T_SOURCE_ORDERED = 1, MPI_T_SOURCE_UNORDERED = 2 } MPI_T_source_order;
#define MPIX_TYPECLASS_LOGICAL 191
typedef struct MPIX_ABI_Partition *MPIX_Partition;
#define MPIX_PARTITION_NULL ((MPIX_Partition)0)
#define MPIX_ALL_GROUPS (-1)";

const OLD_NAMES: &str = "\
typedef MPI_Comm_copy_attr_function MPI_Copy_function;
typedef MPI_Comm_delete_attr_function MPI_Delete_function;
typedef MPI_Comm_errhandler_function MPI_Handler_function;
typedef MPI_Comm_errhandler_function MPI_Comm_errhandler_fn;
typedef MPI_File_errhandler_function MPI_File_errhandler_fn;
typedef MPI_Win_errhandler_function MPI_Win_errhandler_fn;
typedef MPI_Session_errhandler_function MPI_Session_errhandler_fn;";

type Table = &'static [Prototype];

type Chapter = (&'static str, &'static [Table], &'static [[Table; 2]]);
/// Each chapter with its plain tables, and with those that come in an ordinary and a large-count form.
const CHAPTERS: &[Chapter] = &[
    ("Starting and ending", &[environment::FUNCTIONS, environment::INFALLIBLE, session::FUNCTIONS], &[]),
    ("Errors", &[error::FUNCTIONS], &[]),
    ("Info objects", &[info::FUNCTIONS], &[]),
    ("Point to point", &[point::FUNCTIONS, partitioned::FUNCTIONS], &[point::COUNTED]),
    ("Buffers", &[buffered::FUNCTIONS], &[buffered::COUNTED]),
    (
        "Requests and statuses",
        &[request::FUNCTIONS, request::wait::FUNCTIONS, request::generalised::FUNCTIONS, status::FUNCTIONS],
        &[],
    ),
    (
        "Datatypes",
        &[datatype::FUNCTIONS, datatype::construct::FUNCTIONS],
        &[datatype::COUNTED, datatype::construct::COUNTED, datatype::external::COUNTED],
    ),
    (
        "Collectives",
        &[collective::FUNCTIONS, operation::FUNCTIONS],
        &[collective::COUNTED, operation::COUNTED],
    ),
    (
        "Groups and communicators",
        &[group::FUNCTIONS, communicator::FUNCTIONS, communicator::hardware::FUNCTIONS],
        &[],
    ),
    ("Attributes and names", &[attribute::FUNCTIONS], &[]),
    ("Topologies", &[topology::FUNCTIONS], &[neighbourhood::COUNTED]),
    ("Windows", &[window::FUNCTIONS, window::access::FUNCTIONS], &[window::COUNTED, window::access::COUNTED]),
    (
        "Files",
        &[file::FUNCTIONS, file::access::FUNCTIONS, file::representation::FUNCTIONS],
        &[file::COUNTED, file::access::COUNTED],
    ),
    ("Processes", &[process::FUNCTIONS, process::spawn::FUNCTIONS], &[]),
    ("Fortran's types", &[fortran::FUNCTIONS], &[]),
    ("The tool interface", &[tool::INFALLIBLE], &[]),
    ("Extensions", &[partition::FUNCTIONS, region::FUNCTIONS], &[]),
];

fn prototypes_in(
    plain: &'static [Table],
    counted: &'static [[Table; 2]],
) -> impl Iterator<Item = &'static Prototype> {
    plain.iter().chain(counted.iter().flatten()).copied().flatten()
}

fn prototypes() -> impl Iterator<Item = &'static Prototype> {
    CHAPTERS.iter().flat_map(|&(_, plain, counted)| prototypes_in(plain, counted))
}

/// A Markdown table of MPI's functions. A name with a star has a large-count form too.
pub fn coverage() -> String {
    let row = |&(title, plain, counted): &(&str, _, _)| {
        let all = BTreeSet::from_iter(prototypes_in(plain, counted).map(|prototype| prototype.name));
        let show = |name: &&str| {
            let star = if all.contains(&*format!("{name}_c")) { "\\*" } else { "" };
            format!("`{}`{star}", name.trim_start_matches("MPI_"))
        };
        let names = Vec::from_iter(all.iter().filter(|name| !name.ends_with("_c")).map(show));
        format!("| {title} | {} | {} |\n", all.len(), names.join(", "))
    };
    CHAPTERS
        .iter()
        .map(row)
        .fold("| Chapter | Functions | Names |\n| --- | --- | --- |\n".into(), |table, row| table + &row)
}

fn declare(Prototype { name, returns, parameters }: &Prototype, prefix: &str) -> String {
    let mut parameters: Vec<String> =
        parameters.iter().map(|(name, declare)| declare(name.trim_start_matches('_'))).collect();
    match *name {
        "MPI_Pcontrol" => parameters.push("...".into()),
        _ if parameters.is_empty() => parameters.push("void".into()),
        _ => {}
    }
    returns(&format!("{prefix}{name}({});", parameters.join(", ")))
}

/// The text of `mpi.h`.
pub fn header() -> String {
    let define = |name: &str, kind: &str, value: i64| match kind {
        "Int" if value < 0 => format!("#define {name} ({value})"),
        "Int" => format!("#define {name} {value}"),
        _ => format!("#define {name} ((MPI_{kind}){value:#x})"),
    };
    let version = env!("CARGO_PKG_VERSION");
    let mut lines = vec![
        format!("/* amlink {version}: the standard ABI of MPI 5.0. This file is generated. */"),
        "#ifndef AMLINK_MPI_H\n#define AMLINK_MPI_H\n#include <stddef.h>\n#include <stdint.h>".into(),
        "#ifdef __cplusplus\nextern \"C\" {\n#endif\n".into(),
        TYPES.into(),
    ];
    lines.extend(HANDLES.iter().map(|name| format!("typedef struct MPI_ABI_{name} *MPI_{name};")));
    lines.extend(
        CALLBACKS
            .iter()
            .map(|[name, returns, parameters]| format!("typedef {returns} {name}({parameters});")),
    );
    lines.extend([OLD_NAMES.into(), String::new()]);
    lines.extend(CONSTANTS.iter().map(|&(name, kind, value)| define(&format!("MPI_{name}"), kind, value)));
    lines.extend(CLASSES.iter().map(|&(class, name, _)| define(name, "Int", class as i64)));
    lines.extend(OPERATIONS.iter().map(|&(name, number, _)| define(name, "Op", number as i64)));
    lines.extend(DATATYPES.iter().map(|&(name, number, _)| define(name, "Datatype", number as i64)));
    lines.extend(SPELLED.iter().map(|[name, text]| format!("#define MPI_{name} {text}")));
    for prefix in ["", "P"] {
        lines.push(String::new());
        lines.extend(prototypes().map(|prototype| declare(prototype, prefix)));
    }
    lines.push("\n#ifdef __cplusplus\n}\n#endif\n#endif\n".into());
    lines.join("\n")
}
