//! The receiving side of partitioned sends.
//!
//! A pair of partitioned requests has a context of its own, in which each of the sender's partitions is an ordinary message whose tag is
//! its number. The sender says once how many it has. A receive that starts before that news is posted by the handler that takes it.

use std::ops::Range;

use amlink_am::Result;
use amlink_engine::buffer::Scope;
use amlink_engine::protocol::ProtocolContext;

use super::queues::Envelope;
use super::{Begun, MatchingEngine};
use crate::data::Data;

/// Gives the same buffer each time.
pub type Lender = Box<dyn Fn() -> Data<'static> + Send>;

#[derive(Default)]
pub struct PartitionedReceive {
    /// The number of the sender's partitions and the bytes in each, once it has said.
    sent: Option<[usize; 2]>,
    /// The sender's rank and the buffer, once the program has made the request.
    buffer: Option<(i32, Lender)>,
    /// It has been started, and waits for the sender's news.
    is_waiting: bool,
    /// For each of the sender's partitions, its receive until that has been collected.
    requests: Vec<Option<usize>>,
    /// No receive before this one is pending.
    first_pending: usize,
}

impl MatchingEngine {
    pub fn make_partitioned_receive(&mut self, context: u64, source: i32, lender: Lender) {
        self.partitioned.entry(context).or_default().buffer = Some((source, lender));
    }

    pub(super) fn accept_partitions(
        &mut self,
        context: u64,
        sent: [usize; 2],
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let receive = self.partitioned.entry(context).or_default();
        receive.sent = Some(sent);
        if receive.is_waiting { self.start_partitioned_receive(context, cx) } else { Ok(()) }
    }

    pub fn start_partitioned_receive(&mut self, context: u64, cx: &mut ProtocolContext<'_>) -> Result<()> {
        let mut receive = self.partitioned.remove(&context).expect("its request keeps it");
        let (source, lend) = receive.buffer.as_ref().expect("its request has given it");
        (receive.is_waiting, receive.first_pending) = (receive.sent.is_none(), 0);
        receive.requests.clear();
        let [partitions, bytes] = receive.sent.unwrap_or_default();
        for partition in 0..partitions {
            let held = lend().part(partition * bytes, bytes).hold(&Scope::forever(), cx);
            receive.requests.push(
                match self.receive(Envelope::new(context, *source, partition as i32), held, cx)? {
                    Begun::Pending(request) => Some(request),
                    Begun::Finished(..) => None,
                },
            );
        }
        self.partitioned.insert(context, receive);
        Ok(())
    }

    /// The bytes that the sender has, if some of the receiver's partitions have arrived: those in a `range`, of `all` that it has.
    pub fn collect_partitions(&mut self, context: u64, range: Range<usize>, all: usize) -> Option<usize> {
        let receive = self.partitioned.get_mut(&context).expect("its request keeps it");
        let [partitions, bytes] = receive.sent?;
        let (first, end) = (range.start * partitions / all, (range.end * partitions).div_ceil(all));
        for partition in first.max(receive.first_pending)..end {
            if let Some(request) = receive.requests[partition] {
                self.transfers.requests[request].completion.is_complete().then_some(())?;
                self.transfers.requests.remove(request);
                receive.requests[partition] = None;
            }
            receive.first_pending += usize::from(receive.first_pending == partition);
        }
        Some(partitions * bytes)
    }
}
