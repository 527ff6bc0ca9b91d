//! `amlink run`, which is also installed as `mpiexec`, `mpirun` and `oshrun`.

mod args;
mod hosts;
mod lists;
mod syntax;

use std::env::{split_paths, var_os};
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use amlink_am::Transport;
use amlink_engine::job::variables::KILL_AFTER_VARIABLE;
use amlink_launch::{Labels, Launcher, RankCommand, Sink};
use amlink_profile::MAX_RANKS;
pub use args::Args;
use args::Binding;
use hosts::Host;
use rustix::fs::{Access, access};
pub use syntax::Dialect;

use crate::failure::{Failure, Result, warn};
use crate::settings;
use crate::settings::Flags;

pub const DEFAULT_KILL_AFTER: Duration = Duration::from_secs(10);

/// The value of a variable, if it is set and not empty.
fn variable<T>(name: &str, parse: fn(&str) -> std::result::Result<T, String>) -> Result<Option<T>> {
    let read = |value: OsString| {
        parse(&value.to_string_lossy())
            .map_err(|why| Failure::usage(format!("{name} cannot be {value:?}: {why}")))
    };
    var_os(name).filter(|value| !value.is_empty()).map(read).transpose()
}

/// The file to run. A name is looked for in `-path`, in `PATH`, and then where a relative path would be: in the ranks' working
/// directory, and in ours.
fn find(args: &Args) -> PathBuf {
    let name = Path::new(&args.program[0]);
    let is_program = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/');
    let search = |list: Option<OsString>| {
        split_paths(&list.filter(|_| is_bare)?).map(|folder| folder.join(name)).find(is_program)
    };
    let own_path = args.variables().filter(|(name, _)| name == "PATH").last().map(|(_, value)| value);
    let found = search(args.path.clone()).or_else(|| match &args.wdir {
        _ if search(own_path.or_else(|| var_os("PATH"))).is_some() => None,
        None if !is_bare => None,
        folder => folder.iter().map(|folder| folder.join(name)).chain([name.into()]).find(is_program),
    });
    found.and_then(|path| std::path::absolute(path).ok()).unwrap_or_else(|| name.into())
}

/// The commands of one program's `ranks`.
fn commands(args: &Args, flags: &Flags, ranks: usize) -> Result<Vec<Command>> {
    let enter = |folder: &PathBuf| {
        let entered = folder.join(".").metadata().and_then(|_| std::path::absolute(folder));
        entered.map_err(|error| {
            Failure::usage(format!("cannot use {} as the working directory: {error}", folder.display()))
        })
    };
    let (program, folder) = (find(args), args.wdir.as_ref().map(enter).transpose()?);
    let command = |_| {
        let mut command = Command::new(&program);
        command.args(&args.program[1..]).envs(args.variables()).envs(flags.variables());
        if let Some(folder) = &folder {
            command.current_dir(folder).env("PWD", folder);
        }
        command
    };
    Ok((0..ranks).map(command).collect())
}

/// The hosts that a program may run on: its own list, or else the job's.
fn hosts_of<'a>(args: &'a Args, listed: &'a [Host]) -> Vec<&'a Host> {
    let own = Vec::from_iter(args.host.iter().flatten());
    if own.is_empty() { args.hosts.iter().flatten().chain(listed).collect() } else { own }
}

/// The cores of each domain that ranks are bound to, in turn.
fn domains(binding: Binding) -> Vec<Vec<usize>> {
    let Binding::To(domain) = binding else { return Vec::new() };
    let cpus = amlink_offload::describe(&amlink_offload::affinity());
    amlink_offload::domains(&cpus, domain)
        .iter()
        .map(|cpus| cpus.iter().map(|cpu| cpu.id).collect())
        .collect()
}

