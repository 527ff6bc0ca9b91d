//! What goes to standard error because no call can return it.

use crate::suite::itself;
use crate::{CASE, case, seccomp};
use amlink_am::{Error, Job, Rank, Result};
use rustix::process::{Resource, Rlimit, setrlimit};
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::Duration;

#[test]
fn a_failure_is_reported_while_another_thread_is_blocked_outside_the_library() {
    if let Some(case) = case() {
        let job = if case == "late" { Job::new().timeout(Duration::from_secs(2)) } else { Job::new() };
        let inside = std::sync::Barrier::new(2);
        let ran = job.ranks(2).run(|rank| match rank.id() {
            0 => {
                inside.wait();
                std::io::stdin().read_to_end(&mut Vec::new()).map(drop).map_err(Error::other)
            }
            _ => {
                inside.wait();
                if case == "late" { Ok(()) } else { Err(Error::other("the input is missing")) }
            }
        });
        std::process::exit(ran.is_err().into());
    }
    for (case, cause) in
        [("fails", "rank 1 failed: the input is missing"), ("late", "time limit of 2s: rank 0 is running")]
    {
        let mut child = itself()
            .env(CASE, case)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.contains(cause) && line.contains("waits for rank 0 to call the library"), "{line}");
        assert_eq!(child.wait().unwrap().code(), Some(1));
    }
}

#[test]
fn a_profile_that_cannot_be_written_costs_a_warning_with_the_cause() {
    if let Some(case) = case() {
        let folder = std::env::var("AMLINK_PROFILE").unwrap();
        if case == "full at the start" {
            seccomp::fail(
                libc::SYS_openat,
                &[(2, seccomp::Test::MaskedEq(libc::O_CREAT as u64), libc::O_CREAT as u64)],
                libc::ENOSPC,
            );
        }
        let spoil = |rank: &Rank| -> Result<usize> {
            match &*case {
                "deleted" => std::fs::rename(&folder, format!("{folder}-gone")).unwrap(),
                "too large" => {
                    setrlimit(Resource::Fsize, Rlimit { current: Some(1), maximum: Some(1) }).unwrap()
                }
                _ => {}
            }
            Ok(rank.ranks() + 41)
        };
        std::process::exit(
            Job::new().ranks(1).timings(format!("{folder}-timings")).run(spoil).unwrap()[0] as i32,
        );
    }
    for (case, cause) in
        [("deleted", "No such file"), ("too large", "File too large"), ("full at the start", "No space left")]
    {
        let folder = tempfile::tempdir().unwrap();
        let output =
            itself().env(CASE, case).env("AMLINK_PROFILE", folder.path().join("profile")).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let is_warning = |line: &str| {
            line.starts_with("amlink: warning: rank 0 cannot write a profile") && line.contains(cause)
        };
        assert!(output.status.code() == Some(42) && said.lines().any(is_warning), "{case}: {said}");
    }
}

#[test]
fn an_error_or_a_panic_is_printed_once_under_the_launcher() {
    if let Some(case) = case() {
        let ran = Job::new().run(|rank| match rank.id() {
            1 if case == "panic" => panic!("the input is missing"),
            1 => Err(Error::other("the input is missing")),
            _ => rank.barrier(),
        });
        // As `main` does.
        std::process::Termination::report(ran.map(drop));
        std::process::exit(1);
    }
    for case in ["error", "panic"] {
        let command = || {
            let mut command = itself();
            command.env(CASE, case).env("RUST_BACKTRACE", "0");
            command
        };
        let (_, [_, said]) =
            amlink_launch::Launcher::new(3, command).within(Duration::from_secs(240)).capture().unwrap();
        assert_eq!(
            (said.matches("the input is missing").count(), said.matches("rank 1").count()),
            (1, 1),
            "{said}"
        );
    }
}

#[test]
fn a_rank_that_fails_between_jobs_is_reported_to_those_that_wait_for_the_next() {
    if case().is_some() {
        let id = Job::new().run(|rank| Ok::<_, Error>(rank.id())).unwrap()[0];
        std::process::exit(if id == 1 { 7 } else { Job::new().run(Rank::barrier).is_ok().into() });
    }
    let command = || {
        let mut command = itself();
        command.env(CASE, "any");
        command
    };
    let (outcome, _) =
        amlink_launch::Launcher::new(2, command).within(Duration::from_secs(240)).capture().unwrap();
    assert_eq!(
        outcome,
        amlink_launch::Outcome::Failed { status: 7, message: "rank 1 exited with status 7".into() }
    );
}
