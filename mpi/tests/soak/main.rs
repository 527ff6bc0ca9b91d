//! Seeded random programs, each checked against a sequential answer. `scripts/soak` says how to run it.
//!
//! A seed fixes the program, its settings and its fault. It cannot fix the timing, so a failure may need many tries.

mod collectives;
mod memory;
mod messages;
mod point;
mod program;

use amlink_launch::{Launcher, Outcome, Sink};
use clap::Parser;
use program::{Fault, Program};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

const WATCHDOG: Duration = Duration::from_secs(120);

#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Go on with further seeds for this long
    #[arg(long, default_value_t = 5)]
    seconds: u64,
    /// Run the first seed over and over
    #[arg(long)]
    repeat: bool,
    #[arg(long, hide = true)]
    as_rank: bool,
}

/// Waits for the victim to say who it is, and then strikes. True if it was still there.
fn strike(program: &Program, output: impl BufRead) -> bool {
    let mut lines = output.lines().map_while(Result::ok);
    let found = lines.find_map(|line| line.strip_prefix("victim ")?.parse().ok().and_then(Pid::from_raw));
    let mut struck = false;
    // The descriptor names one process for good, and only one of our own children is struck.
    if let Some(victim) = found.and_then(|id| pidfd_open(id, PidfdFlags::empty()).ok()) {
        let is_running = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        for &(pause, signal) in &program.strikes {
            std::thread::sleep(pause);
            if matches!(waitid(WaitId::PidFd(victim.as_fd()), is_running), Ok(None)) {
                struck |= pidfd_send_signal(&victim, signal).is_ok();
            }
        }
    }
    lines.for_each(drop);
    struck
}

/// What happened, for the tally; or what went wrong.
fn launch(program: &Program) -> Result<&'static str, String> {
    let command = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--as-rank", "--seed", &program.seed.to_string()]);
        command
    };
    let ((output, sink), mut errors) = (std::io::pipe().unwrap(), Vec::new());
    let (outcome, struck) = std::thread::scope(|scope| {
        let striker = scope.spawn(|| strike(program, BufReader::new(output)));
        let outcome = Launcher::new(program.ranks, command)
            .within(2 * WATCHDOG)
            .run(Sink::Descriptor(sink.as_fd()), Sink::Memory(&mut errors));
        drop(sink);
        (outcome.unwrap(), striker.join().unwrap())
    });
    match (outcome, program.fault) {
        (Outcome::Succeeded, Some(Fault::Stop)) if struck => Ok("a rank was stopped"),
        (Outcome::Succeeded, _) => Ok("processes"),
        (Outcome::Failed { status: 137, message }, Some(Fault::Kill))
            if message.starts_with(&format!("rank {} was killed", program.victim)) =>
        {
            Ok("a rank was killed")
        }
        (outcome, _) => Err(format!("{outcome:?}\n{}", String::from_utf8_lossy(&errors))),
    }
}

fn main() -> ExitCode {
    if std::env::args().len() > 1 && !std::env::args().any(|word| word == "--seed") {
        println!("SKIPPED: the soak, since these filters and flags are meant for other tests");
        return ExitCode::SUCCESS;
    }
    let args = Args::parse();
    if args.as_rank {
        return Program::new(args.seed).run_as_rank();
    }
    let (start, mut tally) = (Instant::now(), BTreeMap::new());
    for step in 0.. {
        let program = Program::new(if args.repeat { args.seed } else { args.seed.wrapping_add(step) });
        let outcome = if program.is_launched { launch(&program) } else { program.run_as_threads() };
        let kind = outcome.inspect_err(|why| println!("seed {} FAILED: {why}\n{program:?}", program.seed));
        *tally.entry(kind.unwrap_or("FAILED")).or_insert(0) += 1;
        if start.elapsed().as_secs() >= args.seconds {
            break;
        }
    }
    println!("{} programs from seed {}: {tally:?}", tally.values().sum::<u64>(), args.seed);
    ExitCode::from(u8::from(tally.contains_key("FAILED")))
}
