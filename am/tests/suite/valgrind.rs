//! Running a test's ranks under valgrind.

/// The words to put before a program, so that it fails if memcheck finds an error. There are none if valgrind is missing.
pub fn prefix() -> Option<[&'static str; 4]> {
    let is_there = std::process::Command::new("valgrind").arg("--version").output().is_ok();
    if !is_there {
        eprintln!("SKIPPED: valgrind is not installed");
    }
    is_there.then_some(["valgrind", "--quiet", "--error-exitcode=99", "--fair-sched=yes"])
}
