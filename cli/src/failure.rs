//! Why the command ends early, and with which status.

use std::io;
use std::io::Write;
use std::process::ExitCode;

use amlink_launch::Outcome;

pub type Result<T = ()> = std::result::Result<T, Failure>;

const BAD_USAGE: u8 = 2;
/// What a shell reports for a process that SIGPIPE ended.
const OUTPUT_CLOSED: u8 = 141;

/// ETIMEDOUT, as under Open MPI.
const TIMED_OUT: u8 = 110;

#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: Option<String>,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.message.as_deref().unwrap_or_default())
    }
}

impl Failure {
    pub fn new(message: impl ToString) -> Self {
        Self { status: 1, message: Some(message.to_string()) }
    }

    pub fn usage(message: impl ToString) -> Self {
        Self { status: BAD_USAGE, ..Self::new(message) }
    }

    pub fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            // With standard error closed, the status is all that is left to say it.
            let _ = writeln!(io::stderr(), "amlink: {message}");
        }
        self.status.into()
    }

    /// Turns the end of a launched job into the command's.
    pub fn of_job(outcome: Outcome) -> Result {
        match outcome {
            Outcome::Succeeded => Ok(()),
            Outcome::Failed { status, message } => Err(Self { status, message: Some(message) }),
            Outcome::OutputClosed => Err(Self { status: OUTPUT_CLOSED, message: None }),
            Outcome::TimedOut => Err(Self { status: TIMED_OUT, message: None }),
            Outcome::Interrupted(signal) => amlink_launch::die_of(signal),
        }
    }

    /// For a failure that has been reported already.
    pub fn silent(self) -> Self {
        Self { message: None, ..self }
    }
}

impl From<amlink_am::Error> for Failure {
    fn from(error: amlink_am::Error) -> Self {
        if error.kind() == amlink_am::ErrorKind::Setting { Self::usage(error) } else { Self::new(error) }
    }
}

impl From<amlink_logp::Error> for Failure {
    fn from(error: amlink_logp::Error) -> Self {
        Self::usage(error)
    }
}

impl From<amlink_launch::Error> for Failure {
    fn from(error: amlink_launch::Error) -> Self {
        use io::ErrorKind::{NotFound, PermissionDenied};
        match &error {
            amlink_launch::Error::System { source, .. }
                if !matches!(source.kind(), NotFound | PermissionDenied) =>
            {
                Self::new(error)
            }
            _ => Self::usage(error),
        }
    }
}

/// Says that something may not be what the user meant.
pub fn warn(message: impl std::fmt::Display) {
    // With standard error closed, there is nobody to tell.
    let _ = writeln!(io::stderr(), "amlink: warning: {message}");
}

/// Writes a line of results.
pub fn print(line: impl std::fmt::Display) -> Result {
    writeln!(io::stdout(), "{line}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure { status: OUTPUT_CLOSED, message: None },
        _ => Failure::new(format!("cannot write the output: {error}")),
    })
}

/// Text from the user's program, with nothing in it that a terminal would obey.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A command's words as one would type them in a shell.
pub fn as_typed(words: &[std::ffi::OsString]) -> String {
    let quote = |word: &std::ffi::OsString| {
        let word = plain(&word.to_string_lossy());
        shlex::try_quote(&word).expect("it has no control characters").into_owned()
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// Names the file in an error from writing it.
pub fn unwritable(path: &std::path::Path) -> impl FnOnce(std::io::Error) -> Failure {
    move |error| Failure::usage(format!("cannot write {}: {error}", path.display()))
}

/// Writes a file of results.
pub fn save(path: &std::path::Path, text: &str) -> Result {
    amlink_nic::file::write(path, text).map_err(unwritable(path))
}

/// Finds out that a file cannot be written before the work for it is done, and leaves one that exists as it is.
pub fn check_writable(path: &std::path::Path) -> Result {
    if let Some(kind @ ("pdf" | "png" | "xlsx")) = path.extension().and_then(|kind| kind.to_str()) {
        warn(format_args!(
            "{} will not hold {kind}, which amlink does not write; see --help",
            path.display()
        ));
    }
    let existed = path.exists();
    let probed = std::fs::File::options().append(true).create(true).open(path);
    let probed = probed.and_then(|_| if existed { Ok(()) } else { std::fs::remove_file(path) });
    probed.map_err(unwritable(path))
}
