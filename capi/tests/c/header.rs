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

#[test]
fn it_has_every_name_that_the_standard_abi_has() {
    let Some(prefix) = mpich() else { return eprintln!("SKIPPED: AMLINK_TEST_MPICH is not set") };
    let names = |header: std::path::PathBuf| -> BTreeSet<String> {
        let text = fs::read_to_string(header).unwrap();
        let code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('*'))
            .flat_map(|line| line.split("/*").next());
        let words = code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
        words.filter(|word| word.starts_with("MPI_") || word.starts_with("PMPI_")).map(String::from).collect()
    };
    // The header's guard, and the macros that it defines its integers by.
    let own = ["MPI_H_ABI", "MPI_ABI_Aint", "MPI_ABI_Count", "MPI_ABI_Offset"];
    let (ours, theirs) = (names(folder("names").join("mpi.h")), names(prefix.join("include/mpi_abi.h")));
    let missing = Vec::from_iter(theirs.difference(&ours).filter(|name| !own.contains(&name.as_str())));
    assert!(theirs.len() > 1600 && missing.is_empty(), "{missing:?}");
}

#[test]
fn the_docs_list_exactly_its_functions() {
    let (table, path) = (mpi_abi::coverage(), folder("table").join("table.md"));
    fs::write(&path, &table).unwrap();
    assert!(
        include_str!("../../../docs/mpi.md").contains(&table),
        "docs/mpi.md must have the table in {}",
        path.display()
    );
}
