//! Turns a launcher's command line into one that clap can parse for each of its programs.
//!
//! MPI's launchers write long flags with one dash, take `-env NAME VALUE` as two words, and put a colon between programs.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, Args as _, Command, FromArgMatches};

use super::args::{Args, FOR_ONE_PROGRAM};
use crate::failure::{Failure, Result};

const EXAMPLES: &str = "\
A long flag may have one dash or two, and -np is the same as -n.

Examples:
  amlink run -n 8 -- ./my-program --its-flag
  amlink run -n 2 --offload on --no-direct --profile out -- ./my-program
  mpiexec -n 1 ./manager : -n 7 -wdir scratch ./worker";

/// The most that flags for several programs may come to, once each of those programs has its copy.
const MAX_REPEATED_BYTES: usize = 4 << 20;

/// The name under which the launcher was started.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// `amlink run`. All words after the program are its arguments.
    Run,
    /// A colon ends a program's arguments, unless `--` came before that program.
    Mpi(&'static str),
}

impl Dialect {
    /// That of a command with this name and first argument, if it is the launcher; and how many words say so.
    pub fn of(name: &str, first: Option<&OsString>) -> Option<(Self, usize)> {
        let mpi = ["mpiexec", "mpirun", "oshrun"]
            .into_iter()
            .find(|&known| known == name)
            .map(|name| (Self::Mpi(name), 1));
        mpi.or(first.filter(|&word| word == "run").map(|_| (Self::Run, 2)))
    }

    fn command(self) -> Command {
        let name = if let Self::Mpi(name) = self { name } else { "amlink run" };
        let command =
            Command::new(name).version(concat!("(amlink) ", env!("CARGO_PKG_VERSION"))).no_binary_name(true);
        let mut command = Args::augment_args(command)
            .about("Start a program's ranks as processes on this host")
            .after_help(EXAMPLES);
        command.build();
        command
    }
}

/// One program's own flags, and its command line.
#[derive(Default)]
struct Segment {
    flags: Vec<OsString>,
    program: Vec<OsString>,
}

/// The flag that a word names, with the value that is joined to it.
fn recognise<'c, 'w>(command: &'c Command, word: &'w [u8]) -> Option<(&'c Arg, Option<&'w [u8]>)> {
    let (is_long, text) = word.strip_prefix(b"--").map_or((false, &word[1..]), |text| (true, text));
    let at = text.iter().position(|&byte| byte == b'=');
    let (name, value) = match (text, at) {
        ([b'n', digits @ ..], None) if !is_long && digits.first().is_some_and(u8::is_ascii_digit) => {
            (&b"n"[..], Some(digits))
        }
        (_, Some(at)) => (&text[..at], Some(&text[at + 1..])),
        (_, None) => (text, None),
    };
    let name = match str::from_utf8(name).ok()? {
        "np" | "c" => "n",
        name => name,
    };
    let has_name = |arg: &&Arg| {
        arg.get_long_and_visible_aliases().is_some_and(|names| names.contains(&name))
            || arg.get_short().is_some_and(|letter| name.chars().eq([letter]))
    };
    Some((command.get_arguments().find(has_name)?, value))
}

/// The words of a command line, or of one line of a file of programs.
#[derive(Default)]
struct Sorted {
    /// The flags of the whole job.
    common: Vec<OsString>,
    segments: Vec<Segment>,
    /// The files of programs that it names.
    files: Vec<OsString>,
}

fn sort(dialect: Dialect, command: &Command, mut words: VecDeque<OsString>) -> Result<Sorted> {
    let mut sorted = Sorted { segments: vec![Segment::default()], ..Sorted::default() };
    while let Some(word) = words.pop_front() {
        let segment = sorted.segments.last_mut().expect("there is always one");
        if word == ":" && dialect != Dialect::Run {
            sorted.segments.push(Segment::default());
        } else if word == "--" && segment.program.is_empty() {
            segment.program = words.drain(..).collect();
        } else if !segment.program.is_empty() || !word.as_bytes().starts_with(b"-") || word == "-" {
            segment.program.push(word);
        } else if let Some((arg, joined)) = recognise(command, word.as_bytes()) {
            let value = take_value(arg, joined, &word, &mut words)?;
            let name = arg.get_long().map(|long| format!("--{long}"));
            let mut flag = OsString::from(
                name.or(arg.get_short().map(|letter| format!("-{letter}"))).unwrap_or_default(),
            );
            flag.extend(value.iter().flat_map(|value| [OsStr::new("="), value]));
            match arg.get_id().as_str() {
                "configfile" => sorted.files.extend(value),
                id if id == "ranks" || arg.get_help_heading() == Some(FOR_ONE_PROGRAM) => {
                    segment.flags.push(flag)
                }
                _ => sorted.common.push(flag),
            }
        } else if ["-mca", "--mca", "-gmca", "--gmca"].iter().any(|flag| word == *flag) {
            return Err(Failure::usage(format!(
                "{} sets parameters of Open MPI, which this is not. To choose TCP, give --transport tcp",
                word.display()
            )));
        } else {
            // The parser names the nearest flag. It would read a word with one dash as a row of letters.
            let name = word.to_string_lossy();
            command.clone().get_matches_from([format!("--{}", name.trim_start_matches('-'))]);
            return Err(Failure::usage(format!("{name} is not a flag")));
        }
    }
    Ok(sorted)
}

