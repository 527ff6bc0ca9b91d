//! Protocols: what gives records their meaning. Several can be attached to one rank, each with its own kinds of record.
//!
//! A protocol runs inside the step, on whichever thread holds the engine. It sends in the handlers' lane, so its records
//! keep one order and its sends never wait.

mod context;
mod table;

use std::ops::Range;

use amlink_nic::{ReceiveQueue, Taken};
pub use context::{ProtocolContext, ProtocolState, RDMA_BIT};
pub use table::Protocols;

use crate::Result;
use crate::record::Tag;

/// A protocol's state at one rank, and what it does in the step. An error from any method ends the job.
pub trait Protocol: Send + 'static {
    /// The kinds of record that it takes. See [`crate::record::kind`].
    fn kinds() -> Range<u8>
    where
        Self: Sized;

    /// What an error calls the program's use of it, such as "a collective".
    fn call_name() -> &'static str
    where
        Self: Sized;

    /// For a profile: the handler that a record runs, if it runs one, and a name for records of its sort.
    fn record_name(&self, tag: Tag) -> (Option<u32>, &'static str);

    /// Takes a record.
    fn accept(&mut self, tag: Tag, sender: usize, payload: &[u8], cx: &mut ProtocolContext<'_>)
    -> Result<()>;

    /// Takes the run of like short records at the front of a receive queue, for one dynamic call.
    fn accept_run(&mut self, tag: Tag, queue: &mut ReceiveQueue, cx: &mut ProtocolContext<'_>) -> Result<()> {
        let (sender, mut outcome) = (queue.sender(), Ok(()));
        queue.take_run(
            #[inline(always)]
            |payload| self.accept(tag, sender, payload, cx).map_err(|error| outcome = Err(error)).is_ok(),
        );
        outcome
    }

    /// Takes its short records at the front of a receive queue, whose tags or lengths may differ, for one dynamic call. It takes at
    /// least the first, whose kind is `kind`.
    fn accept_each(
        &mut self,
        kind: u8,
        queue: &mut ReceiveQueue,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let (sender, mut outcome) = (queue.sender(), Ok(()));
        queue.take_each(
            #[inline(always)]
            |tag, payload| {
                if Tag(tag).kind() != kind {
                    return Taken::No;
                }
                let is_well =
                    self.accept(Tag(tag), sender, payload, cx).map_err(|error| outcome = Err(error)).is_ok();
                if is_well && !cx.outbox.is_congested() { Taken::Yes } else { Taken::Last }
            },
        );
        outcome
    }

    /// Does a bounded share of its own work, once for each [`ProtocolContext::schedule`]. True if it did anything.
    fn advance(&mut self, _: &mut ProtocolContext<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Runs the callbacks that only an application thread may run, once for each [`ProtocolContext::defer`]. True if it
    /// ran any.
    fn run_deferred(&mut self, _: &mut ProtocolContext<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Learns that the connection to a process of another job has ended, after its last record, and why.
    fn lose(&mut self, _peer: usize, _end: &Result<(), String>, _: &mut ProtocolContext<'_>) {}

    /// Whether it has a send to `peer` under way.
    fn is_sending_to(&self, _peer: usize) -> bool {
        false
    }

    /// What a report of a deadlock should add to the rank's wait, if anything.
    fn remark(&self) -> Option<String> {
        None
    }
}
