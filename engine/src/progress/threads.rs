//! What a rank's other threads do: send on the lane that they share, and make calls that never wait.
//!
//! A call that finds the lane taken or full joins a backlog, and whoever next has the lane sends that first. So a thread's records
//! keep their order. With offload, the co-processor runs the step for as long as a call is outstanding. With `off`, polling a call does.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use amlink_nic::Sleeper;
use amlink_offload::Step;

use super::demand::request_for_threads;
use super::lane::Lane;
use super::shared::SharedState;
use super::wait::Wait;
use crate::completion::replies;
use crate::completion::thread_replies::ThreadReplies;
use crate::locks::{lock, try_lock};
use crate::outbox::fragments::{Advance, Fragments};
use crate::record::{Payload, Tag};
use crate::{Error, ErrorKind, Offload, Result};

struct Queued {
    to: usize,
    tag: Tag,
    payload: Vec<u8>,
    /// How far a long record has got.
    fragments: Option<Fragments>,
}

pub struct Threads {
    pub lane: Mutex<Lane>,
    /// Its lock is taken after the lane's. Only a holder of both takes a record from it.
    backlog: Mutex<VecDeque<Queued>>,
    /// Written under the backlog's lock. A thread sees its own writes, and the lane's lock shows it a record that is half sent.
    has_backlog: AtomicBool,
    pub(super) replies: Arc<ThreadReplies>,
    /// Calls have been made since the co-processor last asked for replies; and it expects none soon, so the next call must wake it.
    has_new_calls: AtomicBool,
    must_wake: AtomicBool,
    /// Each handle holds a clone.
    pub handles: Arc<()>,
    /// The rank has made a handle. Only the rank's own thread touches this.
    pub has_been_used: AtomicBool,
    /// The rank is finishing, so those threads may send no more; and it has gone, so no more replies will come.
    pub is_closed: AtomicBool,
    is_gone: AtomicBool,
}

impl Threads {
    pub(super) fn new(lane: Lane, replies: Arc<ThreadReplies>) -> Self {
        let (backlog, has_backlog, has_new_calls, handles, has_been_used, is_closed, is_gone) =
            Default::default();
        let (lane, must_wake) = (Mutex::new(lane), AtomicBool::new(true));
        Self {
            lane,
            backlog,
            has_backlog,
            replies,
            has_new_calls,
            must_wake,
            handles,
            has_been_used,
            is_closed,
            is_gone,
        }
    }

    #[inline(always)]
    pub(super) fn has_backlog(&self) -> bool {
        self.has_backlog.load(Relaxed)
    }

    /// The lane's position, unless something is being sent or has yet to be.
    pub(crate) fn position_if_idle(&self) -> Option<u64> {
        let lane = try_lock(&self.lane)?;
        lock(&self.backlog).is_empty().then(|| lane.position())
    }

    /// Sends what it can of the backlog's first `most` records, and returns how many have left.
    fn send_backlog(&self, lane: &Lane, most: usize) -> usize {
        let (mut backlog, mut sent) = (lock(&self.backlog), 0);
        while let Some(Queued { to, tag, payload, fragments }) = backlog.front_mut().filter(|_| sent < most) {
            let payload = Payload::body(payload);
            let advance = if payload.len() > lane.max_inline_bytes() {
                let start =
                    || (lane.counters.sent(payload.len()), Fragments::of_record(*tag, payload.len())).1;
                fragments.get_or_insert_with(start).advance(lane.outbound(), *to, &payload)
            } else if lane.push_if_room(*to, *tag, payload) {
                Advance::Finished
            } else {
                Advance::Blocked
            };
            match advance {
                Advance::Blocked => break,
                Advance::Partly => {}
                Advance::Finished => sent += usize::from(backlog.pop_front().is_some()),
            }
        }
        self.has_backlog.store(!backlog.is_empty(), Relaxed);
        sent
    }

    /// The same for all of it, if the lane is free. True if any record has left.
    #[cold]
    pub(super) fn try_send_backlog(&self) -> bool {
        try_lock(&self.lane).is_some_and(|lane| self.send_backlog(&lane, usize::MAX) > 0)
    }

    /// For a rank that has left its job.
    pub(crate) fn abandon_calls(&self) {
        self.is_gone.store(true, Relaxed);
        self.replies.wake_all();
    }
}

#[cold]
fn finished() -> Error {
    Error::new(ErrorKind::Stale, "this thread handle's rank has finished")
}

impl SharedState {
    /// The caller holds the lock of the lane or of the backlog. The last round of quiescence takes both after the flag is set, so
    /// it counts every record that gets past here.
    #[inline]
    fn check_open(&self) -> Result<()> {
        if self.threads.is_closed.load(Relaxed) { self.job.check().and(Err(finished())) } else { Ok(()) }
    }

    /// Sends a record on the threads' lane, and waits while there is no room.
    #[inline]
    #[track_caller]
    pub fn send_for_thread(&self, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        let lane = lock(&self.threads.lane);
        self.check_open()?;
        if self.threads.has_backlog() {
            self.await_backlog(&lane)?;
        }
        if lane.push(to, tag, payload) { Ok(()) } else { lane.send(self, to, tag, payload) }
    }

