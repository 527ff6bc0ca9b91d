//! What can go wrong.

use std::fmt;
use std::io::Write;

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
    /// A handler dropped its [`Reply`](crate::Reply).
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
    pub(crate) fn of_code(code: u32) -> Self {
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
    pub(crate) fn exit_status(self) -> u8 {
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

    /// One that another layer has held in its own type.
    pub(crate) fn restored(kind: ErrorKind, failed_rank: Option<usize>, message: String) -> Self {
        Self(Box::new(Details { kind, failed_rank, message }))
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, failed_rank: None, message: message.into() }))
    }

    /// The end of the job. `cause` completes a sentence whose subject is the rank.
    #[cold]
    pub(crate) fn of_rank(kind: ErrorKind, rank: usize, cause: &str) -> Self {
        Self(Box::new(Details { kind, failed_rank: Some(rank), message: format!("rank {rank} {cause}") }))
    }

    #[cold]
    pub(crate) fn system(action: &str, error: &std::io::Error) -> Self {
        Self::new(ErrorKind::System, format!("cannot {action}: {error}{}", amlink_launch::hint(error)))
    }

    #[cold]
    pub(crate) fn launch(error: amlink_launch::Error) -> Self {
        Self::new(ErrorKind::System, error.to_string())
    }

    #[cold]
    pub(crate) fn no_such_rank(rank: usize, ranks: usize) -> Self {
        Self::new(
            ErrorKind::OutOfRange,
            format!("there is no rank {rank}: the job has {ranks}, numbered from 0"),
        )
    }

    #[cold]
    pub(crate) fn foreign(what: &str) -> Self {
        Self::new(ErrorKind::Stale, format!("this {what} was made by another rank or job"))
    }

    #[cold]
    pub(crate) fn would_wait(what: &str) -> Self {
        let message =
            format!("{what} can wait, so it cannot be used in a handler or while state is borrowed");
        Self::new(ErrorKind::WouldWait, message)
    }

    /// The message without the name of the rank that failed.
    pub(crate) fn cause(&self) -> &str {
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

/// Says something on standard error that no call can return. If that is closed, there is nobody to tell.
pub(crate) fn warn(message: fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("amlink: {message}\n").as_bytes());
}

/// Why [`Rank::try_send`](crate::Rank::try_send) did not send. Both cases give the message back.
#[derive(Debug)]
pub enum TrySendError<M> {
    /// The send would have had to wait.
    Full(M),
    /// The send cannot succeed.
    Refused(M, Error),
}

impl<M> TrySendError<M> {
    /// The message that was not sent.
    pub fn into_message(self) -> M {
        let (Self::Full(message) | Self::Refused(message, _)) = self;
        message
    }
}

impl<M> fmt::Display for TrySendError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full(_) => f.write_str("the queue is full"),
            Self::Refused(_, error) => error.fmt(f),
        }
    }
}

impl<M: fmt::Debug> std::error::Error for TrySendError<M> {}
