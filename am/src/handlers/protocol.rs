//! Active messages as one of the engine's protocols.

use std::any::Any;
use std::ops::Range;

use amlink_engine::protocol::{Protocol, ProtocolContext};
use amlink_engine::record::{Tag, kind, split_words};
use amlink_nic::{ReceiveQueue, Taken};

use super::context::Context;
use super::continuation::{self, Continuations};
use super::state::{StateName, Store};
use super::table::Table;
use crate::Result;
use crate::memory::loan::Loans;
use crate::rank::resources::Registry;

/// A rank's handlers, and what they own.
pub struct Handlers {
    pub table: Table,
    pub states: Store,
    pub loans: Loans,
    pub continuations: Continuations,
    pub resources: Registry,
}

impl Handlers {
    /// `key` marks the rank's handles.
    pub fn new(key: u32) -> Self {
        let mut states = Store::default();
        states.key = key;
        let (table, loans, continuations, resources) = Default::default();
        Self { table, states, loans, continuations, resources }
    }

    /// Takes a state back, and ends its loan if it has one.
    pub fn take_state(&mut self, name: StateName) -> Result<Box<dyn Any + Send>> {
        self.states.remove(name).inspect(|_| self.loans.end(name.2))
    }
}

impl Protocol for Handlers {
    fn kinds() -> Range<u8> {
        kind::SEND..kind::LAND + 1
    }

    fn call_name() -> &'static str {
        "borrowing state"
    }

    fn record_name(&self, tag: Tag) -> (Option<u32>, &'static str) {
        if tag.kind() == kind::LAND {
            (None, "(remote memory)")
        } else {
            (Some(tag.target()), "(other handlers)")
        }
    }

    #[inline]
    fn accept(
        &mut self,
        tag: Tag,
        sender: usize,
        payload: &[u8],
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        if tag.kind() == kind::REPLY {
            let cx = &mut Context::new(cx.parts(), &mut self.continuations, sender, None);
            return continuation::resume(tag, payload, &mut self.states, cx);
        }
        cx.count_handled(1);
        if tag.kind() == kind::LAND {
            let ([loan, offset], data) = split_words(payload);
            return self.loans.land(loan, &mut self.states, offset as usize, data, sender);
        }
        let cx = &mut Context::new(cx.parts(), &mut self.continuations, sender, tag.ticket());
        self.table.run_one(tag.target(), &mut self.states, payload, cx);
        Ok(())
    }

    fn accept_run(&mut self, tag: Tag, queue: &mut ReceiveQueue, cx: &mut ProtocolContext<'_>) -> Result<()> {
        let (sender, taken, mut outcome) = (queue.sender(), queue.taken()[0], Ok(()));
        if tag.kind() == kind::SEND {
            self.table.run_all(
                tag.target(),
                &mut self.states,
                queue,
                &mut Context::new(cx.parts(), &mut self.continuations, sender, None),
            );
            cx.count_handled(queue.taken()[0] - taken);
        } else {
            queue.take(|payload| outcome = self.accept(tag, sender, payload, cx));
        }
        outcome
    }

    fn accept_each(
        &mut self,
        kind: u8,
        queue: &mut ReceiveQueue,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        if kind == kind::LAND {
            let tag = Tag(queue.peek().expect("there is a first"));
            return self.accept_run(tag, queue, cx);
        }
        let context = &mut Context::new(cx.parts(), &mut self.continuations, queue.sender(), None);
        let count = queue.take_each(
            #[inline(always)]
            |tag, payload| {
                let tag = Tag(tag);
                if !(kind::SEND..kind::LAND).contains(&tag.kind()) {
                    return Taken::No;
                }
                context.ticket = tag.ticket();
                self.table.run_one(tag.target(), &mut self.states, payload, context);
                if context.must_pause() { Taken::Last } else { Taken::Yes }
            },
        );
        cx.count_handled(count);
        Ok(())
    }
}