/// The value of the flag in `word`, if it takes one. It is `joined` to the flag, or is the next of the `rest`.
fn take_value(
    arg: &Arg,
    joined: Option<&[u8]>,
    word: &OsStr,
    rest: &mut VecDeque<OsString>,
) -> Result<Option<OsString>> {
    let mut take =
        || rest.pop_front().ok_or_else(|| Failure::usage(format!("{} lacks its value", word.display())));
    let mut value = match joined {
        Some(value) => OsStr::from_bytes(value).to_owned(),
        None if arg.get_num_args().is_some_and(|range| range.takes_values()) => take()?,
        None => return Ok(None),
    };
    if ["env", "genv"].contains(&arg.get_id().as_str()) && !value.as_bytes().contains(&b'=') {
        value.extend([OsStr::new("="), &take()?]);
    }
    Ok(Some(value))
}

/// Refuses `flags` that are too long to be repeated for so many `programs`.
fn check_repeats(flags: &[OsString], programs: usize) -> Result {
    let bytes: usize = flags.iter().map(|flag| flag.len()).sum();
    if bytes.saturating_mul(programs.saturating_sub(1)) > MAX_REPEATED_BYTES {
        return Err(Failure::usage(format!(
            "{bytes} bytes of flags apply to each of {programs} programs, which is more than the limit of 4 MiB in all; \
             give a flag for the whole job only once, and use -env for one program's variables"
        )));
    }
    Ok(())
}

/// Puts the programs of `-configfile` in the place of the command line's one empty segment. Each gets that segment's flags.
fn include_file(dialect: Dialect, command: &Command, sorted: Sorted) -> Result<Sorted> {
    let refusal = "-configfile can be given only once, and its file then names all the programs";
    let (path, shared) = match (&sorted.files[..], &sorted.segments[..]) {
        ([], _) => return Ok(sorted),
        ([path], [Segment { flags, program }]) if program.is_empty() => (path, flags),
        _ => return Err(Failure::usage(refusal)),
    };
    let mut all = Sorted { common: sorted.common.clone(), ..Sorted::default() };
    for (_, words) in super::lists::read(path.as_ref())? {
        let line = sort(dialect, command, words.into_iter().map(OsString::from).collect())?;
        if !line.files.is_empty() {
            return Err(Failure::usage(refusal));
        }
        all.common.extend(line.common);
        check_repeats(shared, all.segments.len() + line.segments.len())?;
        let inherit = |own: Segment| Segment { flags: [&shared[..], &own.flags].concat(), ..own };
        all.segments.extend(line.segments.into_iter().map(inherit));
    }
    Ok(all)
}

/// The arguments of each program. It ends the process for bad usage, or after showing the help.
pub fn parse(dialect: Dialect, words: &[OsString]) -> Result<Vec<Args>> {
    let mut command = dialect.command();
    let typed = sort(dialect, &command, words.iter().cloned().collect())?;
    let Sorted { common, segments, .. } = include_file(dialect, &command, typed)?;
    if segments.len() > amlink_profile::MAX_RANKS {
        return Err(Failure::usage(format!(
            "{} programs are more than a job can have ranks",
            segments.len()
        )));
    }
    check_repeats(&common, segments.len())?;
    let parse = |Segment { flags, program }| {
        let words = common.iter().cloned().chain(flags).chain(["--".into()]).chain(program);
        command
            .try_get_matches_from_mut(words)
            .and_then(|matches| Args::from_arg_matches(&matches))
            .unwrap_or_else(|error| error.exit())
    };
    Ok(segments.into_iter().map(parse).collect())
}
