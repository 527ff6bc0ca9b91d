//! Sending from the rank's own thread.

use std::panic::Location;

use super::Worker;
use crate::Result;
use crate::error::foreign_handle;
use crate::progress::lane::check_short;
use crate::progress::worker::InHandler;
use crate::record::{Payload, Tag};

impl Worker {
    /// Sends two words of the library's own. The slow path takes them by value, so that the fast path can keep them in registers.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn post_pair(&self, to: usize, tag: Tag, words: [u64; 2]) -> Result<()> {
        #[cold]
        #[inline(never)]
        #[track_caller]
        fn slowly(worker: &Worker, to: usize, tag: Tag, first: u64, second: u64) -> Result<()> {
            worker.post_any_way(worker.key.get(), to, tag, Payload::words(&[first, second]))
        }
        if self.lane.push(to, tag, Payload::words(&words)) {
            Ok(())
        } else {
            slowly(self, to, tag, words[0], words[1])
        }
    }

    #[inline(always)]
    pub fn push(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> bool {
        key == self.key.get() && self.lane.push(to, tag, payload)
    }

    #[inline(always)]
    #[track_caller]
    pub fn post(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        #[cold]
        #[inline(never)]
        #[track_caller]
        fn slowly(worker: &Worker, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
            worker.post_slowly(key, to, tag, payload)
        }
        if self.push(key, to, tag, payload) { Ok(()) } else { slowly(self, key, to, tag, payload) }
    }

    /// For a record that [`Self::push`] has refused. Under the profiler that is every record of the program's, so the caller
    /// inlines this into a function of its own that knows the payload's length.
    #[inline(always)]
    #[track_caller]
    pub fn post_slowly(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        match self.shared.profiler.as_deref().filter(|_| key == self.shared.job.key) {
            Some(profiler) if self.push_counted(profiler, Location::caller(), to, tag, payload) => Ok(()),
            _ => self.post_any_way(key, to, tag, payload),
        }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn post_any_way(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        self.check_key(key)?;
        if let Some(outbox) = &mut *self.lent_outbox.borrow_mut() {
            return self.shared.job.check_send(to, 0).and_then(|()| outbox.send(to, tag, payload));
        }
        self.may_wait("a rank's `send`")?;
        self.lane.send(&self.shared, to, tag, payload)
    }

    #[cold]
    #[track_caller]
    pub fn try_post(&self, key: u32, to: usize, tag: Tag, payload: Payload<'_>) -> Result<bool> {
        self.end_burst();
        self.check_key(key)?;
        self.shared.job.check_send(to, payload.len())?;
        let len = payload.len();
        check_short(len, self.lane.max_inline_bytes())?;
        if InHandler::now() {
            return self.post(key, to, tag, payload).map(|()| true);
        }
        let sent = self.lane.push_if_room(to, tag, payload);
        if sent {
            self.note_line(Location::caller(), to, len, false);
            self.note_protocol(None);
        }
        self.poll("`try_send`")?;
        Ok(sent)
    }

    pub fn check_key(&self, key: u32) -> Result<()> {
        if key == self.shared.job.key || key == self.shared.job.unborrowed_key() {
            Ok(())
        } else {
            Err(foreign_handle("handler or reply"))
        }
    }
}
