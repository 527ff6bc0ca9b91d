//! Calls: messages whose handler's result comes back.

use std::marker::PhantomData;
use std::time::Duration;

use amlink_engine::progress::call::Call;
use amlink_engine::progress::step::InHandler;
use amlink_engine::progress::worker::Worker;
use amlink_engine::record::{Payload, Tag, kind};
use bytemuck::Pod;

use super::Rank;
#[cfg(doc)]
use crate::ErrorKind;
use crate::future::completion::completion;
use crate::handlers::message::{Message, Slice};
use crate::{Handler, Result, SliceHandler};

/// A call whose reply has not been collected. It can be waited for or awaited. Dropping it discards the reply; the handler still runs.
///
/// ```
/// amlink_am::run(|rank| {
///     let plus_one = rank.handler((), |(), x: usize, _cx| x + 1)?;
///     let calls = [rank.call(plus_one, 0, 10)?, rank.call(plus_one, 0, 20)?]; // both are in flight
///     assert_eq!(calls.into_iter().map(|call| call.wait()).sum::<amlink_am::Result<usize>>()?, 32);
///     rank.barrier()
/// })?;
/// # Ok::<(), amlink_am::Error>(())
/// ```
#[must_use = "wait for the reply, or use `send`"]
#[derive(Debug)]
#[doc(alias("request", "future"))]
pub struct Pending<'r, R> {
    pub(crate) call: Call<'r>,
    _type: PhantomData<fn() -> R>,
}

impl Rank {
    /// Sends a message, and returns a handle on the handler's reply. Many calls can be outstanding.
    ///
    /// # Errors
    /// As [`Rank::send`]; and [`ErrorKind::Limit`] with 2²⁴ calls outstanding.
    #[inline(always)]
    #[track_caller]
    pub fn call<M: Message, R: Message>(
        &self,
        handler: Handler<M, R>,
        to: usize,
        message: M,
    ) -> Result<Pending<'_, R>> {
        let call = self.worker().begin_call(to)?;
        let sent = self.post_value(
            handler.name.key,
            to,
            Tag::new(kind::CALL, handler.name.id, call.ticket()),
            message,
        );
        Ok(Pending { call: call.confirm(sent)?, _type: PhantomData })
    }

    /// [`Rank::call`] with a slice of any length.
    ///
    /// # Errors
    /// As [`Rank::call`].
    #[inline]
    #[track_caller]
    pub fn call_slice<M: Pod, X: Slice + ?Sized, R: Message>(
        &self,
        handler: SliceHandler<M, X, R>,
        to: usize,
        message: M,
        items: &X,
    ) -> Result<Pending<'_, R>> {
        let payload = Payload::with_head(&message, items.bytes());
        let call = self.worker().begin_call(to)?;
        let sent = self.worker().post(
            handler.name.key,
            to,
            Tag::new(kind::CALL, handler.name.id, call.ticket()),
            payload,
        );
        Ok(Pending { call: call.confirm(sent)?, _type: PhantomData })
    }
}

impl<R: Message> Pending<'_, R> {
    /// Waits for the reply.
    ///
    /// # Errors
    /// [`ErrorKind::NoReply`] if the handler dropped its [`Reply`](crate::Reply); [`ErrorKind::Encoding`] if serde
    /// refuses the reply; and any error that the handler [returned](Rank::try_handler).
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<R> {
        // Decoding runs the user's serde code while the engine is held.
        self.call.wait_with(|bytes| (InHandler::enter(), R::decode(bytes)).1)
    }
}

completion!(Pending<R: Message> -> R);

impl<'r, R> Pending<'r, R> {
    fn worker(&self) -> &'r Worker {
        self.call.worker()
    }

    fn end(&self) -> impl Future<Output = Result<()>> {
        self.call.arrival()
    }

    /// Polls once, and returns whether the reply is here, so that [`Pending::wait`] would not wait.
    pub fn test(&self) -> Result<bool> {
        self.call.test()
    }

    /// Waits at most `limit`, and returns whether the reply is here. The call stays outstanding either way.
    #[track_caller]
    pub fn wait_timeout(&self, limit: Duration) -> Result<bool> {
        self.call.wait_timeout(limit)
    }
}

#[cfg(test)]
mod tests {
    use crate::ErrorKind;

    #[test]
    fn the_last_ticket_is_used_again_once_its_call_has_ended_even_if_that_was_dropped() {
        crate::testing::job(1, |rank| {
            let echo = rank.handler((), |(), x: u64, _| x)?;
            rank.worker().use_up_tickets();
            for x in 0..3 {
                let last = rank.call(echo, 0, x)?;
                assert_eq!(rank.call(echo, 0, x).unwrap_err().kind(), ErrorKind::Limit);
                assert_eq!(last.wait()?, x);
                drop(rank.call(echo, 0, 9)?);
                rank.quiesce()?;
            }
            Ok(())
        })
        .unwrap();
    }
}
