//! What the launcher does with signals.

use crate::{AMLINK, output};
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

/// Keeps a shell busy until one of its traps ends it. The signal also reaches the `sleep`.
pub const IDLE: &str = "while :; do sleep 0.02; done 2>/dev/null";

/// Two ranks of a shell, under the launcher's own time limit.
struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    /// Returns once both ranks have run `setup`. The options of `env` fix how signals are handled at the start.
    fn start(env_options: &str, flags: &str, setup: &str) -> Self {
        let mut command = Command::new("env");
        command.arg("--default-signal").args(env_options.split_whitespace());
        command.args([AMLINK, "run", "-n", "2", "--timeout", "200"]).args(flags.split_whitespace());
        command.args(["sh", "-c", &format!("ulimit -c 0; {setup}; echo ready; {IDLE}")]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut running = Self { child, lines };
        running.both_say("ready");
        running
    }

    fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    fn both_say(&mut self, line: &str) {
        assert_eq!(Vec::from_iter(self.lines.by_ref().take(2).map(Result::unwrap)), [line; 2]);
    }

    /// The status, the rest of the output, and the errors.
    fn end(self) -> (ExitStatus, Vec<String>, String) {
        let (rest, ended) =
            (self.lines.map(Result::unwrap).collect(), self.child.wait_with_output().unwrap());
        (ended.status, rest, String::from_utf8(ended.stderr).unwrap())
    }
}

#[test]
fn each_signal_reaches_the_ranks_handlers_and_their_status_stands() {
    use Signal as S;
    for signal in [S::INT, S::TERM, S::HUP, S::QUIT, S::USR1, S::USR2, S::ALARM] {
        let mut job = Running::start("", "", &format!("trap 'echo saved; exit 0' {}", signal.as_raw()));
        job.send(signal);
        job.both_say("saved");
        assert_eq!(job.end(), (ExitStatus::from_raw(0), vec![], String::new()), "{signal:?}");
    }
}

#[test]
fn a_rank_that_dies_of_the_signal_leaves_the_others_their_time() {
    // Rank 0 saves only once rank 1 is dead, and some time after that.
    let dead = "until grep -qs \"(sh) Z $PPID \" /proc/[0-9]*/stat; do :; done; sleep 0.7";
    let job = Running::start(
        "",
        "--kill-after 100",
        &format!("[ $PMI_RANK = 1 ] || trap '{dead}; echo saved; exit 0' TERM"),
    );
    job.send(Signal::TERM);
    let (status, lines, said) = job.end();
    assert_eq!((status.signal(), lines, said), (Some(libc::SIGTERM), vec!["saved".into()], String::new()));
}

#[test]
fn ranks_that_stay_are_killed_after_the_stated_time() {
    let job = Running::start("", "--kill-after 0.2", "trap '' HUP");
    job.send(Signal::HUP);
    let (status, _, said) = job.end();
    assert!(
        status.signal() == Some(libc::SIGHUP) && said.contains("they have 200ms (--kill-after)"),
        "{status}: {said}"
    );
}

#[test]
fn a_second_signal_kills_them_at_once() {
    let mut job = Running::start("", "--kill-after 1000", "trap 'sleep 0.2; echo saving' INT");
    job.send(Signal::INT);
    job.both_say("saving");
    job.send(Signal::INT);
    assert_eq!(job.end().0.signal(), Some(libc::SIGINT));
}

#[test]
fn under_nohup_a_hang_up_ends_nothing() {
    let mut job = Running::start("--ignore-signal=HUP", "--kill-after 0", "trap 'echo alive; exit 0' USR1");
    job.send(Signal::HUP);
    job.send(Signal::USR1);
    job.both_say("alive");
    assert!(job.end().0.success());
}

#[test]
fn an_inherited_sigchld_that_is_ignored_or_blocked_does_no_harm() {
    for option in ["--ignore-signal=CHLD", "--block-signal=CHLD"] {
        let mut command = Command::new("timeout");
        assert_eq!(
            output(command.args(["200", "env", option, AMLINK, "run", "-n", "2", "echo", "good"])),
            "good\ngood\n"
        );
    }
}
