//! `amlink run`.

use crate::failure::{Failure, Result};
use crate::settings::OneJob;
use amlink_launch::Launcher;
use std::ffi::OsString;
use std::process::Command;

#[derive(clap::Args)]
pub struct Args {
    /// The program and its arguments. Rank 0 gets the standard input
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
    #[command(flatten)]
    job: OneJob,
}

pub fn main(args: Args) -> Result {
    let flags = args.job.flags();
    let command = || {
        let mut command = Command::new(&args.program[0]);
        command.args(&args.program[1..]).envs(flags.variables());
        command
    };
    let launcher = Launcher { ranks: flags.resolve()?.ranks, command, time_limit: None };
    Failure::of_job(launcher.run(&mut std::io::stdout(), &mut std::io::stderr())?)
}
