//! The header, against the library's symbols and against MPICH's header for the same ABI.

use crate::harness::{compiler, folder, mpich, output};
use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

fn prototypes(header: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = header.lines().filter(|line| line.ends_with(");") && !line.starts_with("typedef"));
    lines.map(|line| (line.split([' ', '(']).nth(1).unwrap(), line))
}

#[test]
fn it_declares_exactly_what_the_library_exports_in_c89() {
    let folder = folder("symbols");
    let header = std::fs::read_to_string(folder.join("mpi.h")).unwrap();
    let symbols = output(
        Command::new("nm").args(["--dynamic", "--defined-only", "-j"]).arg(folder.join("libmpi_abi.so.1")),
    );
    assert_eq!(
        symbols.lines().filter(|name| name.contains("MPI")).collect::<BTreeSet<_>>(),
        prototypes(&header).map(|(name, _)| name).collect()
    );
    output(compiler(&folder).args(["-std=c89", "-pedantic", "-fsyntax-only", "mpi.h"]));
}

#[test]
fn its_constants_layouts_and_prototypes_are_those_of_mpich() {
    let Some(prefix) = mpich() else { return eprintln!("SKIPPED: AMLINK_TEST_MPICH is not set") };
    let folder = folder("header");
    let header = std::fs::read_to_string(folder.join("mpi.h")).unwrap();
    let theirs = prefix.join("include/mpi_abi.h");
    let defined = header.lines().filter_map(|line| line.strip_prefix("#define ")?.split(' ').next());
    let constants = defined.filter(|name| name.starts_with("MPI_"));
    let sizes = ["Status", "Aint", "Offset", "Count", "Comm"].map(|name| format!("sizeof(MPI_{name})"));
    let offsets =
        ["SOURCE", "TAG", "ERROR", "internal"].map(|field| format!("offsetof(MPI_Status, MPI_{field})"));
    let values: Vec<String> = constants.map(String::from).chain(sizes).chain(offsets).collect();
    let prints: String =
        values.iter().map(|value| format!("printf(\"{value} %ld\\n\", (long)({value}));\n")).collect();
    // C refuses a second declaration that differs from the first.
    let again: String =
        prototypes(&header).filter(|(name, _)| !name.contains("MPIX_")).map(|(_, line)| line).collect();
    fs::write(
        folder.join("values.c"),
        format!("#include <stddef.h>\n#include <stdio.h>\n{again}\nint main(void) {{\n{prints}}}"),
    )
    .unwrap();
    let [ours, theirs] = [folder.join("mpi.h"), theirs].map(|header| {
        output(compiler(&folder).arg("-include").arg(header).args(["values.c", "-o", "values"]));
        output(&mut Command::new(folder.join("values")))
    });
    assert!(ours.lines().count() > 200);
    ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
}
