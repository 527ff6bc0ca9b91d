//! One-way messages from the rank's own thread.

use super::Rank;
use crate::handlers::message::{Message, Slice};
use crate::profile::Way;
use crate::profile::handlers::clock;
use crate::progress::engine::InHandler;
use crate::progress::record::{Kind, Payload, Tag};
use crate::{Error, ErrorKind, Handler, Reply, Result, SliceHandler, TrySendError};
use bytemuck::Pod;
use std::panic::Location;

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
        let payload = Payload { head: bytemuck::bytes_of(&message), body: items.bytes() };
        self.post(handler.name.key, to, handler.name.send(), payload)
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
            if self.push(key, to, tag, payload) { Ok(true) } else { self.try_post(key, to, tag, payload) }
        });
        match sent {
            Ok(true) => Ok(()),
            Ok(false) => Err(TrySendError::Full(message)),
            Err(error) => Err(TrySendError::Refused(message, error)),
        }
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

    #[inline(always)]
    fn push(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> bool {
        key == self.key.get() && self.lane.push(to, tag, payload)
    }

    /// The slow path takes the message by value, so that the fast one can keep it in a register.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn post_value<M: Message>(&self, key: u32, to: usize, tag: Tag, message: M) -> Result<()> {
        #[cold]
        #[inline(never)]
        #[track_caller]
        fn slowly<M: Message>(rank: &Rank, key: u32, to: usize, tag: Tag, message: M) -> Result<()> {
            rank.post_slowly(key, to, tag, Payload::body(&message.encode()?))
        }
        if self.push(key, to, tag, Payload::body(&message.encode()?)) {
            return Ok(());
        }
        slowly(self, key, to, tag, message)
    }

    #[inline(always)]
    #[track_caller]
    pub(crate) fn post(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        if self.push(key, to, tag, payload) { Ok(()) } else { self.post_slowly(key, to, tag, payload) }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn post_slowly(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        self.check_key(key)?;
        if self.hub.profiler.is_some() && key == self.hub.member.key {
            self.note(to, payload.len(), if tag.kind() == Kind::Call { Way::Called } else { Way::Sent });
            if self.key.get() != 0 && self.lane.push(to, tag, payload) {
                return Ok(());
            }
        }
        if let Some(outbox) = &mut *self.lent_outbox.borrow_mut() {
            return outbox.send(to, tag, payload);
        }
        self.may_wait("a rank's `send`")?;
        self.lane.send(&self.hub, to, tag, payload)
    }

    #[cold]
    #[track_caller]
    fn try_post(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<bool> {
        self.check_key(key)?;
        self.hub.member.check_send(to, payload.len())?;
        let (len, limit) = (payload.len(), self.lane.max_inline_bytes());
        if len > limit {
            let message =
                format!("`try_send` takes at most {limit} bytes with these rings, and the message has {len}");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        if InHandler::now() {
            return self.post_slowly(key, to, tag, payload).map(|()| true);
        }
        let sent = self.lane.push_if_room(to, tag, payload);
        if let Some(profiler) = self.hub.profiler.as_ref().filter(|_| sent) {
            profiler.note(Location::caller(), to, len, Way::Sent);
        }
        self.poll_once();
        Ok(sent)
    }

    /// Tells the profiler of a record that is about to be sent, and now and then sends its time ahead of it.
    #[track_caller]
    pub(crate) fn note(&self, to: usize, bytes: usize, way: Way) {
        let Some(profiler) = &self.hub.profiler else { return };
        profiler.note(Location::caller(), to, bytes, way);
        if self.is_stamp_due(to) {
            self.lane.push_if_room(to, Tag::STAMP, Payload::words(&[clock()]));
        }
    }

    /// Now and then sends the time ahead of a record that the layer is about to send.
    #[cold]
    pub(crate) fn stamp_for_layer(&self, to: usize) {
        if self.is_stamp_due(to) {
            // It can fail only by ending the job, which the layer's own send then reports.
            let _ = self.hub.engine().outbox_mut().send(to, Tag::STAMP, Payload::words(&[clock()]));
        }
    }

    /// Only ranks on one host share a clock.
    fn is_stamp_due(&self, to: usize) -> bool {
        self.hub.profiler.as_ref().is_some_and(|profiler| profiler.is_stamp_due())
            && !InHandler::now()
            && self.hub.member.neighbours.ranks.binary_search(&to).is_ok()
    }

    pub(crate) fn check_key(&self, key: u32) -> Result<()> {
        if key == self.hub.member.key || key == self.hub.member.resting_key() {
            Ok(())
        } else {
            Err(Error::foreign("handler or reply"))
        }
    }
}
