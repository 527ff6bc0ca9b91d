//! The receiving half of the connection table: it moves bytes from streams into inboxes.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::ConnectionTable;
use crate::ReceiveQueue;
use crate::net::stream::peer::Delivery;
use crate::net::stream::table::LinkState;
use crate::net::stream::{BATCH, Event, Op};
use crate::queue::inbox::Malformed;

/// The most that one batch takes, and one receive, before it is known where the bytes belong.
const STAGING_BYTES: usize = 256 << 10;
const PART_BYTES: usize = 64 << 10;
/// The rest of a frame goes straight into its inbox if it is this long.
const DIRECT_BYTES: usize = 16 << 10;
/// After this many receives in a row from one peer, its socket is read without asking the poller first. Not in the middle
/// of a frame, where a read that finds nothing would only contend with the kernel's delivery.
const STREAK: u32 = 4;
/// While one peer has such a streak, or while all sockets are quiet, the poller is asked only this often. That keeps system calls out
/// of a conversation through shared memory.
const POLL_PERIOD: Duration = Duration::from_micros(5);
const QUIET_AFTER: Duration = Duration::from_millis(1);
const TIMER_PERIOD: Duration = Duration::from_millis(250);

pub struct Receiver {
    /// A part for each receive of a batch.
    staging: Box<[u8]>,
    /// The peer that was last heard from, when, and how many times running.
    last: usize,
    heard: Instant,
    streak: u32,
    events: Vec<Event>,
    polled: Instant,
    timers_checked: Instant,
}

impl Receiver {
    pub fn new() -> Self {
        let (staging, now) = (vec![0; STAGING_BYTES].into(), Instant::now());
        Self { staging, events: Vec::new(), last: 0, heard: now, streak: 0, polled: now, timers_checked: now }
    }
}

impl ConnectionTable {
    /// Reads once from each socket of one batch. True if anything but best-effort control messages came.
    pub fn receive(&mut self, receive_queues: &mut Vec<ReceiveQueue>) -> bool {
        let (now, receiver) = (Instant::now(), &mut self.receiver);
        if now < receiver.polled + POLL_PERIOD {
            let last = receiver.last;
            if now > receiver.heard + QUIET_AFTER {
                return false;
            } else if receiver.streak >= STREAK
                && self.peers.contains(last)
                && self.parsers[last].is_between_frames()
            {
                return self.read(&mut [last], true, now, receive_queues);
            }
        }
        receiver.polled = now;
        let (mut events, mut ready, mut len) = (std::mem::take(&mut receiver.events), [0; BATCH], 0);
        self.streams.poll(&mut events);
        if now > receiver.timers_checked + TIMER_PERIOD {
            receiver.timers_checked = now;
            self.free_idle_buffers();
            self.streams.check_timers(&mut events);
            self.report_refusal_after(super::REFUSAL_GRACE);
        }
        for index in events.drain(..).filter_map(|event| self.handle_event(event)) {
            (ready[len], len) = (index, len + 1);
        }
        self.receiver.events = events;
        len > 0 && self.read(&mut ready[..len], false, now, receive_queues)
    }

