//! What can go wrong.

use std::fmt;

/// The result of a call into amlink.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank panicked, returned an error or left early.
    Failed,
    /// The job ran past its time limit.
    TimedOut,
    /// Ranks made different collective calls, or run different builds.
    Mismatch,
    /// Every rank waits, and nothing is in flight.
    Deadlock,
    /// A rank number, index or length does not exist.
    OutOfRange,
    /// A handle or pointer belongs to another rank or job, or to something that has been taken or freed.
    Stale,
    /// A handler, or a closure that borrows state, did something that could wait.
    WouldWait,
    /// A stated limit was reached.
    Limit,
    /// A handler dropped its `Reply`.
    NoReply,
    /// A message could not be encoded or decoded.
    Encoding,
    /// A setting has a value that is not allowed.
    Setting,
    /// The launcher or the kernel refused something.
    System,
    /// The connection to a rank ended, could not be made, or went silent.
    Unreachable,
    /// The program's own, from [`Error::other`]; or one of MPI's that no other kind fits.
    Other,
}

impl ErrorKind {
    /// The kind with this discriminant, which has come from another process.
    #[doc(hidden)]
    pub fn of_code(code: u32) -> Self {
        use ErrorKind::*;
        let all = [
            Failed,
            TimedOut,
            Mismatch,
            Deadlock,
            OutOfRange,
            Stale,
            WouldWait,
            Limit,
            NoReply,
            Encoding,
            Setting,
            System,
            Unreachable,
            Other,
        ];
        all.into_iter().find(|&kind| kind as u32 == code).unwrap_or(Failed)
    }

    /// The status of a process that ends for this reason. 2 means bad usage.
    #[doc(hidden)]
    pub fn exit_status(self) -> u8 {
        if self == Self::Setting { 2 } else { 1 }
    }
}

/// An error from amlink. Its message names the cause.
///
/// If [`Error::failed_rank`] is set, the job is over and every further call returns the same error. Otherwise
/// only this call was refused, and it changed nothing.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    failed_rank: Option<usize>,
    message: String,
}

impl Error {
    /// An error of the program's own, for a closure that must return this type.
    pub fn other(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Other, format!("{cause:#}"))
    }

    /// An error that another layer has held in its own type. If a rank has failed, `message` starts with that rank.
    #[doc(hidden)]
    pub fn restored(kind: ErrorKind, failed_rank: Option<usize>, message: String) -> Self {
        Self(Box::new(Details { kind, failed_rank, message }))
    }

    /// An error of a given kind, for a library that is built on amlink.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::restored(kind, None, message.into())
    }

    /// The end of the job. `cause` completes a sentence whose subject is the rank.
    #[cold]
    #[doc(hidden)]
    pub fn of_rank(kind: ErrorKind, rank: usize, cause: &str) -> Self {
        Self::restored(kind, Some(rank), format!("rank {rank} {cause}"))
    }

    /// The message without the name of the rank that failed.
    #[doc(hidden)]
    pub fn cause(&self) -> &str {
        let subject = self.0.failed_rank.map_or(0, |rank| format!("rank {rank} ").len());
        &self.0.message[subject..]
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank whose failure ended the job, if that is what happened.
    pub fn failed_rank(&self) -> Option<usize> {
        self.0.failed_rank
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// This is what `main` and `unwrap` print. The panic hook has printed a panic's text already, so that is left out.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.message.split_once(": ") {
            Some((subject, _)) if self.failed_rank().is_some() && self.cause().starts_with("panicked") => {
                f.write_str(subject)
            }
            _ => fmt::Display::fmt(self, f),
        }
    }
}

impl std::error::Error for Error {}
