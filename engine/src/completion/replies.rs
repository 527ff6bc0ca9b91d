//! Where replies wait for their callers, by ticket.
//!
//! A reply of one word goes into a log, which the rank's thread moves to a table of its own whenever it holds the
//! engine. So collecting many of them takes the lock once.

use std::task::{Poll, Waker};

use crate::buffer::{Lease, Scopes};
use crate::completion::Completion;
use crate::record::{ANSWERED, DROPPED, FAILED, MAX_CALLS, Tag, split_words};
use crate::{Error, ErrorKind, Result};

/// A slot keeps a buffer up to this size for its next reply.
const MAX_KEPT_BYTES: usize = 256;

/// The payload of a reply that has [`FAILED`].
#[cold]
pub fn encode_failure(error: &Error) -> Vec<u8> {
    [&[error.kind() as u8], error.to_string().as_bytes()].concat()
}

/// The answer in a reply from `peer`, or the error that it stands for.
#[inline]
pub fn open(outcome: u32, payload: &[u8], peer: usize) -> Result<&[u8]> {
    #[cold]
    fn failure(outcome: u32, payload: &[u8], peer: usize) -> Error {
        match (outcome, payload) {
            (FAILED, [kind, text @ ..]) => {
                Error::new(ErrorKind::of_code((*kind).into()), String::from_utf8_lossy(text))
            }
            _ => Error::new(ErrorKind::NoReply, format!("the handler at rank {peer} dropped its reply")),
        }
    }
    if matches!(outcome, DROPPED | FAILED) { Err(failure(outcome, payload, peer)) } else { Ok(payload) }
}

#[cold]
pub fn too_many_calls() -> Error {
    Error::new(ErrorKind::Limit, format!("{MAX_CALLS} calls and gets are outstanding, which is the limit"))
}

#[derive(Default)]
struct Slot {
    completion: Completion,
    outcome: u32,
    bytes: Vec<u8>,
    /// The buffer of a long get, unless the network has it.
    lease: Option<Lease>,
}

/// The replies that the step has received. They are under the engine's lock.
#[derive(Default)]
pub struct Replies {
    slots: Vec<Slot>,
    /// Tickets and their words.
    log: Vec<[u64; 2]>,
    /// The calls that have a waker. While there are any, every reply goes to its slot.
    watched: usize,
}

impl Replies {
    #[inline(always)]
    pub fn accept_word(&mut self, payload: &[u8]) {
        if self.watched == 0 {
            self.log.push(split_words(payload).0)
        } else {
            self.accept_watched_word(payload)
        }
    }

    #[cold]
    fn accept_watched_word(&mut self, payload: &[u8]) {
        let ([ticket], word) = split_words(payload);
        self.accept(Tag::reply(ANSWERED, ticket as u32), word);
    }

    #[inline]
    pub fn accept(&mut self, tag: Tag, payload: &[u8]) {
        if let (Ok(word), 0, ANSWERED) = (payload.try_into(), self.watched, tag.outcome()) {
            return self.log.push([tag.token().into(), u64::from_ne_bytes(word)]);
        }
        let slot = self.slot(tag.token());
        let was_watched = slot.completion.waker.is_some();
        slot.outcome = tag.outcome();
        slot.bytes.extend_from_slice(payload);
        slot.completion.complete();
        self.watched -= usize::from(was_watched);
    }

    /// Keeps a buffer with a call's reply, and returns the one that was there.
    pub fn keep(&mut self, ticket: u32, lease: Option<Lease>) -> Option<Lease> {
        std::mem::replace(&mut self.slot(ticket).lease, lease)
    }

    /// Copies a fragment into the buffer of the long get that it answers, if there is one. That get's reply is then empty.
    #[inline]
    pub fn land(&mut self, fragment: &[u8], scopes: &Scopes) -> Option<Result<()>> {
        let ([tag, len, offset], data) = split_words(fragment);
        let tag = Some(Tag(tag)).filter(|&tag| tag == Tag::reply(ANSWERED, tag.token()))?;
        let lease = self.slots.get_mut(tag.token() as usize)?.lease.as_mut()?;
        let landed = scopes.open(lease).map(|buffer| buffer.copy_in(offset as usize, data));
        if offset + data.len() as u64 == len {
            self.accept(tag, &[]);
        }
        Some(landed)
    }

    fn slot(&mut self, ticket: u32) -> &mut Slot {
        self.slots.resize_with(self.slots.len().max(ticket as usize + 1), Slot::default);
        &mut self.slots[ticket as usize]
    }
}

/// The one-word replies that the rank's thread has taken over, with an entry for every ticket ever issued.
#[derive(Default)]
pub struct Words(pub Vec<Option<u64>>);

impl Words {
    #[inline(always)]
    pub fn take_word(&mut self, ticket: u32) -> Option<[u8; 8]> {
        self.0[ticket as usize].take().map(u64::to_ne_bytes)
    }

    #[inline]
    pub fn has(&mut self, replies: &mut Replies, ticket: u32) -> bool {
        replies.log.drain(..).for_each(|[ticket, word]| self.0[ticket as usize] = Some(word));
        self.0[ticket as usize].is_some()
            || replies.slots.get(ticket as usize).is_some_and(|slot| slot.completion.is_complete())
    }

    /// As [`Completion::poll`].
    pub fn poll(&mut self, replies: &mut Replies, ticket: u32, waker: &Waker) -> Poll<()> {
        if self.has(replies, ticket) {
            return Poll::Ready(());
        }
        replies.watched += usize::from(replies.slot(ticket).completion.waker.is_none());
        replies.slot(ticket).completion.poll(waker)
    }

    /// Frees a ticket whose reply has arrived. `read` gets its outcome and its payload.
    #[inline]
    pub fn take<T>(
        &mut self,
        replies: &mut Replies,
        ticket: u32,
        read: impl FnOnce(u32, &[u8]) -> T,
    ) -> Option<T> {
        if !self.has(replies, ticket) {
            return None;
        }
        if let Some(word) = self.take_word(ticket) {
            return Some(read(ANSWERED, &word));
        }
        let slot = &mut replies.slots[ticket as usize];
        let value = read(slot.outcome, &slot.bytes);
        (slot.completion, slot.lease) = Default::default();
        slot.bytes.clear();
        slot.bytes.shrink_to(MAX_KEPT_BYTES);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    struct Wakes(AtomicUsize);

    impl std::task::Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn a_reply_of_any_form_wakes_its_call_once_and_words_then_use_the_log_again() {
        let (mut replies, mut words, wakes) =
            (Replies::default(), Words(vec![None; 3]), Arc::new(Wakes(0.into())));
        let waker = Waker::from(wakes.clone());
        assert!([0, 1, 1, 2].iter().all(|&ticket| words.poll(&mut replies, ticket, &waker).is_pending()));
        replies.accept_word(bytemuck::bytes_of(&[0u64, u64::from_ne_bytes([7; 8])]));
        replies.accept(Tag::reply(ANSWERED, 1), &[8; 8]);
        replies.accept(Tag::reply(DROPPED, 2), &[]);
        assert!(words.poll(&mut replies, 1, &waker).is_ready());
        let taken = [0, 1, 2].map(|ticket| {
            words
                .take(&mut replies, ticket, |outcome, bytes| open(outcome, bytes, 0).ok().map(<[u8]>::to_vec))
                .unwrap()
        });
        assert_eq!((taken, wakes.0.load(Relaxed)), ([Some(vec![7; 8]), Some(vec![8; 8]), None], 3));
        replies.accept(Tag::reply(ANSWERED, 1), &[9; 8]);
        assert_eq!(replies.log.len(), 1);
    }
}
