//! Schedules of our own collectives, by messages or through shared memory.

use std::ops::Range;

use amlink_collective::{Algorithm, Call, Collective, REDUNDANT_BYTES, STAGING_BYTES, Step};

use super::{Dependant, Kind, Library, MAX_OPERATIONS, Operation, Schedule, too_large};
use crate::Result;

/// An operation, or with `None` a wait for all those before it.
type Entry = Option<Operation>;

fn by_messages(
    steps: &amlink_collective::Schedule,
    call: &Call<'_>,
    rank: u32,
    tag: u32,
    entries: &mut Vec<Entry>,
) {
    let message = |kind, peer: usize, len: usize, library| Operation {
        peer: peer as u32,
        tag,
        library,
        ..Operation::new(kind, rank, (len * call.element_bytes) as u64)
    };
    entries.extend([
        Some(Operation { library: Some(Library::Starts), ..Operation::new(Kind::Calc, rank, 0) }),
        None,
    ]);
    entries.extend(steps.steps.iter().filter_map(|step| match *step {
        Step::Send { peer, from } => Some(Some(message(Kind::Send, peer, from.len, None))),
        Step::Receive { peer, into, side } => {
            Some(Some(message(Kind::Receive, peer, into.len, side.map(|_| Library::Combines))))
        }
        Step::Wait => Some(None),
        Step::Local { .. } => None,
    }));
}

/// The bytes that a rank writes before each round of flags, and those of the others' that it reads or combines after it.
fn shared_rounds(call: &Call<'_>, rank: usize) -> Vec<[usize; 2]> {
    let (ranks, bytes) = (call.ranks, call.bytes());
    let (share, others) = (|bytes: usize| bytes / ranks, |bytes: usize| bytes - bytes / ranks);
    let chunks =
        (0..bytes.div_ceil(STAGING_BYTES)).map(|chunk| STAGING_BYTES.min(bytes - chunk * STAGING_BYTES));
    match call.collective {
        Collective::Allreduce if bytes * ranks <= REDUNDANT_BYTES => vec![[bytes, bytes * (ranks - 1)]],
        Collective::Allreduce => {
            chunks.flat_map(|len| [[others(len); 2], [share(len), others(len)]]).collect()
        }
        Collective::Bcast => chunks.map(|len| if rank == call.root { [len, 0] } else { [0, len] }).collect(),
        Collective::ReduceScatter => vec![[bytes, others(bytes)]],
        Collective::Alltoall => vec![[others(bytes); 2]],
        _ => vec![[share(bytes), others(bytes)]],
    }
}

fn through_shared_memory(call: &Call<'_>, rank: u32, rounds: &mut u32, entries: &mut Vec<Entry>) {
    let work = |bytes: usize| {
        (bytes > 0).then(|| Operation {
            library: Some(Library::Stages),
            ..Operation::new(Kind::Calc, rank, bytes as u64)
        })
    };
    for [written, read] in shared_rounds(call, rank as usize) {
        let round =
            Operation { peer: call.ranks as u32, tag: *rounds, ..Operation::new(Kind::Barrier, rank, 0) };
        let steps = [work(written), Some(round), work(read)];
        entries.extend(steps.into_iter().flatten().flat_map(|operation| [None, Some(operation)]));
        *rounds += 1;
    }
    entries.push(None);
}

impl Schedule {
    /// Collectives of the same ranks, one after another. A call with no algorithm goes through shared memory. Copies within a
    /// rank take no time.
    #[doc(hidden)]
    pub fn of_collectives(calls: &[(Call<'_>, Option<Algorithm>)]) -> Result<Self> {
        let mut all = Self::new(calls.first().map_or(0, |(call, _)| call.ranks) as u64)?;
        let (mut steps, mut entries, mut edges) =
            (amlink_collective::Schedule::default(), Vec::new(), Vec::new());
        let mut list = |rank: usize, entries: &mut Vec<Entry>| {
            let mut rounds = 0;
            for (tag, (call, algorithm)) in (0..).zip(calls) {
                match *algorithm {
                    Some(algorithm) => {
                        steps.build(call, algorithm, rank);
                        by_messages(&steps, call, rank as u32, tag, entries);
                    }
                    None => through_shared_memory(call, rank as u32, &mut rounds, entries),
                }
            }
            rounds
        };
        all.barriers = list(all.ranks * 2 / 3, &mut entries);
        if all.ranks * entries.drain(..).flatten().count().saturating_sub(calls.len()) > MAX_OPERATIONS {
            return Err(too_large());
        }
        for rank in 0..all.ranks {
            let next = all.operations.len() as u32;
            let (mut required, mut started): (Range<u32>, Range<u32>) = (next..next, next..next);
            list(rank, &mut entries);
            for entry in entries.drain(..) {
                match entry {
                    Some(operation) => {
                        all.operations.push(operation);
                        edges.extend(
                            required.clone().map(|earlier| (earlier, Dependant::new(started.end, false))),
                        );
                        started.end += 1;
                    }
                    None if started.is_empty() => {}
                    None => (required, started) = (started.clone(), started.end..started.end),
                }
            }
            all.close(&mut edges)?;
        }
        Ok(all)
    }
}
