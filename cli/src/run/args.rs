//! The flags of the launcher, with the spellings of the MPI standard, MPICH and Open MPI.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use amlink_offload::Domain;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::hosts;
use super::hosts::Host;
use crate::settings::OneJob;

/// The heading of the flags that apply only to the program that follows them. So does `-n`.
pub const FOR_ONE_PROGRAM: &str = "For one program";

/// Where `--bind-to` puts each rank.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    None,
    To(Domain),
}

/// A variable for the ranks. Without a value, it is passed on as it is.
#[derive(Clone)]
pub struct Variable {
    pub name: OsString,
    pub value: Option<OsString>,
}

// One program, with the flags of its job. A doc comment here would replace the command's own.
#[derive(clap::Args)]
pub struct Args {
    /// The program and its arguments. Rank 0 gets the standard input
    #[arg(required = true, trailing_var_arg = true)]
    pub program: Vec<OsString>,
    #[command(flatten)]
    pub job: OneJob,
    /// The number of ranks, if -n is not given
    #[arg(long, short = 'N', visible_alias = "npernode", value_name = "N", value_parser = count)]
    pub ppn: Option<usize>,
    /// The job's hosts, as NAME or NAME:SLOTS with commas between. Each must be this one
    #[arg(long, value_name = "LIST", value_parser = hosts::list)]
    pub hosts: Option<std::vec::Vec<Host>>,
    /// A file of them, with one on each line
    #[arg(long, short = 'f', visible_alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// A file with the flags and the command line of one program on each line
    #[arg(long, visible_alias = "app", value_name = "FILE")]
    configfile: Option<PathBuf>,
    /// A variable for every rank. NAME and VALUE may also be two words
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable())]
    genv: Vec<Variable>,
    /// The same, or a NAME to pass on. The ranks inherit every variable anyway
    #[arg(short = 'x', value_name = "NAME[=VALUE]", value_parser = variable())]
    pub export: Vec<Variable>,
    /// Bind the ranks in turn to each hwthread, core, l3cache, numa node or socket; or none, for no pinning at all
    #[arg(long, value_name = "WHAT", value_parser = binding)]
    pub bind_to: Option<Binding>,
    /// Start each line with its rank, as in `[3] `
    #[arg(short = 'l', long)]
    pub prepend_rank: bool,
    /// Start each line with its job, rank and stream, as in `[1,3]<stdout>: `
    #[arg(long)]
    pub tag_output: bool,
    /// Kill the job after this long [MPIEXEC_TIMEOUT, for mpiexec and mpirun]
    #[arg(long, value_name = "SECONDS", value_parser = time_limit)]
    pub timeout: Option<Duration>,
    /// How long the ranks have to end after INT, TERM or HUP [default: AMLINK_KILL_AFTER, or 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub kill_after: Option<Duration>,
    /// MPI_UNIVERSE_SIZE [default: MPIEXEC_UNIVERSE_SIZE, the hosts' slots, or the cores]
    #[arg(long, value_name = "N", value_parser = count)]
    pub usize: Option<usize>,
    /// Accepted for other launchers' scripts. amlink always does as these ask
    #[arg(long, visible_aliases = ["allow-run-as-root", "use-hwthread-cpus", "genvall", "envall"], action = clap::ArgAction::Count)]
    oversubscribe: u8,
    /// The working directory
    #[arg(long, visible_alias = "wd", value_name = "FOLDER", help_heading = FOR_ONE_PROGRAM)]
    pub wdir: Option<PathBuf>,
    /// Folders to look for the program in before PATH, with colons between
    #[arg(long, value_name = "FOLDERS", help_heading = FOR_ONE_PROGRAM)]
    pub path: Option<OsString>,
    /// As --hosts
    #[arg(long, short = 'H', value_name = "LIST", value_parser = hosts::list, help_heading = FOR_ONE_PROGRAM)]
    pub host: Option<std::vec::Vec<Host>>,
    /// As --genv
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable(), help_heading = FOR_ONE_PROGRAM)]
    env: Vec<Variable>,
}

impl Args {
    /// The variables that flags set. A later value replaces an earlier one.
    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let all = self.genv.iter().chain(&self.export).chain(&self.env).cloned();
        all.filter_map(|Variable { name, value }| Some((name, value?)))
    }
}

fn variable() -> impl TypedValueParser<Value = Variable> {
    OsStringValueParser::new().try_map(|word| {
        let mut parts =
            word.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
        let name = parts.next().filter(|name| !name.is_empty()).ok_or("the variable has no name")?;
        Ok::<_, &str>(Variable { name, value: parts.next() })
    })
}

fn binding(text: &str) -> Result<Binding, String> {
    Ok(Binding::To(match &*text.to_ascii_lowercase() {
        "none" => return Ok(Binding::None),
        "hwthread" => Domain::Core,
        "core" => Domain::PhysicalCore,
        "l3cache" => Domain::Cache,
        "numa" => Domain::Node,
        "socket" | "package" => Domain::Package,
        _ => {
            return Err(
                "it takes none, hwthread, core, l3cache, numa or socket; see also --cores-per-rank".into()
            );
        }
    }))
}

pub fn count(text: &str) -> Result<usize, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&count| count > 0)
        .ok_or_else(|| "it takes a whole number from 1 up".into())
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.trim().trim_end_matches('s').parse().ok();
    number
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| "it takes seconds, such as 30 or 0.5".into())
}

/// Zero stands for no limit, which MPICH writes as -1.
pub fn time_limit(text: &str) -> Result<Duration, String> {
    if text.trim() == "-1" { Ok(Duration::ZERO) } else { seconds(text) }
}
