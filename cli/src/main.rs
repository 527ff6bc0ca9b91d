//! The `amlink` command.

#![forbid(unsafe_code)]

mod bench;
mod calibrate;
mod compare;
mod explain;
mod failure;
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

use clap::{Parser, Subcommand};
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  amlink compare                              With and without offload, as a table and a page
  amlink bench fanin -n 2,8 --offload off,on  One workload, swept
  amlink run -n 8 -- ./my-program --its-flag  Eight processes on this host
  amlink info -n 8                            Where their threads would run
  amlink explain scatter -n 6 --bytes 1MiB    Which algorithm, and each rank's steps
  amlink calibrate --out machine.toml         The model's parameters for this machine
  amlink simulate allreduce -n 4096 --model offload --machine machine.toml
  amlink run --profile out -- ./my-program    Then `amlink report out` says where it waits";

/// Runs and measures jobs of active messages, with and without a co-processor thread.
#[derive(Parser)]
#[command(name = "amlink", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure the workloads with and without offload, and write a page with charts
    Compare(compare::Args),
    /// Measure one workload
    Bench(bench::Args),
    /// Start a program's ranks as processes on this host
    Run(run::Args),
    /// Show the cores, the placement, the settings and the limits
    Info(settings::OneJob),
    /// Show which algorithm a collective uses, why, its steps and its cost
    Explain(explain::Args),
    /// Measure the model's parameters, and write them to a machine file
    Calibrate(calibrate::Args),
    /// Simulate a GOAL file or a collective
    Simulate(simulate::Args),
    /// Calibrate, and then compare the model's predictions with measurements
    Validate(validate::Args),
    /// Turn a profile into a table, a page, a trace for Perfetto and a GOAL schedule
    Report(profile::Args),
    /// One rank of a benchmark that this command started
    #[command(hide = true)]
    Rank { case: String },
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Compare(args) => compare::main(args),
        Command::Bench(args) => bench::main(args),
        Command::Run(args) => run::main(args),
        Command::Info(args) => info::main(args),
        Command::Explain(args) => explain::main(args),
        Command::Calibrate(args) => calibrate::main(args),
        Command::Simulate(args) => simulate::main(args),
        Command::Validate(args) => validate::main(args),
        Command::Report(args) => profile::main(args),
        Command::Rank { case } => runner::be_rank(&case),
    };
    outcome.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
