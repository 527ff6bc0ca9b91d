//! Active messages as one of the engine's protocols.

use std::ops::Range;

use amlink_engine::protocol::{Protocol, ProtocolContext};
use amlink_engine::record::{Tag, kind, split_words};
use amlink_nic::{ReceiveQueue, Taken};

use super::context::Context;
use super::state::Store;
use super::table::Table;
use crate::Result;
use crate::memory::loan::Loans;

/// A rank's handlers, and what they own.
pub struct Handlers {
    pub table: Table,
    pub states: Store,
    pub loans: Loans,
}

impl Handlers {
    /// `key` marks the rank's handles.
    pub fn new(key: u32) -> Self {
        let mut states = Store::default();
        states.key = key;
        Self { table: Table::default(), states, loans: Loans::default() }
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
        cx.count_handled(1);
        if tag.kind() == kind::LAND {
            let ([loan, offset], data) = split_words(payload);
            return self.loans.land(loan, &mut self.states, offset as usize, data, sender);
        }
        let ticket = (tag.kind() == kind::CALL).then(|| tag.token());
        self.table.run_one(
            tag.target(),
            &mut self.states,
            payload,
            &mut Context::new(cx.parts(), sender, ticket),
        );
        Ok(())
    }

    fn accept_run(&mut self, tag: Tag, queue: &mut ReceiveQueue, cx: &mut ProtocolContext<'_>) -> Result<()> {
        let (sender, taken, mut outcome) = (queue.sender(), queue.taken()[0], Ok(()));
        if tag.kind() == kind::SEND {
            self.table.run_all(
                tag.target(),
                &mut self.states,
                queue,
                &mut Context::new(cx.parts(), sender, None),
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
        let context = &mut Context::new(cx.parts(), queue.sender(), None);
        let count = queue.take_each(
            #[inline(always)]
            |tag, payload| {
                let tag = Tag(tag);
                if !matches!(tag.kind(), kind::SEND | kind::CALL) {
                    return Taken::No;
                }
                context.ticket = (tag.kind() == kind::CALL).then(|| tag.token());
                self.table.run_one(tag.target(), &mut self.states, payload, context);
                if context.must_pause() { Taken::Last } else { Taken::Yes }
            },
        );
        cx.count_handled(count);
        Ok(())
    }
}
