//! Runs the user's program, under `amlink run` or the user's launcher, with its output in a log.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use amlink_am::Offload;
use amlink_logp::Profile;
use amlink_profile::timings::Timings;

use super::Args;
use crate::failure::{Failure, Result, plain, unwritable};
use crate::profile::totals::{self, Totals};
use crate::settings::Flags;

const PLACEHOLDER: &str = "{n}";
/// How much of a failed run's output is shown.
const TAIL_BYTES: u64 = 16 << 10;
const TAIL_LINES: usize = 20;

pub struct Program<'a> {
    words: &'a [OsString],
    flags: &'a Flags,
    launcher: Option<Vec<String>>,
    log: File,
    pub log_path: PathBuf,
    /// Where each run's timings and profile go. A launcher's other hosts must see it, so it is beside the log.
    scratch: PathBuf,
    /// The standard input and where it stood, if it is a file. Nothing else could be given to every run.
    input: Option<(File, u64)>,
}

/// What one run left.
pub struct Run {
    pub elapsed: Duration,
    /// There are none if the program is not on this version of amlink, or did not finish its job.
    pub timings: Vec<Timings>,
    pub profile: Option<(Profile, Totals)>,
}

fn split(launcher: &str, counts: &[usize]) -> Result<Vec<String>> {
    let words =
        shlex::split(launcher).ok_or_else(|| Failure::usage("--launcher has a quote that is not closed"))?;
    let problem = match (launcher.contains(PLACEHOLDER), counts.len()) {
        _ if words.is_empty() => "--launcher is empty",
        (true, 0) => "--launcher has {n} in it, so give the numbers of ranks with -n",
        (false, 2..) => {
            "-n has several values, so --launcher must say where each goes, as in \"srun -n {n}\""
        }
        _ => return Ok(words),
    };
    Err(Failure::usage(problem))
}

fn input_file() -> Option<(File, u64)> {
    let mut file = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    let start = file.metadata().ok()?.is_file().then(|| file.stream_position().ok())??;
    Some((file, start))
}

impl<'a> Program<'a> {
    pub fn new(args: &'a Args) -> Result<Self> {
        let launcher = args.launcher.as_deref().map(|launcher| split(launcher, &args.ranks)).transpose()?;
        // A page that goes to a device, such as /dev/null, has no folder for a log.
        let is_device = args.out.metadata().is_ok_and(|page| !page.is_file());
        let mut log_path =
            if is_device { "amlink-report.html".into() } else { args.out.clone().into_os_string() };
        log_path.push(".log");
        let log_path = PathBuf::from(log_path);
        let log = File::options().read(true).write(true).create(true).truncate(true).open(&log_path);
        let log = log.map_err(unwritable(&log_path))?;
        let scratch = match launcher {
            Some(_) => std::path::absolute(&log_path).map_err(unwritable(&log_path))?.with_file_name(""),
            None => std::env::temp_dir(),
        };
        Ok(Self {
            words: &args.program,
            flags: &args.flags,
            launcher,
            log,
            log_path,
            scratch,
            input: input_file(),
        })
    }

    /// The program and its arguments, as one would type them.
    pub fn command_line(&self) -> String {
        crate::failure::as_typed(self.words)
    }

    fn command(&self, ranks: Option<usize>) -> Result<Command> {
        let count = ranks.map(|ranks| ranks.to_string()).unwrap_or_default();
        let launcher: Vec<OsString> = match &self.launcher {
            Some(words) => words.iter().map(|word| word.replace(PLACEHOLDER, &count).into()).collect(),
            None => {
                [crate::runner::own_program()?.into(), "run".into(), "-n".into(), count.into(), "--".into()]
                    .into()
            }
        };
        let mut command = Command::new(&launcher[0]);
        command.args(&launcher[1..]).args(self.words);
        Ok(command)
    }

    /// Runs it once. `ranks` is absent if the user's launcher decides. `purpose` names the run in the log and in an error.
    pub fn run(
        &self,
        ranks: Option<usize>,
        offload: Offload,
        is_profiled: bool,
        purpose: &str,
    ) -> Result<Run> {
        let scratch = tempfile::Builder::new().prefix(".amlink-compare-").tempdir_in(&self.scratch);
        let scratch = scratch.map_err(unwritable(&self.scratch))?;
        let [timings, profile] = ["timings", "profile"].map(|name| scratch.path().join(name));
        let mut flags = self.flags.with(ranks, Some(offload)).set("AMLINK_TIMINGS", timings.display());
        if is_profiled {
            flags = flags.set("AMLINK_PROFILE", profile.display());
        }
        let on_ranks = ranks.map(|ranks| format!(" on {}", crate::profile::ranks(ranks))).unwrap_or_default();
        let title = format!("{purpose} with offload {offload}{on_ranks}");
        let mut command = self.command(ranks)?;
        command.env_remove("AMLINK_PROFILE").envs(flags.variables());
        let from = self.connect(&mut command, &title).map_err(unwritable(&self.log_path))?;
        let start = Instant::now();
        let status = command.status().map_err(|error| {
            Failure::usage(format!("cannot start {}: {error}", command.get_program().display()))
        })?;
        let elapsed = start.elapsed();
        if !status.success() {
            let (tail, log) = (self.tail(from).unwrap_or_default(), self.log_path.display());
            return Err(Failure::new(format!(
                "{title} failed ({status}). All of its output is in {log}.{tail}"
            )));
        }
        let profile = is_profiled.then(|| totals::read(&profile).ok()).flatten();
        Ok(Run { elapsed, timings: read_timings(&timings)?, profile })
    }

    /// Sets the standard streams, and returns where the run's output will start in the log.
    fn connect(&self, command: &mut Command, title: &str) -> io::Result<u64> {
        let input = match &self.input {
            Some((file, start)) => {
                (&*file).seek(SeekFrom::Start(*start)).and_then(|_| file.try_clone())?.into()
            }
            None => Stdio::null(),
        };
        writeln!(&self.log, "== {title}")?;
        command.stdin(input).stdout(self.log.try_clone()?).stderr(self.log.try_clone()?);
        (&self.log).stream_position()
    }

    /// The last lines of the log, each after a line break.
    fn tail(&self, from: u64) -> io::Result<String> {
        let (mut log, mut bytes) = (&self.log, Vec::new());
        log.seek(SeekFrom::Start(from.max(self.log.metadata()?.len().saturating_sub(TAIL_BYTES))))?;
        log.take(TAIL_BYTES).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let skipped = text.lines().count().saturating_sub(TAIL_LINES);
        Ok(text
            .lines()
            .skip(skipped)
            .map(|line| format!("\n  {}", plain(&line.replace('\t', " "))))
            .collect())
    }
}

fn read_timings(folder: &Path) -> Result<Vec<Timings>> {
    match Timings::read_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        other => other.map_err(|error| Failure::new(format!("cannot read the run's timings: {error}"))),
    }
}
