//! Sending from the rank's own thread.

use std::panic::Location;

use super::Worker;
use crate::Result;
use crate::error::foreign_handle;
use crate::profiler::handlers::clock;
use crate::profiler::{CallSite, Way};
use crate::progress::lane::check_short;
use crate::progress::worker::InHandler;
use crate::record::{Payload, Tag, kind};

impl Worker {
    /// Sends two words of the library's own. The slow path takes them by value, so that the fast path can keep them in registers.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn post_pair(&self, to: usize, tag: Tag, words: [u64; 2]) -> Result<()> {
        #[cold]
        #[inline(never)]
        #[track_caller]
        fn slowly(worker: &Worker, to: usize, tag: Tag, first: u64, second: u64) -> Result<()> {
            worker.post_slowly(worker.key.get(), to, tag, Payload::words(&[first, second]))
        }
        if self.lane.push(to, tag, Payload::words(&words)) {
            Ok(())
        } else {
            slowly(self, to, tag, words[0], words[1])
        }
    }

    /// Lets the profiler, if there is one, time a message that a protocol is about to send.
    #[inline(always)]
    pub fn stamp(&self, to: usize) {
        if self.shared.profiler.is_some() {
            self.send_stamp(to);
        }
    }

    /// Tells the profiler, if there is one, of a message or an access that a protocol makes.
    #[inline(always)]
    pub fn note_at(&self, at: CallSite, to: usize, bytes: usize, is_direct: bool) {
        if let Some(profiler) = &self.shared.profiler {
            if is_direct {
                profiler.note_direct(at, to, bytes)
            } else {
                profiler.note(at, to, bytes, Way::Sent)
            }
        }
    }

    #[inline(always)]
    pub fn push(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> bool {
        key == self.key.get() && self.lane.push(to, tag, payload)
    }

    #[inline(always)]
    #[track_caller]
    pub fn post(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        if self.push(key, to, tag, payload) { Ok(()) } else { self.post_slowly(key, to, tag, payload) }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    pub fn post_slowly(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        self.check_key(key)?;
        if self.shared.profiler.is_some() && key == self.shared.job.key {
            self.note(to, payload.len(), if tag.kind() == kind::CALL { Way::Called } else { Way::Sent });
            if self.key.get() != 0 && self.lane.push(to, tag, payload) {
                return Ok(());
            }
        }
        if let Some(outbox) = &mut *self.lent_outbox.borrow_mut() {
            return self.shared.job.check_send(to, 0).and_then(|()| outbox.send(to, tag, payload));
        }
        self.may_wait("a rank's `send`")?;
        self.lane.send(&self.shared, to, tag, payload)
    }

    #[cold]
    #[track_caller]
    pub fn try_post(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<bool> {
        self.check_key(key)?;
        self.shared.job.check_send(to, payload.len())?;
        let len = payload.len();
        check_short(len, self.lane.max_inline_bytes())?;
        if InHandler::now() {
            return self.post_slowly(key, to, tag, payload).map(|()| true);
        }
        let sent = self.lane.push_if_room(to, tag, payload);
        if let Some(profiler) = self.shared.profiler.as_ref().filter(|_| sent) {
            profiler.note(Location::caller(), to, len, Way::Sent);
        }
        self.poll("`try_send`")?;
        Ok(sent)
    }

    /// Tells the profiler of a record that is about to be sent, and now and then sends its time ahead of it.
    #[track_caller]
    pub fn note(&self, to: usize, bytes: usize, way: Way) {
        let Some(profiler) = &self.shared.profiler else { return };
        profiler.note(Location::caller(), to, bytes, way);
        if self.is_stamp_due(to) {
            self.lane.push_if_room(to, Tag::STAMP, Payload::words(&[clock()]));
        }
    }

    /// Now and then sends the time ahead of a record that a protocol is about to send.
    #[cold]
    fn send_stamp(&self, to: usize) {
        if self.is_stamp_due(to) {
            // This send fails only if the job has ended, which the protocol's own send then reports.
            let _ = self.engine().outbox_mut().send(to, Tag::STAMP, Payload::words(&[clock()]));
        }
    }

    /// Only ranks on one host share a clock.
    fn is_stamp_due(&self, to: usize) -> bool {
        self.shared.profiler.as_ref().is_some_and(|profiler| profiler.is_stamp_due())
            && !InHandler::now()
            && self.shared.job.neighbours.ranks.binary_search(&to).is_ok()
    }

    pub fn check_key(&self, key: u32) -> Result<()> {
        if key == self.shared.job.key || key == self.shared.job.unborrowed_key() {
            Ok(())
        } else {
            Err(foreign_handle("handler or reply"))
        }
    }
}
