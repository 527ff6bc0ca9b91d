//! OpenSHMEM and `amlink.h`. `AMLINK_TEST_OPENMPI` names a prefix with Open MPI, on which the portable program then runs too.

use crate::harness::{Program, compiler, folder, output, source};
use amlink_launch::Outcome;
use std::path::PathBuf;
use std::process::Command;

#[test]
fn what_version_1_4_has_gives_the_answers_of_open_mpi() {
    let program = Program::build("shmem_portable", 4);
    let first = std::env::var_os("AMLINK_TEST_OPENMPI").map(PathBuf::from).map(|prefix| {
        let tool = |name| {
            let mut command = Command::new("timeout");
            command.arg("240").arg(prefix.join("bin").join(name)).current_dir(&program.folder);
            command.env("OSHMEM_CC", "cc").env("UCX_TLS", "self,sm");
            command
        };
        output(tool("oshcc").args([&source("shmem_portable"), "-o", "theirs"]));
        let mut run = tool("oshrun");
        run.args([
            "--allow-run-as-root",
            "--oversubscribe",
            "--mca",
            "btl",
            "self,sm",
            "-n",
            "4",
            "./theirs",
        ]);
        output(&mut run);
        ("Open MPI", program.answers())
    });
    program.agrees_with(first);
}

#[test]
fn teams_contexts_signals_and_sets_of_variables_work_from_c_and_from_cxx() {
    let program = Program::build("shmem_teams", 5);
    program.agrees(false);
    let mut cxx = Command::new("c++");
    cxx.current_dir(&program.folder).args([
        "-Wall",
        "-Wextra",
        "-Werror",
        "-I.",
        "-x",
        "c++",
        &source("shmem_teams"),
    ]);
    output(cxx.args(["-x", "none", "-o", "program", "libmpi_abi.so.1"]));
    let (outcome, printed) = program.launch_under(&["AMLINK_DIRECT=0"], "auto", &[]);
    assert_eq!(outcome, Outcome::Succeeded, "{printed}");
}

#[test]
fn the_heap_grows_a_child_has_its_own_variables_and_threads_share_a_pe() {
    Program::build("shmem_memory", 2).agrees(false);
}

#[test]
fn a_put_or_get_within_one_pe_may_overlap_its_source() {
    let program = Program::build("shmem_overlap", 2);
    for direct in ["AMLINK_DIRECT=1", "AMLINK_DIRECT=0"] {
        let (outcome, printed) = program.launch_under(&[direct], "auto", &[]);
        assert_eq!(outcome, Outcome::Succeeded, "{direct}: {printed}");
    }
}

#[test]
fn a_read_survives_the_move_of_the_variables_and_odd_addresses_do_no_harm() {
    let (outcome, printed) = Program::build("addresses", 2).launch("auto", &[]);
    assert_eq!(outcome, Outcome::Succeeded, "{printed}");
}

#[test]
fn active_messages_mix_with_mpi_and_openshmem() {
    Program::build("messages", 3).agrees(false);
}

#[test]
fn a_mistake_ends_the_job_with_the_call_and_the_value() {
    let program = Program::build("shmem_endings", 2);
    assert_eq!(program.launch("auto", &["implicit"]).0, Outcome::Succeeded);
    for (how, expected, piece) in [
        ("early", 1, "failed in shmem_quiet: it is called before shmem_init"),
        ("address", 1, "rank 1 failed in shmem_long_put: the address 0x1230 is not symmetric"),
        ("beyond", 1, "failed in shmem_getmem: the 1073741824 bytes at"),
        ("pe", 1, "failed in shmem_long_atomic_add: there is no PE 7: the team has 2"),
        ("unaligned", 1, "is not a multiple of 8"),
        ("free", 1, "is not a block of the symmetric heap"),
        ("sizes", 1, "a symmetric block of 72 bytes"),
        ("exit", 42, "rank 1 called shmem_global_exit with status 42"),
        ("handler", 1, "failed in shmem_long_atomic_inc: a handler must not call it"),
        ("unset", 1, "failed in amlink_send: its handler has not been set by amlink_register"),
        ("unset call", 1, "failed in amlink_call: its handler has not been set by amlink_register"),
        ("again", 1, "failed in amlink_init: the job has been finalised, and cannot be started again"),
        ("rank", 1, "failed in amlink_send: there is no rank -2"),
        (
            "locked",
            1,
            "failed in amlink_quiesce: it may have to wait, which is not allowed in a handler or under",
        ),
        ("deadlock", 1, "wait for a symmetric variable in shmem_long_wait_until"),
    ] {
        for &offload in if how == "handler" { &["on", "off"][..] } else { &["auto"] } {
            let (Outcome::Failed { status, message }, printed) = program.launch(offload, &[how]) else {
                panic!("{how}")
            };
            let all = format!("{message}\n{printed}");
            assert!(status == expected && all.contains(piece), "{how}: {status}, {all}");
        }
    }
}

#[test]
fn the_headers_suit_old_c_and_declare_exactly_what_is_exported() {
    let folder = folder("declared");
    std::fs::write(
        folder.join("all.c"),
        "#include <mpp/shmem.h>\n#include <pshmem.h>\n#include <shmemx.h>\n#include <amlink.h>\n",
    )
    .unwrap();
    output(compiler(&folder).args(["-std=gnu89", "-c", "all.c", "-aux-info", "declared"]));
    let declared = std::fs::read_to_string(folder.join("declared")).unwrap();
    let ours = declared.lines().filter(|line| line.starts_with("/* ./") && line.contains("*/ extern "));
    let mut declared =
        Vec::from_iter(ours.filter_map(|line| line.split(" (").next()?.rsplit([' ', '*']).next()));
    let exported = output(
        Command::new("nm")
            .args(["-j", "--dynamic", "--defined-only", "libmpi_abi.so.1"])
            .current_dir(&folder),
    );
    let mut exported = Vec::from_iter(exported.lines().filter(|name| !name.contains("MPI")));
    declared.sort_unstable();
    exported.sort_unstable();
    assert!(
        declared.len() > 3000 && declared == exported,
        "{} are declared and {} exported",
        declared.len(),
        exported.len()
    );
}