    #[cold]
    #[track_caller]
    fn await_backlog(&self, lane: &Lane) -> Result<()> {
        let mut left = lock(&self.threads.backlog).len();
        let wait = Wait { role: lane.role, ..Wait::for_room(None) };
        self.wait(lane, wait, |_| {
            left -= self.threads.send_backlog(lane, left);
            Ok((left == 0).then_some(()))
        })
    }

    /// Sends a short record for a rank that exists, unless that would have to wait.
    fn push_for_thread(&self, to: usize, tag: Tag, payload: Payload<'_>) -> Result<bool> {
        let Some(lane) = try_lock(&self.threads.lane) else { return Ok(false) };
        self.check_open()?;
        if self.threads.has_backlog() {
            self.threads.send_backlog(&lane, usize::MAX);
        }
        Ok(!self.threads.has_backlog()
            && payload.len() <= lane.max_inline_bytes()
            && (lane.push(to, tag, payload) || lane.push_if_room(to, tag, payload)))
    }

    /// The same with the checks of a `try_send`. A refusal gets the queues moving, so a loop of tries makes progress.
    pub fn try_send_for_thread(&self, to: usize, tag: Tag, payload: Payload<'_>) -> Result<bool> {
        self.job.check_send(to, payload.len())?;
        super::lane::check_short(payload.len(), self.job.shm.geometry().max_inline_bytes())?;
        let is_sent = self.push_for_thread(to, tag, payload)?;
        if !is_sent && self.offload == Offload::Off {
            self.step_for_thread();
        } else if !is_sent {
            self.job.transmit();
            request_for_threads(self, true);
        }
        Ok(is_sent)
    }

    /// Runs the step on a thread that has no co-processor to do so.
    fn step_for_thread(&self) {
        if self.try_engine().is_some_and(|mut engine| self.step_with(&mut engine) == Step::Worked) {
            return self.tell_rank();
        }
        self.job.transmit();
        self.health.check_for_dead_ranks();
        if !self.alone.load(Relaxed) {
            std::thread::yield_now();
        }
    }

    /// Sends a record whose reply is collected with the ticket that this returns. It never waits.
    pub fn call_for_thread(
        &self,
        to: usize,
        send: impl FnOnce(u32, &dyn Fn(Tag, Payload<'_>) -> Result<()>) -> Result<()>,
    ) -> Result<u32> {
        let threads = &self.threads;
        let ticket = threads.replies.begin()?;
        send(ticket, &|tag, payload| self.queue_for_thread(to, tag, payload))
            .inspect_err(|_| threads.replies.cancel(ticket))?;
        if self.offload != Offload::Off {
            threads.has_new_calls.store(true, Relaxed);
            // The co-processor sets `must_wake`, fences, and looks at the lane. We have written the lane, fence, and read the flag.
            fence(SeqCst);
            if threads.must_wake.load(Relaxed) && threads.must_wake.swap(false, Relaxed) {
                self.job.endpoint.bell().wake(Sleeper::Coprocessor);
            }
        }
        Ok(ticket)
    }

    fn queue_for_thread(&self, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        self.job.check_send(to, payload.len())?;
        if self.push_for_thread(to, tag, payload)? {
            return Ok(());
        }
        let padding = &[0; 8][..payload.head.len().next_multiple_of(8) - payload.head.len()];
        let queued =
            Queued { to, tag, payload: [payload.head, padding, payload.body].concat(), fragments: None };
        let mut backlog = lock(&self.threads.backlog);
        self.check_open()?;
        backlog.push_back(queued);
        self.threads.has_backlog.store(true, Relaxed);
        Ok(())
    }

    /// Gives `read` the reply from `peer` to a thread's call, once it has come. When this is ready, the ticket is spent.
    pub fn poll_for_thread<T>(
        &self,
        (ticket, peer): (u32, usize),
        waker: &Waker,
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Poll<Result<T>> {
        let (replies, is_driver) = (&self.threads.replies, self.offload == Offload::Off);
        if let Some((outcome, payload)) = replies.poll(ticket, if is_driver { Waker::noop() } else { waker })
        {
            return Poll::Ready(replies::open(outcome, &payload, peer).and_then(read));
        }
        let is_gone = self.threads.is_gone.load(Relaxed);
        if let Err(error) = self.job.check().and(if is_gone { Err(finished()) } else { Ok(()) }) {
            replies.detach(ticket);
            return Poll::Ready(Err(error));
        }
        if is_driver {
            self.step_for_thread();
            waker.wake_by_ref();
        }
        Poll::Pending
    }

    /// Discards the reply to a thread's call.
    pub fn detach_for_thread(&self, ticket: u32) {
        self.threads.replies.detach(ticket);
    }

    /// [`amlink_offload::Stepper::request_replies`].
    pub(super) fn request_thread_replies(&self, will_sleep: bool) {
        let threads = &self.threads;
        let has_new_calls = threads.has_new_calls.load(Relaxed) && threads.has_new_calls.swap(false, Relaxed);
        if !has_new_calls && !will_sleep {
            return;
        }
        threads.must_wake.store(true, Relaxed);
        fence(SeqCst);
        if !threads.replies.is_awaited() {
            return;
        }
        self.health.check_for_dead_ranks();
        if self.job.check().is_err() {
            return threads.replies.wake_all();
        }
        threads.has_backlog().then(|| threads.try_send_backlog());
        self.job.transmit();
        request_for_threads(self, false);
    }
}
