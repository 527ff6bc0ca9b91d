//! One-way messages from the rank's own thread.

use amlink_engine::record::{Payload, Tag};
use bytemuck::Pod;

use super::Rank;
#[cfg(doc)]
use crate::ErrorKind;
use crate::handlers::message::{Message, Slice};
use crate::{Handler, Reply, Result, SliceHandler, TrySendError};

impl Rank {
    /// Sends a one-way message, with no need to flush. It waits only while the way to `to` is full.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`] if there is no such rank; [`ErrorKind::Limit`] for a message larger than half
    /// of the host's memory; [`ErrorKind::Encoding`] if serde refuses it.
    #[inline(always)]
    #[track_caller]
    pub fn send<M: Message, R>(&self, handler: Handler<M, R>, to: usize, message: M) -> Result<()> {
        self.post_value(handler.name.key, to, handler.name.send(), message)
    }

    /// Sends a one-way message with a slice of any length, which may be used again as soon as this returns.
    ///
    /// # Errors
    /// As [`Rank::send`].
    #[inline(always)]
    #[track_caller]
    pub fn send_slice<M: Pod, X: Slice + ?Sized, R>(
        &self,
        handler: SliceHandler<M, X, R>,
        to: usize,
        message: M,
        items: &X,
    ) -> Result<()> {
        let payload = Payload::with_head(&message, items.bytes());
        self.worker().post(handler.name.key, to, handler.name.send(), payload)
    }

    /// Sends a one-way message unless that would have to wait, and then gives it back. A refusal for lack of
    /// room also polls, so a loop of tries makes progress.
    ///
    /// # Errors
    /// As [`Rank::send`]; and [`ErrorKind::Limit`] for a message that does not fit a quarter of a ring.
    #[inline]
    #[track_caller]
    pub fn try_send<M: Message, R>(
        &self,
        handler: Handler<M, R>,
        to: usize,
        message: M,
    ) -> Result<(), TrySendError<M>> {
        let (key, tag) = (handler.name.key, handler.name.send());
        let sent = message.encode().and_then(|bytes| {
            let payload = Payload::body(&bytes);
            if self.worker().push(key, to, tag, payload) {
                Ok(true)
            } else {
                self.worker().try_post(key, to, tag, payload)
            }
        });
        TrySendError::unless(sent, message)
    }

    /// Answers a call that a handler deferred.
    ///
    /// # Errors
    /// As [`Rank::send`]. The call then fails too.
    #[track_caller]
    pub fn reply<R: Message>(&self, mut reply: Reply<R>, value: R) -> Result<()> {
        if let Some((key, caller, tag)) = reply.address() {
            self.post_value(key, caller, tag, value)?;
            reply.answered();
        }
        Ok(())
    }

    /// The slow path takes the message by value, so that the fast path can keep it in a register.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn post_value<M: Message>(&self, key: u32, to: usize, tag: Tag, message: M) -> Result<()> {
        #[cold]
        #[inline(never)]
        #[track_caller]
        fn slowly<M: Message>(rank: &Rank, key: u32, to: usize, tag: Tag, message: M) -> Result<()> {
            rank.worker().post_slowly(key, to, tag, Payload::body(&message.encode()?))
        }
        if self.worker().push(key, to, tag, Payload::body(&message.encode()?)) {
            return Ok(());
        }
        slowly(self, key, to, tag, message)
    }
}
