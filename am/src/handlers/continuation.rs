//! Calls that handlers make. A handler cannot wait, so it leaves a closure to run when the reply comes.

use amlink_engine::completion::replies::{self, too_many_calls};
use amlink_engine::record::{MAX_CALLS, Payload, Tag, kind};
use bytemuck::Pod;
use slab::Slab;

use super::handle::Name;
use super::state::Store;
use crate::{Context, Handler, HandlerBody, Message, Result, Slice, SliceHandler, States};

type Continuation = Box<dyn FnOnce(&mut Store, Result<&[u8]>, &mut Context<'_>) -> Result<()> + Send>;

#[derive(Default)]
pub struct Continuations {
    /// By ticket.
    waiting: Slab<Continuation>,
    /// The number that have run.
    pub runs: u64,
}

/// Runs the continuation of a reply.
pub fn resume(tag: Tag, payload: &[u8], store: &mut Store, cx: &mut Context<'_>) -> Result<()> {
    let continuation = cx.continuations.waiting.remove(tag.token() as usize);
    cx.continuations.runs += 1;
    continuation(store, replies::open(tag.outcome(), payload, cx.sender()), cx)
}

impl Context<'_> {
    /// Calls a handler, and leaves `then` to run with the reply. That closure is a handler in all ways: it gets its `states` and a
    /// context, whose sender is the rank that was called. Quiescence waits for it, unless the reply is being held.
    ///
    /// Its result is an error if the handler returned one or dropped its reply.
    #[doc(alias("continuation", "rpc"))]
    pub fn call_then<M: Message, R: Message, S: States>(
        &mut self,
        handler: Handler<M, R>,
        to: usize,
        message: M,
        states: S,
        then: impl FnOnce(S::Refs<'_>, Result<R>, &mut Context<'_>) + HandlerBody,
    ) {
        if let Some(tag) = self.leave(handler.name, to, states, then) {
            self.post_value(handler.name.key, to, tag, message);
        }
    }

    /// [`Context::call_then`] with a slice.
    pub fn call_slice_then<M: Pod, X: Slice + ?Sized, R: Message, S: States>(
        &mut self,
        handler: SliceHandler<M, X, R>,
        to: usize,
        message: M,
        items: &X,
        states: S,
        then: impl FnOnce(S::Refs<'_>, Result<R>, &mut Context<'_>) + HandlerBody,
    ) {
        if let Some(tag) = self.leave(handler.name, to, states, then) {
            self.post(handler.name.key, to, tag, Ok(Payload::with_head(&message, items.bytes())));
        }
    }

    /// Keeps a continuation, and returns the tag of its call.
    fn leave<R: Message, S: States>(
        &mut self,
        handler: Name,
        to: usize,
        states: S,
        then: impl FnOnce(S::Refs<'_>, Result<R>, &mut Context<'_>) + HandlerBody,
    ) -> Option<Tag> {
        if self.continuations.waiting.len() == MAX_CALLS {
            self.cannot_send(&too_many_calls());
            return None;
        }
        self.note_forwarding(to);
        let ticket = self.continuations.waiting.insert(Box::new(move |store, reply, cx| {
            states.fetch(store).map(|refs| then(refs, reply.and_then(R::decode), cx))
        }));
        Some(Tag::new(kind::HANDLER_CALL, handler.id, ticket as u32))
    }
}
