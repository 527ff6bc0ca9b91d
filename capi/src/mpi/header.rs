//! `mpi.h`, from the same tables that the library is made of.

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
typedef struct MPIX_ABI_Partition *MPIX_Partition;
#define MPIX_PARTITION_NULL ((MPIX_Partition)0)
#define MPIX_ALL_GROUPS (-1)";

const OLD_NAMES: &str = "\
typedef MPI_Comm_copy_attr_function MPI_Copy_function;
typedef MPI_Comm_delete_attr_function MPI_Delete_function;
typedef MPI_Comm_errhandler_function MPI_Handler_function;
typedef MPI_Comm_errhandler_function MPI_Comm_errhandler_fn;";

fn prototypes() -> impl Iterator<Item = &'static Prototype> {
    let plain = [
        environment::FUNCTIONS,
        environment::INFALLIBLE,
        error::FUNCTIONS,
        info::FUNCTIONS,
        point::FUNCTIONS,
        status::FUNCTIONS,
        request::FUNCTIONS,
        request::generalised::FUNCTIONS,
        request::wait::FUNCTIONS,
        datatype::FUNCTIONS,
        datatype::construct::FUNCTIONS,
        collective::FUNCTIONS,
        operation::FUNCTIONS,
        group::FUNCTIONS,
        communicator::FUNCTIONS,
        process::FUNCTIONS,
        attribute::FUNCTIONS,
        topology::FUNCTIONS,
        partition::FUNCTIONS,
        region::FUNCTIONS,
        file::FUNCTIONS,
        file::access::FUNCTIONS,
        window::FUNCTIONS,
        window::access::FUNCTIONS,
    ];
    let counted = [
        point::COUNTED,
        datatype::COUNTED,
        datatype::construct::COUNTED,
        collective::COUNTED,
        neighbourhood::COUNTED,
        operation::COUNTED,
        file::COUNTED,
        file::access::COUNTED,
        window::COUNTED,
        window::access::COUNTED,
    ];
    plain.into_iter().chain(counted.into_iter().flatten()).flatten()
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
        format!(
            "/* amlink {version}: the part of the standard MPI ABI that it has. This file is generated. */"
        ),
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
