//! The handlers that a rank has installed, with their types erased.
//!
//! The dynamic call is made once for a run of like records. The loop over them is compiled for each closure.

use amlink_nic::ReceiveQueue;

use super::context::Context;
use super::state::{States, Store};
use crate::{Error, ErrorKind, Result};

trait Erased: Send {
    fn run_all(&mut self, store: &mut Store, queue: &mut ReceiveQueue, cx: &mut Context<'_>) -> Result<()>;
    fn run_one(&mut self, id: u32, store: &mut Store, payload: &[u8], cx: &mut Context<'_>);
}

struct Installed<S, F>(S, F);

impl<S, F> Erased for Installed<S, F>
where
    S: States,
    F: FnMut(S::Refs<'_>, &[u8], &mut Context<'_>) -> Result<()> + Send,
{
    fn run_all(&mut self, store: &mut Store, queue: &mut ReceiveQueue, cx: &mut Context<'_>) -> Result<()> {
        let (mut refs, mut failure) = (self.0.fetch(store)?, None);
        let cx = &mut cx.one_way();
        queue.take_run(
            #[inline(always)]
            |payload| match self.1(S::reborrow(&mut refs), payload, cx) {
                Ok(()) => !cx.is_congested(),
                Err(error) => {
                    failure = Some(error);
                    false
                }
            },
        );
        failure.map_or(Ok(()), Err)
    }

    fn run_one(&mut self, id: u32, store: &mut Store, payload: &[u8], cx: &mut Context<'_>) {
        if let Err(error) = self.0.fetch(store).and_then(|refs| self.1(refs, payload, cx)) {
            cx.cannot_run(id, &error);
        }
    }
}

#[derive(Default)]
pub struct Table(Vec<Option<Box<dyn Erased>>>);

impl Table {
    pub fn has(&self, id: u32) -> bool {
        self.0.get(id as usize).is_some_and(Option::is_some)
    }

    pub fn install<S: States>(
        &mut self,
        id: u32,
        states: S,
        body: impl FnMut(S::Refs<'_>, &[u8], &mut Context<'_>) -> Result<()> + Send + 'static,
    ) {
        self.0.resize_with(self.0.len().max(id as usize + 1), || None);
        self.0[id as usize] = Some(Box::new(Installed(states, body)));
    }

    /// Returns the closure, to be dropped outside the lock.
    pub fn remove(&mut self, id: u32) -> Option<impl Sized + use<>> {
        self.0.get_mut(id as usize)?.take()
    }

    #[inline(always)]
    fn get(&mut self, id: u32) -> Result<&mut dyn Erased> {
        match self.0.get_mut(id as usize) {
            Some(Some(handler)) => Ok(&mut **handler),
            _ => Err(Error::new(ErrorKind::Stale, "it is not defined yet, or has been dropped")),
        }
    }

    /// Runs the one-way records at the front of `queue`.
    #[inline]
    pub fn run_all(&mut self, id: u32, store: &mut Store, queue: &mut ReceiveQueue, cx: &mut Context<'_>) {
        if let Err(error) = self.get(id).and_then(|handler| handler.run_all(store, queue, cx)) {
            cx.cannot_run(id, &error);
        }
    }

    #[inline(always)]
    pub fn run_one(&mut self, id: u32, store: &mut Store, payload: &[u8], cx: &mut Context<'_>) {
        match self.get(id) {
            Ok(handler) => handler.run_one(id, store, payload, cx),
            Err(error) => cx.cannot_run(id, &error),
        }
    }
}
