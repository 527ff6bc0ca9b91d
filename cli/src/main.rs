//! The `amlink` command.

#![forbid(unsafe_code)]

mod bench;
mod calibrate;
mod compare;
mod csv;
mod explain;
mod failure;
mod forecast;
mod info;
mod page;
mod profile;
mod report;
mod run;
mod runner;
mod settings;
mod simulate;
mod table;
mod validate;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  amlink compare -n 2 -- ./my-program         Whether offload helps a program, and why
  amlink compare                              The same for the built-in workloads
  amlink bench fanin -n 2,8 --offload off,on  One workload, swept
  amlink run -n 8 -- ./my-program --its-flag  Eight processes on this host
  amlink info -n 8                            Where their threads would run
  amlink explain scatter -n 6 --bytes 1MiB    Which algorithm, and each rank's steps
  amlink calibrate --out machine.toml         The model's parameters for this machine
  amlink simulate allreduce -n 4096 --model offload --machine machine.toml
  amlink run --profile out -- ./my-program    Then `amlink report out` says where it waits";

fn examples(lines: &[&str]) -> String {
    format!("Examples:\n  amlink {}", lines.join("\n  amlink "))
}

/// Runs and measures jobs of active messages, with and without a co-processor thread.
#[derive(Parser)]
#[command(name = "amlink", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure your program, or the built-in workloads, with and without offload, and write a page with charts
    #[command(after_help = examples(&[
        "compare -n 2,4,8 -- ./my-program --its-flag",
        "compare --launcher \"srun --mpi=pmi2 -n 64\" --csv results.csv -- ./my-program",
        "compare -n 8 --transport tcp --out tcp.html",
    ]))]
    Compare(compare::Args),
    /// Measure one workload
    #[command(after_help = examples(&["bench fanin -n 2,8,32 --offload off,on --out fanin.html", "bench busy --slice-us 100,1000 --repeat 5 --json"]))]
    Bench(bench::Args),
    /// Start a program's ranks as processes on this host
    // It has a parser of its own, and is here only to be listed.
    Run(run::Args),
    /// Show the cores, the placement, the settings and the limits
    #[command(after_help = examples(&["info -n 8 --offload on"]))]
    Info(settings::OneJob),
    /// Show which algorithm a collective uses, why, its steps and its cost
    #[command(after_help = examples(&["explain scatter -n 6 --bytes 1MiB", "explain allreduce -n 1000000 --bytes 8 --rank 77"]))]
    Explain(explain::Args),
    /// Measure the model's parameters, and write them to a machine file
    #[command(after_help = examples(&["calibrate --out machine.toml"]))]
    Calibrate(calibrate::Args),
    /// Predict a profiled program in each mode, or simulate a GOAL file or a collective
    #[command(after_help = examples(&["simulate out", "simulate schedule.goal", "simulate allreduce -n 4096 --model offload --machine machine.toml"]))]
    Simulate(simulate::Args),
    /// Calibrate, and then compare the model's predictions with measurements
    #[command(after_help = examples(&["validate --out validation.html"]))]
    Validate(validate::Args),
    /// Turn a profile into a table, a page, a trace for Perfetto and a GOAL schedule; or compare two
    #[command(after_help = examples(&["run --profile out -- ./my-program", "report out", "report before after"]))]
    Report(profile::Args),
    /// One rank of a benchmark that this command started
    #[command(hide = true)]
    Rank { case: String },
}

/// Parses a command line, in which MPI's users write `-np` for `-n`. The parser would read a word such as `-host` as `-h` and
/// more, and then succeed at showing the help.
fn parse(mut words: Vec<OsString>) -> Cli {
    Cli::try_parse_from(&words).unwrap_or_else(|_| {
        let flags = words.iter().position(|word| word == "--").unwrap_or(words.len());
        let first_count = words[..flags].iter_mut().find(|word| *word == "-np" || *word == "-n");
        first_count.into_iter().for_each(|word| *word = "-n".into());
        Cli::try_parse_from(&words).unwrap_or_else(|_| {
            let is_cluster = |word: &&mut OsString| {
                word.len() > 2 && matches!(word.as_encoded_bytes(), [b'-', b'h' | b'V', ..])
            };
            words[..flags]
                .iter_mut()
                .filter(is_cluster)
                .for_each(|word| *word = format!("-{}", word.display()).into());
            Cli::parse_from(&words)
        })
    })
}

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    // Other MPI libraries' launchers are often installed with a suffix, as in `mpiexec.hydra`.
    let name = words.first().and_then(|path| Path::new(path).file_stem()?.to_str());
    let outcome = match run::Dialect::of(name.unwrap_or_default(), words.get(1)) {
        Some((dialect, skipped)) => run::main(dialect, &words[skipped..]),
        None => dispatch(parse(words).command),
    };
    outcome.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}

fn dispatch(command: Command) -> failure::Result {
    // Under a launcher, rank 0 warns for all.
    if !amlink_launch::has_launcher() {
        settings::warn_of_variables(std::iter::empty());
    }
    match command {
        Command::Compare(args) => compare::main(args),
        Command::Bench(args) => bench::main(args),
        Command::Run(_) => unreachable!("`main` has taken it"),
        Command::Info(args) => info::main(args),
        Command::Explain(args) => explain::main(args),
        Command::Calibrate(args) => calibrate::main(args),
        Command::Simulate(args) => simulate::main(args),
        Command::Validate(args) => validate::main(args),
        Command::Report(args) => profile::main(args),
        Command::Rank { case } => runner::be_rank(&case),
    }
}
