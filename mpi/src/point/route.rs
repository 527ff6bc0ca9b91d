//! Where a message goes, or comes from.

use std::sync::OnceLock;

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::profiler::CallSite;
use amlink_engine::progress::wait::Wait;

use crate::matching::queues::Envelope;
use crate::status::{ANY_SOURCE, ANY_TAG, PROC_NULL};
use crate::{Communicator, ErrorClass, Result};

/// Finds the name of a communicator by its context, for a library that gives them names.
pub static COMMUNICATOR_NAMES: OnceLock<fn(u64) -> Option<String>> = OnceLock::new();

/// When a send may finish.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SendMode {
    /// Once its buffer is free. That may have to wait for a matching receive.
    #[default]
    Standard,
    /// Once a receive has matched it.
    Synchronous,
    /// At once, from a copy that counts against [`Communicator::attach_buffer`].
    Buffered,
    /// As `Standard`, with the promise that the receive is posted.
    Ready,
}

/// The other end of a send or receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Peer {
    Rank(usize),
    Any,
    Null,
}

/// A send or receive whose arguments have been checked.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub(crate) envelope: Envelope,
    /// The other end, by its rank in the job.
    pub(crate) peer: Peer,
    /// Absent for a receive.
    pub(crate) mode: Option<SendMode>,
    /// For a buffered send: the session of its communicator, or 0.
    pub(crate) session: u32,
}

impl Peer {
    /// Reads a rank as C writes it.
    #[inline(always)]
    pub fn of(rank: i32) -> Self {
        match rank {
            ANY_SOURCE => Self::Any,
            PROC_NULL => Self::Null,
            _ => Self::Rank(rank as usize),
        }
    }

    #[inline(always)]
    pub(crate) fn rank(self) -> Option<usize> {
        if let Self::Rank(rank) = self { Some(rank) } else { None }
    }

    #[inline(always)]
    fn in_job(self, communicator: &Communicator<'_>) -> Result<Self> {
        let Some(rank) = self.rank().filter(|&rank| rank >= communicator.plain_peers) else {
            return Ok(self);
        };
        let peers = communicator.peers();
        peers.get(rank).map(Self::Rank).ok_or_else(|| no_such(ErrorClass::Rank, rank, peers.len()))
    }
}

#[cold]
pub fn no_such(class: ErrorClass, rank: usize, size: usize) -> crate::Error {
    class.because(format_args!("there is no rank {}: the group has {size}, numbered from 0", rank as isize))
}

#[cold]
fn bad_tag(tag: i32) -> crate::Error {
    ErrorClass::Tag.because(format_args!("{tag} is no tag: tags go from 0 to {}", i32::MAX))
}

impl Route {
    /// The route of a send.
    #[inline(always)]
    pub fn to(communicator: &Communicator<'_>, peer: Peer, tag: i32, mode: SendMode) -> Result<Self> {
        if tag < 0 {
            return Err(bad_tag(tag));
        } else if peer == Peer::Any {
            return Err(ErrorClass::Rank.because("a message cannot be sent to any process: name one"));
        }
        let envelope = Envelope::new(communicator.context(), communicator.rank() as i32, tag);
        let session = if mode == SendMode::Buffered { communicator.session } else { 0 };
        Ok(Self { envelope, peer: peer.in_job(communicator)?, mode: Some(mode), session })
    }

    /// The route of a receive or a probe.
    #[inline(always)]
    pub fn from(communicator: &Communicator<'_>, peer: Peer, tag: i32) -> Result<Self> {
        if tag < 0 && tag != ANY_TAG {
            return Err(bad_tag(tag));
        }
        let envelope =
            Envelope::new(communicator.context(), peer.rank().map_or(ANY_SOURCE, |rank| rank as i32), tag);
        Ok(Self { envelope, peer: peer.in_job(communicator)?, mode: None, session: 0 })
    }

    /// The same route, in a context that only the library's own messages use.
    pub(crate) fn in_library_context(self) -> Self {
        self.in_context(self.envelope.context | 1)
    }

    pub(crate) fn in_context(self, context: u64) -> Self {
        Self { envelope: Envelope { context, ..self.envelope }, ..self }
    }

    /// Tells the profiler of a send that is about to be made.
    #[inline]
    pub fn note(&self, rank: &Rank, bytes: usize, at: CallSite) {
        if let (Peer::Rank(to), Some(_)) = (self.peer, self.mode) {
            worker(rank).note_protocol(Some(to));
            worker(rank).note_line(at, to, bytes, false);
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(crate) fn wait(&self) -> Wait {
        let what = if self.mode.is_some() { "a receive that matches its MPI send" } else { "an MPI message" };
        Wait { peer: self.peer.rank(), ..Wait::new(what) }
    }

    /// What a report of a deadlock adds to that wait.
    #[cold]
    pub(crate) fn detail(&self) -> String {
        let Envelope { context, source, tag } = self.envelope;
        let from = match self.peer {
            Peer::Any => " from any rank".into(),
            Peer::Rank(rank) if self.mode.is_none() && rank != source as usize => {
                format!(" from its rank {source}")
            }
            _ => String::new(),
        };
        let tag = if tag == ANY_TAG { "any tag".into() } else { format!("tag {tag}") };
        let unnamed =
            || if context >> 1 == 0 { "the world" } else { "a communicator that the program made" }.into();
        format!(
            ", with {tag} on {}{from}",
            COMMUNICATOR_NAMES.get().and_then(|name| name(context & !1)).unwrap_or_else(unnamed)
        )
    }
}
