//! The one form that every operation under way can take.

use std::pin::Pin;
use std::task::{Context, Poll};

use amlink_engine::progress::worker::Worker;

use crate::{Rank, Result};

/// Any operation that is under way on the rank's own thread, and that will give a `T`.
///
/// A call, a get, an atomic or a started collective becomes one by its `map`, or by being awaited. So does an MPI request. Those that
/// give the same type can then share a collection or a [`Tasks`](crate::Tasks). Dropping one does what dropping its operation does.
///
/// ```
/// amlink_am::run(|rank| {
///     let double = rank.handler((), |(), x: u64, _cx| 2 * x)?;
///     let text = rank.call(double, 0, 21)?.map(|x| x.to_string());
///     assert_eq!(text.wait()?, "42");
///     rank.barrier()
/// })
/// .unwrap();
/// ```
#[must_use = "wait for it, or await it"]
#[doc(alias("future", "request", "then"))]
pub struct Completion<'r, T> {
    worker: &'r Worker,
    future: Pin<Box<dyn Future<Output = Result<T>> + 'r>>,
}

impl<'r, T> Completion<'r, T> {
    #[inline]
    pub(crate) fn new(worker: &'r Worker, future: impl Future<Output = Result<T>> + 'r) -> Self {
        Self { worker, future: Box::pin(future) }
    }

    /// Passes the result through `change`, which runs on the rank's own thread when the result is collected.
    pub fn map<U>(self, change: impl FnOnce(T) -> U + 'r) -> Completion<'r, U>
    where
        T: 'r,
    {
        Completion::new(self.worker, async move { self.future.await.map(change) })
    }

    /// Waits for the result.
    #[track_caller]
    pub fn wait(self) -> Result<T> {
        self.worker.block_on(self.future)
    }
}

impl<T> Future for Completion<'_, T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.future.as_mut().poll(cx)
    }
}

impl<T> std::fmt::Debug for Completion<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}

/// Gives an operation's handle its `map` and its `IntoFuture`. The handle has a `wait`, a `worker` and a future `end`.
macro_rules! completion {
    ($handle:ident<$type:ident: $bound:path> -> $output:ty) => {
        impl<'r, $type: $bound> IntoFuture for $handle<'r, $type> {
            type Output = $crate::Result<$output>;
            type IntoFuture = $crate::Completion<'r, $output>;

            #[inline]
            fn into_future(self) -> Self::IntoFuture {
                $crate::Completion::new(self.worker(), async move {
                    self.end().await?;
                    self.wait()
                })
            }
        }

        impl<'r, $type: $bound> $handle<'r, $type> {
            /// Makes it a [`Completion`](crate::Completion), whose result is passed through `change`.
            pub fn map<U>(self, change: impl FnOnce($output) -> U + 'r) -> $crate::Completion<'r, U> {
                self.into_future().map(change)
            }
        }
    };
}
pub(crate) use completion;

impl Rank {
    /// Runs a future on this thread until it ends. Meanwhile the rank waits as in any other call, so its handlers run.
    ///
    /// If only another thread can wake the future, that thread needs a [`ThreadHandle`](crate::ThreadHandle), or the wait may be
    /// reported as a deadlock.
    #[track_caller]
    pub fn block_on<T>(&self, future: impl IntoFuture<Output = Result<T>>) -> Result<T> {
        self.worker().block_on(future.into_future())
    }
}
