//! `amlink run`.

use crate::failure::{Failure, Result};
use crate::settings::{self, Flags};
use amlink_am::Offload;
use amlink_launch::Launcher;
use std::ffi::OsString;
use std::process::Command;

#[derive(clap::Args)]
pub struct Args {
    /// The number of processes [default: AMLINK_RANKS, or 4]
    #[arg(short = 'n', long, value_name = "N", value_parser = settings::ranks)]
    ranks: Option<usize>,
    /// Who runs handlers: auto, on or off [default: AMLINK_OFFLOAD, or auto]
    #[arg(long, value_name = "MODE")]
    offload: Option<Offload>,
    /// The program and its arguments. Rank 0 gets the standard input
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
}

pub fn main(args: Args) -> Result {
    let flags = args.flags.with(args.ranks, args.offload);
    let command = || {
        let mut command = Command::new(&args.program[0]);
        command.args(&args.program[1..]).envs(flags.variables());
        command
    };
    let launcher = Launcher { ranks: flags.resolve()?.ranks, command, time_limit: None };
    Failure::of_job(launcher.run(&mut std::io::stdout(), &mut std::io::stderr())?)
}
