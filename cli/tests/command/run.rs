use crate::{AMLINK, amlink, fails, output};
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};

fn shell(ranks: usize, script: &str) -> Command {
    let mut command = amlink(&format!("run -n {ranks} -- sh -c"));
    command.arg(script);
    command
}

#[test]
fn lines_stay_whole_and_none_is_lost() {
    let script = r#"i=0; while [ $i -lt 500 ]; do printf "$PMI_RANK"; printf -- "-$i\n"; i=$((i+1)); done; printf "end""#;
    let text = output(&mut shell(4, script));
    let mut lines: Vec<&str> = text.lines().collect();
    let mut expected: Vec<String> =
        (0..4).flat_map(|rank| (0..500).map(move |i| format!("{rank}-{i}")).chain(["end".into()])).collect();
    lines.sort_unstable();
    expected.sort_unstable();
    assert_eq!(lines, expected);
}

#[test]
fn lines_stay_whole_even_if_no_pipe_can_hold_one() {
    let text =
        output(&mut shell(4, r#"for i in 1 2 3 4 5 6 7 8; do printf "%0500000d\n" "$PMI_RANK"; done"#));
    assert!(text.lines().map(str::len).eq([500_000; 32]));
}

#[test]
fn only_rank_0_gets_the_input() {
    let mut command = shell(3, r#"sed "s/^/$PMI_RANK /""#);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"hello\n").unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"0 hello\n");
}

#[test]
fn the_first_failure_gives_the_status_and_ends_the_others() {
    fails(&mut shell(3, "[ $PMI_RANK = 2 ] && exit 5; sleep 1000"), 5, "rank 2 exited with status 5");
}

#[test]
fn a_rank_that_dies_in_start_up_ends_the_job() {
    let script = format!("[ $PMI_RANK = 1 ] && exit 0; exec {AMLINK} bench pingpong");
    fails(&mut shell(2, &script), 1, "rank 1 exited while other ranks waited");
}

#[test]
fn a_closed_output_ends_the_job_quietly() {
    let mut child = shell(2, "yes").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let ended = child.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(141), vec![]));
}

#[test]
fn no_rank_or_child_of_one_outlives_a_launcher_that_gets_a_signal() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        // Every process inherits descriptor 9, so its pipe ends only when the last of them has.
        let script =
            format!("exec {AMLINK} run -n 3 -- sh -c 'sleep 100 & echo $PPID; wait; echo outlived >&9' 9>&1");
        let mut watched = Command::new("timeout")
            .args(["200", "sh", "-c", &script])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(watched.stdout.take().unwrap()).lines().map(Result::unwrap);
        let launcher = lines.by_ref().take(3).last().unwrap().parse().unwrap();
        kill_process(Pid::from_raw(launcher).unwrap(), signal).unwrap();
        assert_eq!(lines.collect::<Vec<_>>(), [""; 0]);
        assert!(!watched.wait().unwrap().success());
    }
}

#[test]
fn too_few_descriptors_is_an_error_that_names_the_limit() {
    let script = format!("ulimit -n 30; exec timeout 200 {AMLINK} run -n 20 true");
    fails(
        Command::new("sh").args(["-c", &script]),
        1,
        "about 96 descriptors: Too many open files (os error 24); the limit is 30",
    );
}

#[test]
fn the_soft_limit_on_descriptors_is_raised_for_the_launcher_alone() {
    let script = format!("ulimit -Sn 64; exec timeout 200 {AMLINK} run -n 100 sh -c 'ulimit -Sn'");
    assert_eq!(output(Command::new("sh").args(["-c", &script])), "64\n".repeat(100));
}

#[test]
fn one_thread_serves_every_rank() {
    assert_eq!(output(&mut shell(40, "grep Threads /proc/$PPID/status")), "Threads:\t1\n".repeat(40));
}

#[test]
fn too_few_processes_is_an_error_that_names_the_limit() {
    // Root is exempt from this limit. Another user may not reach the build folder, so the command is run from a descriptor.
    let as_user = if rustix::process::getuid().is_root() {
        "setpriv --reuid=61234 --regid=61234 --clear-groups"
    } else {
        ""
    };
    let script = format!(
        "exec timeout 200 {as_user} prlimit --nproc=3 /proc/self/fd/3 run -n 20 sleep 100 3<{AMLINK}"
    );
    fails(
        Command::new("sh").args(["-c", &script]).current_dir("/"),
        1,
        "3 processes and threads (ulimit -u)",
    );
}

#[test]
fn a_reader_that_takes_nothing_does_not_delay_the_time_limit() {
    let mut child = amlink("run -n 2 --timeout 0.3 yes").stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(110));
}

#[test]
fn a_prompt_arrives_before_its_answer() {
    let script = r#"[ $PMI_RANK = 1 ] || { printf 'Size? '; read -r size; echo "It is $size"; }"#;
    let mut child = shell(2, script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut prompt = [0; 6];
    child.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    child.stdin.take().unwrap().write_all(b"7\n").unwrap();
    assert_eq!([&prompt[..], &child.wait_with_output().unwrap().stdout].concat(), b"Size? It is 7\n");
}

#[test]
fn binary_output_of_one_rank_is_unchanged() {
    let copied = amlink(&format!("run -n 1 head -c 20000000 {AMLINK}")).output().unwrap().stdout;
    assert!(copied.iter().eq(std::fs::read(AMLINK).unwrap().iter().take(20_000_000)));
}

#[test]
fn a_failure_of_the_library_is_printed_once() {
    let mut command =
        amlink(&format!("run -n 3 {AMLINK} bench barrier --transport tcp --interface no-such-net0"));
    let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert_eq!(
        (said.matches("this host's addresses are").count(), said.matches("rank 0").count()),
        (1, 1),
        "{said}"
    );
}

#[test]
fn a_missing_pmix_library_is_an_error_that_says_what_to_install() {
    for library in ["/no/such/libpmix.so.2", "libc.so.6"] {
        let mut command = amlink("bench pingpong");
        fails(
            command.env("PMIX_NAMESPACE", "job").env("AMLINK_PMIX_LIBRARY", library),
            2,
            "Install the PMIx client library",
        );
    }
}

#[test]
fn an_unsupported_launcher_is_refused_with_those_that_work() {
    fails(amlink("bench pingpong").env("OMPI_COMM_WORLD_SIZE", "4"), 2, "`amlink run`");
}

#[test]
fn np_stands_for_n_unless_it_is_the_programs() {
    assert_eq!(output(&mut amlink("run -np 2 echo -np")), "-np\n-np\n");
    assert_eq!(output(amlink("run echo -np 3").env("AMLINK_RANKS", "1")), "-np 3\n");
}
