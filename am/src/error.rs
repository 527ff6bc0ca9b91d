//! The error of a send that must not wait.

use std::fmt;

use crate::Error;

/// Why [`Rank::try_send`](crate::Rank::try_send) did not send. Both cases give the message back.
#[derive(Debug)]
pub enum TrySendError<M> {
    /// The send would have had to wait.
    Full(M),
    /// The send cannot succeed.
    Refused(M, Error),
}

impl<M> TrySendError<M> {
    /// What a `try_send` returns, given whether the message was `sent`.
    #[inline(always)]
    pub(crate) fn unless(sent: Result<bool, Error>, message: M) -> Result<(), Self> {
        match sent {
            Ok(true) => Ok(()),
            Ok(false) => Err(Self::Full(message)),
            Err(error) => Err(Self::Refused(message, error)),
        }
    }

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
