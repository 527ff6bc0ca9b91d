//! The errors that several parts of the engine and its users give.

use std::fmt;
use std::io::Write;

use crate::{Error, ErrorKind};

#[cold]
pub fn system_error(action: &str, error: &std::io::Error) -> Error {
    Error::new(ErrorKind::System, format!("cannot {action}: {error}{}", amlink_launch::hint(error)))
}

#[cold]
pub fn launch_error(error: amlink_launch::Error) -> Error {
    Error::new(ErrorKind::System, error.to_string())
}

#[cold]
pub fn no_such_rank(rank: usize, ranks: usize) -> Error {
    Error::new(
        ErrorKind::OutOfRange,
        format!("there is no rank {rank}: the job has {ranks}, numbered from 0"),
    )
}

#[cold]
pub fn foreign_handle(what: &str) -> Error {
    Error::new(ErrorKind::Stale, format!("this {what} was made by another rank or job"))
}

#[cold]
pub fn would_wait(what: &str) -> Error {
    let message = format!(
        "{what} is not allowed in a handler or while state is borrowed, because nothing may wait there"
    );
    Error::new(ErrorKind::WouldWait, message)
}

/// Says something on standard error that no call can return. If that is closed, there is nobody to tell.
pub fn warn(message: fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("amlink: {message}\n").as_bytes());
}
