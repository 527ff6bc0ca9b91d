//! C programs of our own, on the library as a program would load it.

mod docs;
mod harness;
mod header;
mod shmem;
#[path = "../../../am/tests/suite/valgrind.rs"]
mod valgrind;

use amlink_launch::Outcome;
use harness::{Program, compiler, folder, output, source};
use std::process::Command;

macro_rules! programs {
    ($($name:ident $ranks:literal $portable:literal,)*) => {
        const PROGRAMS: &[&str] = &["endings", $(stringify!($name)),*];
        $(
            #[test]
            fn $name() {
                Program::build(stringify!($name), $ranks).agrees($portable);
            }
        )*
    };
}
programs! {
    point 2 true,
    collectives 5 true,
    datatypes 2 true,
    communicators 5 true,
    errors 2 true,
    threads 2 true,
    generalised 1 true,
    files 3 true,
    windows 3 true,
    processes 2 true,
    counts 3 true,
    large_counts 3 true,
    queries 2 true,
    accessors 1 true,
    neighbours 4 true,
    persistent 3 true,
    sessions 3 true,
    hints 2 false,
    representations 2 false,
    services 2 false,
    tool 1 false,
    extensions 6 false,
    lifetimes 2 false,
}

#[test]
fn a_program_of_the_first_release_still_gives_the_same_answers() {
    Program::build_in(folder("frozen"), "../../../compatibility/frozen/windows", 3).agrees(true);
}

/// Each `PMPI_` function is the body of its `MPI_` twin.
#[test]
fn every_exported_function_is_used_by_some_program() {
    let folder = folder("coverage");
    output(compiler(&folder).arg("-c").args(PROGRAMS.iter().map(|name| source(name))));
    let nm = |arguments: &[String]| output(Command::new("nm").arg("-j").args(arguments).current_dir(&folder));
    let objects = PROGRAMS.iter().map(|name| format!("{name}.o"));
    let used = nm(&["--undefined-only".into()].into_iter().chain(objects).collect::<Vec<_>>());
    let exported = nm(&["--dynamic", "--defined-only", "libmpi_abi.so.1"].map(String::from));
    let untested: Vec<_> = exported
        .lines()
        .filter(|&name| name.starts_with("MPI") && !used.lines().any(|one| one == name))
        .collect();
    assert!(exported.lines().count() > 900 && untested.is_empty(), "no program calls {untested:?}");
}

#[test]
fn threads_share_a_file_whose_lock_goes_through_handlers() {
    let program = Program::build_in(folder("handlers"), "threads", 2);
    let (outcome, printed) = program.launch_under(&["AMLINK_DIRECT=0"], "auto", &[]);
    assert_eq!(outcome, Outcome::Succeeded, "{printed}");
}

#[test]
fn sessions_need_no_world_and_may_outlast_it_or_follow_it() {
    let program = Program::build_in(folder("only-sessions"), "sessions", 3);
    for how in ["alone", "longer", "after", "serialized"] {
        assert_eq!(program.launch("auto", &[how]), (Outcome::Succeeded, String::new()), "{how}");
    }
}

#[test]
fn a_job_outlives_the_failure_of_a_parent_or_child_that_it_has_disconnected_from() {
    let program = Program::build_in(folder("outlive"), "services", 2);
    for (who, culprit) in [("parent", "rank 1 called"), ("child", "rank 1 of spawned job 1 called")] {
        let (outcome, printed) = program.launch("auto", &[who]);
        let is_right =
            matches!(&outcome, Outcome::Failed { status: 5, message } if message.starts_with(culprit));
        assert!(
            is_right && printed.matches("survived\n").count() == 2 && printed.matches(culprit).count() == 1,
            "{outcome:?}: {printed}"
        );
    }
}

#[test]
fn valgrind_finds_no_error_in_a_program_that_uses_most_of_the_library() {
    let Some(prefix) = valgrind::prefix() else { return };
    let (outcome, printed) =
        Program::build_in(folder("valgrind"), "counts", 3).launch_under(&prefix, "auto", &[]);
    assert!(outcome == Outcome::Succeeded && printed.is_empty(), "{outcome:?}: {printed}");
}

#[test]
fn a_rank_that_fails_after_finalizing_leaves_the_others_to_finish() {
    let program = Program::build_in(folder("late"), "launched", 2);
    for (how, status) in
        [("late-return", Some(7)), ("late-crash", Some(137)), ("late-_exit", None), ("late-exec", None)]
    {
        let (outcome, printed) = program.launch("auto", &[how]);
        let is_right = match outcome {
            Outcome::Failed { status: got, .. } => Some(got) == status && printed.contains("amlink: rank 1"),
            ref other => *other == Outcome::Succeeded && status.is_none(),
        };
        assert!(is_right && printed.contains("results\n"), "{how}: {outcome:?}, {printed}");
    }
}

#[test]
fn no_line_is_lost_when_a_rank_crashes_or_aborts_with_0() {
    let program = Program::build_in(folder("lines"), "launched", 3);
    for (arguments, expected) in [(&["crash"][..], 137), (&["abort", "0"], 0)] {
        let (Outcome::Failed { status, .. }, printed) = program.launch("auto", arguments) else {
            panic!("{arguments:?}")
        };
        assert_eq!(
            (status, printed.matches("of 3, program 0, universe 3\n").count()),
            (expected, 3),
            "{printed}"
        );
    }
}

#[test]
fn a_job_that_ends_badly_says_who_and_why() {
    let program = Program::build("endings", 3);
    for (how, expected, pieces) in [
        ("abort", 42, &["rank 1 called MPI_Abort with code 42", "last words"][..]),
        ("fatal", 1, &["rank 1 failed in MPI_Send: there is no rank 7", "last words"]),
        ("exit", 1, &["rank 1"]),
        ("early", 1, &["failed in MPI_Barrier: it is called before MPI_Init"]),
        (
            "deadlock",
            1,
            &[
                "found a deadlock",
                "in MPI_Barrier, on rows",
                "(rank 0) in MPI_Wait, with tag 9 on rows",
                "rank 2 waits for an MPI message (rank 1) in MPI_Recv, with tag 0 on MPI_COMM_WORLD",
            ],
        ),
    ] {
        let (Outcome::Failed { status, message }, printed) = program.launch("auto", &[how]) else {
            panic!("{how}")
        };
        let all = format!("{message}\n{printed}");
        assert!(how == "early" || printed.matches(pieces[0]).count() == 1, "{how}: {printed}");
        assert!(
            status == expected && pieces.iter().all(|piece| all.contains(piece)),
            "{how}: {status}, {all}"
        );
    }
}
