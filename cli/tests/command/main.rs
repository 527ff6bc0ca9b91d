//! The `amlink` command, run as users run it.

mod bench;
mod compare;
mod explain;
mod model;
mod mpiexec;
mod run;
#[path = "../../../am/tests/suite/seccomp.rs"]
mod seccomp;
mod signals;
mod terminal;

use std::process::{Command, Output};

const AMLINK: &str = env!("CARGO_BIN_EXE_amlink");

/// The command with these words, under a watchdog.
fn amlink(words: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "240", AMLINK]).args(words.split_whitespace());
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
fn output(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// Whether a value has every key that a stored one had.
fn has_keys(now: &serde_json::Value, then: &serde_json::Value) -> bool {
    let has = |(key, then): (&String, _)| now.get(key).is_some_and(|now| has_keys(now, then));
    then.as_object().is_none_or(|keys| keys.iter().all(has))
        && then.get(0).is_none_or(|first| has_keys(&now[0], first))
}

#[track_caller]
fn fails(command: &mut Command, status: i32, piece: &str) {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && errors.contains(piece), "{}: {errors}", output.status);
}

#[test]
fn info_shows_each_setting_with_flags_before_variables() {
    let mut command = amlink("info -n 3 --ring-bytes 4k --no-direct");
    let text = output(command.env("AMLINK_RING_BYTES", "1MiB").env("AMLINK_OFFLOAD", " OFF\r"));
    let value =
        |name| text.lines().find(|line| line.starts_with(name)).unwrap().split_whitespace().nth(2).unwrap();
    assert_eq!(
        ["AMLINK_RANKS", "AMLINK_RING_BYTES", "AMLINK_OFFLOAD ", "AMLINK_DIRECT"].map(value),
        ["3", "4KiB", "off", "0"]
    );
}

#[test]
fn info_says_what_tcp_runs_on_where_io_uring_is_denied() {
    seccomp::deny(&[libc::SYS_io_uring_setup]);
    assert!(output(&mut amlink("info")).contains("tcp works, with plain sockets because io_uring is denied"));
    assert!(
        output(&mut amlink("bench burst --transport tcp --count 10 --json"))
            .contains(r#""tcp_backend":"sockets""#)
    );
}

#[test]
fn a_job_runs_unpinned_where_pinning_and_reading_other_processes_are_denied() {
    seccomp::deny(&[libc::SYS_sched_setaffinity, libc::SYS_sched_setattr, libc::SYS_process_vm_readv]);
    assert!(output(&mut amlink("info")).contains("Pinning is denied here"));
    let line = output(&mut amlink("bench stream --count 1 --json"));
    assert!(line.contains(r#""verified":true"#) && !line.contains(r#""pinned":true"#), "{line}");
}

#[test]
fn bad_usage_exits_with_2_and_names_the_cause() {
    for (words, piece) in [
        ("info --offload maybe", "auto, on or off"),
        ("info --ring-bytes 1000", "a power of two"),
        ("info --interface 10.0.0.0/33", "a subnet such as"),
        ("bench fanin --transport tcp --interface no-such-net0", "this host's addresses are"),
        ("info --link-timeout 1", "from 5 to"),
        ("bench fanin -host a", "'--host'"),
        ("run -n 0 true", "from 1 to 1048576"),
        ("run -n 2 -- /no/such/program", "/no/such/program"),
        ("bench fanin -n 1", "at least 2 ranks"),
        ("compare --out /dev/null -- oshrun -n 2 true", "leave out oshrun"),
        ("compare --out /dev/null fanin", "run `amlink bench fanin"),
        ("simulate fanin", "run `amlink bench fanin"),
        ("bench fanin --bytes 4", "from 8"),
        ("bench fanin --offload-cores 1023", "core 1023"),
        ("bench stream --slice-us 5", "takes no --slice-us"),
        ("compare --out /no/such/folder/page.html", "/no/such/folder"),
    ] {
        fails(&mut amlink(words), 2, piece);
    }
    fails(amlink("bench fanin").env("AMLINK_DIRECT", "perhaps"), 2, "AMLINK_DIRECT");
}

#[test]
fn a_misspelt_variable_or_an_idle_flag_gets_one_warning() {
    let inner = format!("run -n 2 {AMLINK} bench barrier --count 1");
    for words in ["info", "run -n 2 true", &inner] {
        let said =
            String::from_utf8(amlink(words).env("AMLINK_OFLOAD", "on").output().unwrap().stderr).unwrap();
        assert_eq!(
            said.matches(
                "AMLINK_OFLOAD is set, but amlink has no such variable; the nearest is AMLINK_OFFLOAD"
            )
            .count(),
            1
        );
    }
    fails(&mut amlink("run -n 1 -genv AMLINK_RANK 2 true"), 0, "the nearest is AMLINK_RANKS");
    fails(
        &mut amlink("run --offload off --offload-cores 0 true"),
        0,
        "--offload-cores has no effect with offload off",
    );
    fails(&mut amlink("run --network tcp true"), 0, "to use it here, give --transport tcp");
}
