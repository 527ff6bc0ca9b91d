use crate::suite::{next, previous, refused, suite};
use amlink_engine::progress::wait::Wait;
use amlink_engine::protocol::{Protocol, ProtocolContext};
use amlink_engine::record::{Tag, kind, split_words};
use amlink_mpi::am::internal::worker;
use amlink_mpi::am::{ErrorKind, Rank, Result};
use amlink_mpi::{Communicator, Sum};
use std::ops::Range;

/// Passes a number round the ranks, and counts it down. `KIND` is its kind of record.
#[derive(Default)]
struct Countdown<const KIND: u8> {
    seen: Vec<u64>,
}

impl<const KIND: u8> Protocol for Countdown<KIND> {
    fn kinds() -> Range<u8> {
        KIND..KIND + 1
    }

    fn call_name() -> &'static str {
        "a countdown"
    }

    fn record_name(&self, _: Tag) -> (Option<u32>, &'static str) {
        (None, "(countdowns)")
    }

    fn accept(&mut self, tag: Tag, _: usize, payload: &[u8], cx: &mut ProtocolContext<'_>) -> Result<()> {
        let ([left], _) = split_words(payload);
        self.seen.insert(self.seen.partition_point(|&seen| seen > left), left);
        let to = (cx.outbox.job.rank + 1) % cx.outbox.job.ranks;
        left.checked_sub(1).map_or(Ok(()), |left| cx.signal(to, tag, &[left]))
    }
}

fn start<const KIND: u8>(rank: &Rank, from: u64) -> Result<()> {
    worker(rank).with(|_: &mut Countdown<KIND>, cx| cx.signal(next(rank), Tag::new(KIND, 0, 0), &[from]))?
}

fn seen<const KIND: u8>(rank: &Rank, count: usize) -> Result<Vec<u64>> {
    worker(rank).wait_on_engine(Wait::new("a countdown"), |engine| {
        Ok(Some(engine.open::<Countdown<KIND>>()?.0.seen.clone()).filter(|seen| seen.len() == count))
    })
}

#[test]
fn two_further_protocols_share_a_job_with_mpi_and_handlers_and_each_gets_only_its_own_records() {
    const MPI: u8 = kind::FIRST_FREE;
    suite(3).passes(|rank| {
        let (world, echo) = (Communicator::attach(rank)?, rank.handler((), |(), x: u64, _| x)?);
        refused(
            start::<{ MPI + 1 }>(rank, 0),
            ErrorKind::Stale,
            "a countdown needs a protocol that is not attached",
        );
        refused(
            worker(rank).engine().attach(Countdown::<MPI>::default()),
            ErrorKind::Limit,
            "13 to 13 are not free",
        );
        refused(start::<MPI>(rank, 0), ErrorKind::Stale, "not attached");
        worker(rank).engine().attach(Countdown::<{ MPI + 1 }>::default())?;
        worker(rank).engine().attach(Countdown::<15>::default())?;
        rank.barrier()?;

        start::<{ MPI + 1 }>(rank, 2).and(start::<15>(rank, 99))?;
        world.process_at_rank(next(rank)).send(&rank.id())?;
        assert_eq!(rank.call(echo, next(rank), 7)?.wait()?, 7);
        assert_eq!(
            (world.any_process().receive::<usize>()?.0, world.all_reduce(1, Sum)?),
            (previous(rank), 3)
        );
        assert_eq!(seen::<{ MPI + 1 }>(rank, 3)?, [2, 1, 0]);
        assert_eq!(seen::<15>(rank, 100)?, Vec::from_iter((0..100).rev()));
        Ok(())
    });
}
