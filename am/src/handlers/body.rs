//! The closures that handlers are made of, with their types erased from their messages.

use bytemuck::Pod;

use super::context::{Context, Outcome};
use super::message::{self, Message, Slice};
use super::state::States;
use crate::Result;

/// A closure that another thread may run, as the co-processor does a handler. It is the same as `Send + 'static`.
#[diagnostic::on_unimplemented(
    message = "a handler may run on another thread, so it cannot use the rank or anything else that is not `Send`",
    label = "this closure uses such a value",
    note = "in a handler, use its last parameter: `cx.send(…)` for `rank.send(…)`, and `cx.id()` for `rank.id()`",
    note = "keep other data in the handler's state, or in an `Arc`"
)]
pub trait HandlerBody: Send + 'static {}

#[diagnostic::do_not_recommend]
impl<F: Send + 'static> HandlerBody for F {}

/// A closure that takes a record's payload.
pub trait OnPayload<S: States>:
    FnMut(S::Refs<'_>, &[u8], &mut Context<'_>) -> Result<()> + Send + 'static
{
}
impl<S: States, F: FnMut(S::Refs<'_>, &[u8], &mut Context<'_>) -> Result<()> + Send + 'static> OnPayload<S>
    for F
{
}

#[inline(always)]
pub fn of_message<S: States, M: Message, T, E: Ending<T>>(
    mut body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> T + HandlerBody,
) -> impl OnPayload<S> {
    #[inline(always)]
    move |refs: S::Refs<'_>, payload: &[u8], cx: &mut Context<'_>| {
        E::end(body(refs, M::decode(payload)?, cx), cx)
    }
}

#[inline(always)]
pub fn of_slice<S: States, M: Pod, X: Slice + ?Sized, T, E: Ending<T>>(
    mut body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> T + HandlerBody,
) -> impl OnPayload<S> {
    #[inline(always)]
    move |refs: S::Refs<'_>, payload: &[u8], cx: &mut Context<'_>| {
        let (value, items) = message::split::<M, X>(payload)?;
        E::end(body(refs, value, &items, cx), cx)
    }
}

/// What becomes of the `T` that a body returns. A function in its place would be called through a shim that is not inlined.
pub trait Ending<T>: 'static {
    fn end(value: T, cx: &mut Context<'_>) -> Result<()>;
}

pub struct Plain;

impl<O: Outcome> Ending<O> for Plain {
    #[inline(always)]
    fn end(outcome: O, cx: &mut Context<'_>) -> Result<()> {
        outcome.deliver(cx);
        Ok(())
    }
}

/// An error that no caller waits for is returned, and so ends the job.
pub struct Fallible;

impl<O: Outcome> Ending<Result<O>> for Fallible {
    #[inline(always)]
    fn end(result: Result<O>, cx: &mut Context<'_>) -> Result<()> {
        match (result, cx.ticket) {
            (Ok(outcome), _) => Plain::end(outcome, cx),
            (Err(error), None) => Err(error),
            (Err(error), Some(ticket)) => {
                cx.ticket = None;
                cx.post_failure(cx.sender(), ticket, &error);
                Ok(())
            }
        }
    }
}
