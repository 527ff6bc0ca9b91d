//! The results of look-ups.

use amlink_am::{Completion, Pending, Result, Serde};

use crate::Value;

/// What a key's owner will answer. Many can be outstanding, and each can be waited for or awaited. Dropping it discards the answer;
/// the operation still happens.
#[must_use = "wait for the answer, or drop it"]
#[derive(Debug)]
pub struct Answer<'r, T>(pub(crate) Pending<'r, Serde<T>>);

impl<'r, T: Value> Answer<'r, T> {
    /// Waits for it.
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<T> {
        self.0.wait().map(|Serde(value)| value)
    }

    /// Polls once, and returns whether it is here.
    pub fn test(&self) -> Result<bool> {
        self.0.test()
    }

    /// Makes it a [`Completion`], whose result is passed through `change`.
    pub fn map<U>(self, change: impl FnOnce(T) -> U + 'r) -> Completion<'r, U> {
        self.0.map(|Serde(value)| change(value))
    }
}

impl<'r, T: Value> IntoFuture for Answer<'r, T> {
    type Output = Result<T>;
    type IntoFuture = Completion<'r, T>;

    fn into_future(self) -> Completion<'r, T> {
        self.map(|value| value)
    }
}
