//! The launcher under a shell with job control, on a pseudo-terminal.

use crate::AMLINK;
use crate::signals::IDLE;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

struct Terminal {
    master: File,
    shell: Child,
    shown: String,
}

impl Terminal {
    /// Runs a script in which `launch` starts two ranks of a shell that runs `body`.
    fn start(script: &str, body: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let end = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let script = script.replace("launch", &format!("{AMLINK} run -n 2 --timeout 200 sh -c \"$0\""));
        let mut command = Command::new("timeout");
        command.args([
            "--signal=KILL",
            "240",
            "env",
            "--default-signal",
            "setsid",
            "--ctty",
            "bash",
            "-mc",
            &script,
            body,
        ]);
        let shell = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        Self { master: master.into(), shell, shown: String::new() }
    }

    /// Reads up to and including `text`, and returns what came before it.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        while !self.shown.ends_with(text) {
            let mut byte = [0];
            assert!(self.master.read_exact(&mut byte).is_ok(), "{text:?} did not follow {:?}", self.shown);
            self.shown.push(byte[0].into());
        }
        std::mem::take(&mut self.shown).strip_suffix(text).unwrap().into()
    }

    fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    fn ends_well(mut self) {
        self.expect("status 0");
        assert!(self.shell.wait().unwrap().success());
    }
}

#[test]
fn ctrl_c_lets_the_ranks_save_their_state() {
    let mut terminal = Terminal::start(
        "launch; echo status $?",
        &format!("trap 'echo saved; exit 0' INT; echo ready; {IDLE}"),
    );
    terminal.expect("ready\r\nready");
    terminal.press("\x03");
    terminal.expect("saved\r\nsaved");
    terminal.ends_well();
}

#[test]
fn ctrl_z_stops_the_ranks_and_fg_resumes_them() {
    let body = "trap 'echo resumed; exit 0' CONT; sleep 200 & echo $$; wait";
    let mut terminal =
        Terminal::start("launch; echo suspended; read -r; fg >/dev/null; echo status $?", body);
    let ranks = [(); 2].map(|()| terminal.expect("\r\n"));
    let is_stopped =
        |pid| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("State:\tT");
    terminal.press("\x1a");
    terminal.expect("suspended");
    // The job's time limit cannot end this wait, since the launcher is stopped.
    let start = std::time::Instant::now();
    while !ranks.iter().all(is_stopped) {
        assert!(start.elapsed().as_secs() < 200, "the ranks go on");
        std::thread::yield_now();
    }
    terminal.press("\n");
    terminal.expect("resumed\r\nresumed");
    terminal.ends_well();
}

#[test]
fn a_prompt_is_shown_and_rank_0_reads_the_answer() {
    let mut terminal = Terminal::start(
        "launch; echo status $?",
        "[ $PMI_RANK = 1 ] || { printf 'Size? '; read -r n; echo $((n * 6)); }",
    );
    terminal.expect("Size? ");
    terminal.press("7\n");
    terminal.expect("42\r\n");
    terminal.ends_well();
}