    fn read(
        &mut self,
        ready: &mut [usize],
        guess: bool,
        now: Instant,
        receive_queues: &mut Vec<ReceiveQueue>,
    ) -> bool {
        let (mut moved, mut len) = (false, 0);
        for at in 0..ready.len() {
            let (index, shared) = (ready[at], &*self.shared);
            let (peer, parser) = (&mut self.peers[index], &mut self.parsers[index]);
            if peer.link != LinkState::Up || peer.is_ahead(receive_queues) {
                continue;
            }
            let lane = parser.lane().zip(parser.lane().and_then(|lane| peer.receive_queues[lane as usize]));
            let room = lane.map(|(lane, queue)| (lane, receive_queues[queue as usize].inbox().room()));
            let Some((lane, room)) = room.filter(|(_, room)| room.len() >= DIRECT_BYTES) else {
                (ready[len], len) = (index, len + 1);
                continue;
            };
            let outcome = self.streams.run(&mut [Op::Receive(peer.stream, room)].into_iter(), false)[0];
            let (before, inboxes) = (peer.frames_heard, &mut self.inboxes);
            let parsed = parser.filled(
                lane,
                outcome.unwrap_or(0),
                &mut Delivery { peer: (peer, index), inboxes, receive_queues, shared },
            );
            moved |= self.conclude(index, (outcome, parsed), before, now);
        }
        let streams = ready[..len].iter().map(|&index| self.peers[index].stream);
        let part = PART_BYTES.min(STAGING_BYTES / len.max(1));
        let rooms = self.receiver.staging.chunks_mut(part);
        let outcomes =
            self.streams.run(&mut streams.zip(rooms).map(|(stream, room)| Op::Receive(stream, room)), guess);
        for (at, (&index, outcome)) in ready[..len].iter().zip(outcomes).enumerate() {
            let bytes = &self.receiver.staging[at * part..][..outcome.unwrap_or(0)];
            let (peer, parser) = (&mut self.peers[index], &mut self.parsers[index]);
            let (before, inboxes, shared) = (peer.frames_heard, &mut self.inboxes, &*self.shared);
            let parsed =
                parser.feed(bytes, &mut Delivery { peer: (peer, index), inboxes, receive_queues, shared });
            let news = peer.frames_heard != before || parser.lane().is_some();
            moved |= self.conclude(index, (outcome, parsed), before, now) && news;
        }
        moved
    }

    /// Counts the frames that a receive has brought since there were `frames_before`, and deals with the end of the stream, if it found
    /// that. True if it brought bytes.
    fn conclude(
        &mut self,
        index: usize,
        received: (Result<usize, Errno>, Result<(), Malformed>),
        frames_before: u64,
        now: Instant,
    ) -> bool {
        let (peer, receiver) = (&self.peers[index], &mut self.receiver);
        if !peer.is_remote {
            self.counters.balance = self.counters.balance.wrapping_sub(peer.frames_heard - frames_before);
        }
        let error = match received {
            (Err(Errno::AGAIN | Errno::INTR), _) => return false,
            (_, Err(Malformed(what))) => {
                std::io::Error::new(ErrorKind::InvalidData, format!("it sent {what}"))
            }
            (Ok(1..), _) if !peer.heard_last => {
                receiver.streak = if receiver.last == index { receiver.streak.saturating_add(1) } else { 1 };
                (receiver.last, receiver.heard) = (index, now);
                peer.suspension.is_heard.then(|| self.activate(index));
                return true;
            }
            (Ok(0), _)
                if peer.suspension.is_heard
                    && peer.suspension.said_at.is_some()
                    && peer.queue.waiting().is_empty() =>
            {
                self.streams.close(peer.stream);
                self.end_suspension(index);
                return true;
            }
            (outcome, _) => peer.error.or(outcome.err()).unwrap_or(Errno::CONNRESET).into(),
        };
        self.lose(index, error);
        true
    }

    /// Counts what has been consumed, returns the credit that is due, and takes away the receive queues that are empty.
    pub fn give_credit(&mut self, receive_queues: &mut Vec<ReceiveQueue>) {
        for at in (0..receive_queues.len()).rev() {
            let (index, lane) = (self.inboxes.owners[at], receive_queues[at].lane());
            let (peer, bytes) = (&mut self.peers[index], receive_queues[at].inbox().take_consumed());
            if bytes > 0 {
                self.counters.consumed =
                    self.counters.consumed.wrapping_add(if peer.is_remote { 0 } else { bytes as u64 });
                (peer.owed[lane as usize], peer.is_being_consumed) =
                    (peer.owed[lane as usize] + bytes as u32, true);
                peer.return_credit(peer.window / 4).then(|| self.activate(index));
            }
            if receive_queues[at].inbox().is_empty() {
                self.remove_queue(receive_queues, at);
            }
        }
    }

    pub(super) fn remove_queue(&mut self, receive_queues: &mut Vec<ReceiveQueue>, at: usize) {
        self.peers[self.inboxes.owners[at]].receive_queues[receive_queues[at].lane() as usize] = None;

        self.inboxes.remove(receive_queues, at);
        if let Some(moved) = receive_queues.get(at) {
            self.peers[self.inboxes.owners[at]].receive_queues[moved.lane() as usize] = Some(at as u32);
        }
    }
}
