//! Requests as futures, so that they can be awaited beside calls, gets and collectives.

use std::future::poll_fn;
use std::pin::Pin;

use amlink_am::Completion;

use super::Request;
use crate::{Equivalence, Result, Status};

impl<'s, T: Equivalence> Request<'s, T> {
    async fn end(&mut self) -> Result<Status> {
        poll_fn(|cx| self.raw.poll(cx.waker())).await?;
        self.wait()
    }

    /// Makes it a [`Completion`], whose result is its status passed through `change`.
    pub fn map<U>(mut self, change: impl FnOnce(Status) -> U + 's) -> Completion<'s, U> {
        amlink_am::internal::completion(self.raw.rank, async move { Ok(change(self.end().await?)) })
    }
}

impl<'s, T: Equivalence> IntoFuture for Request<'s, T> {
    type Output = Result<Status>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<Status>> + 's>>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move { self.end().await })
    }
}

/// This form keeps a persistent request for its next start.
impl<'a, T: Equivalence> IntoFuture for &'a mut Request<'_, T> {
    type Output = Result<Status>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<Status>> + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.end())
    }
}