fn warn_of_surprises(programs: &[Args], ranks: usize, names_hosts: bool) {
    if let Some(each) = programs[0].ppn.filter(|&each| each < ranks) {
        warn(format_args!("-ppn is {each}, but there is only this host, so all {ranks} ranks run on it"));
    }
    let nodes = std::env::var("SLURM_JOB_NUM_NODES").ok().filter(|nodes| nodes != "1");
    if let Some(nodes) = nodes.filter(|_| !names_hosts && var_os("SLURM_STEP_ID").is_none()) {
        warn(format_args!(
            "Slurm has allocated {nodes} hosts, but all ranks run on this one; `srun --mpi=pmi2` uses them all"
        ));
    }
    for export in
        programs[0].export.iter().filter(|export| export.value.is_none() && var_os(&export.name).is_none())
    {
        warn(format_args!("-x names {}, which is not set", export.name.display()));
    }
    settings::warn_of_variables(programs.iter().flat_map(Args::variables).map(|(name, _)| name));
}

pub fn main(dialect: Dialect, words: &[OsString]) -> Result {
    let programs = syntax::parse(dialect, words)?;
    // Each program's arguments hold all the flags that are for the whole job.
    let job = &programs[0];
    let listed = job.hostfile.as_deref().map(hosts::read).transpose()?.unwrap_or_default();
    let slots =
        |args: &Args| hosts_of(args, &listed).iter().map(|host| host.slots).reduce(usize::saturating_add);
    let count = |args: &Args| {
        let stated = args.job.ranks.or(args.ppn).or(slots(args));
        stated.or((programs.len() > 1).then_some(1)).map_or_else(|| Ok(job.job.flags().resolve()?.ranks), Ok)
    };
    let counts = programs.iter().map(count).collect::<Result<Vec<usize>>>()?;
    let named = Vec::from_iter(programs.iter().flat_map(|args| hosts_of(args, &listed)));
    hosts::require_this_one(&named, &programs, &counts)?;
    let total = counts.iter().copied().fold(0, usize::saturating_add);
    if total > MAX_RANKS {
        return Err(Failure::usage(format!(
            "a job has at most {MAX_RANKS} ranks, and this one would have {total}"
        )));
    }
    let flags = job.job.flags();
    let flags = if job.bind_to == Some(Binding::None) { flags.set("AMLINK_PIN", 0) } else { flags };
    let settings = flags.resolve()?;
    flags.warn_of_idle_flags(&settings);
    if flags.has("network") && settings.transport == Transport::Auto {
        warn(format_args!(
            "--network has no effect on one host; to use it here, give --transport {}",
            settings.network
        ));
    }
    warn_of_surprises(&programs, total, !named.is_empty());

    let mut bindings = job.bind_to.map(domains).unwrap_or_default().into_iter().cycle();
    let mut ranks = Vec::new();
    for (program, (args, &count)) in programs.iter().zip(&counts).enumerate() {
        let rank = |command| RankCommand { command, program, cores: bindings.next().unwrap_or_default() };
        ranks.extend(commands(args, &flags, count)?.into_iter().map(rank));
    }
    let inherited_limit =
        if dialect == Dialect::Run { None } else { variable("MPIEXEC_TIMEOUT", args::time_limit)? };
    let universe_size = job.usize.or(variable("MPIEXEC_UNIVERSE_SIZE", args::count)?).or(slots(job));
    let launcher = Launcher {
        ranks,
        time_limit: job.timeout.or(inherited_limit).filter(|limit| !limit.is_zero()),
        kill_after: job
            .kill_after
            .or(variable(KILL_AFTER_VARIABLE, args::seconds)?)
            .or(Some(DEFAULT_KILL_AFTER)),
        labels: match (job.tag_output, job.prepend_rank) {
            (true, _) => Labels::JobRankAndStream,
            (false, true) => Labels::Rank,
            (false, false) => Labels::None,
        },
        universe_size: universe_size.unwrap_or_else(|| amlink_offload::affinity().len()),
    };
    let (stdout, stderr) = (std::io::stdout(), std::io::stderr());
    Failure::of_job(launcher.run(Sink::Descriptor(stdout.as_fd()), Sink::Descriptor(stderr.as_fd()))?)
        .map_err(Failure::silent)
}
