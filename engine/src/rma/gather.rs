//! Reading many elements that lie apart. Those that are shipped go in batches, with one request and one reply for each.

use std::collections::VecDeque;

use bytemuck::Pod;
use rustc_hash::FxHashMap;

use super::Rma;
use super::access::request;
use super::target::Service;
use crate::Result;
use crate::buffer::Address;
use crate::profiler::Way;
use crate::progress::call::Call;

/// A batch is full at this many elements, or when its reply has this many bytes.
const BATCH_ELEMENTS: usize = 1024;
const BATCH_BYTES: usize = 32 << 10;
/// The replies that may be on their way at once.
const PENDING_BYTES: usize = 256 << 10;

/// Elements of one rank's part of one segment.
#[derive(Default)]
struct Batch {
    /// The payload of its request.
    words: Vec<u64>,
    /// Where each element goes.
    places: Vec<usize>,
}

/// The batches that have been asked for, in order, with the elements in them all.
#[derive(Default)]
struct Pending<'r>(VecDeque<(Call<'r>, Vec<usize>)>, usize);

impl<'r> Rma<'r> {
    /// Fills `into` with the elements at some addresses, and waits for that.
    #[track_caller]
    pub fn gather<T: Pod>(self, from: impl Iterator<Item = Address<T>>, into: &mut [T]) -> Result<()> {
        let (size, mut pending) = (size_of::<T>(), Pending::default());
        let most = (BATCH_BYTES / size.max(1)).clamp(1, BATCH_ELEMENTS);
        let mut batches = FxHashMap::<(usize, u32), Batch>::default();
        for (place, from) in (0..into.len()).zip(from) {
            let element = bytemuck::bytes_of_mut(&mut into[place]);
            if self.reach(from, 1, Some(Way::Fetched), |span| span.read(0, element))?.is_some() {
                continue;
            }
            let batch = batches.entry((from.rank(), from.segment)).or_default();
            if batch.places.is_empty() {
                batch.words.extend([from.segment.into(), size as u64]);
            }
            batch.words.push(from.index * size as u64);
            batch.places.push(place);
            if batch.places.len() == most {
                self.ask_for(from.rank(), batch, &mut pending, into)?;
            }
        }
        for (&(rank, _), batch) in batches.iter_mut().filter(|(_, batch)| !batch.places.is_empty()) {
            self.ask_for(rank, batch, &mut pending, into)?;
        }
        pending.collect(0, into)
    }

    #[track_caller]
    fn ask_for<T: Pod>(
        self,
        rank: usize,
        batch: &mut Batch,
        pending: &mut Pending<'r>,
        into: &mut [T],
    ) -> Result<()> {
        let (call, count) =
            (request(self.worker, rank, Service::Gather as u32, &batch.words)?, batch.places.len());
        batch.words.clear();
        pending.1 += count;
        pending.0.push_back((call, std::mem::replace(&mut batch.places, Vec::with_capacity(count))));
        pending.collect(PENDING_BYTES / size_of::<T>().max(1), into)
    }
}

impl Pending<'_> {
    /// Waits for the oldest replies, until at most `left` elements are on their way.
    #[track_caller]
    fn collect<T: Pod>(&mut self, left: usize, into: &mut [T]) -> Result<()> {
        while self.1 > left {
            let (call, places) = self.0.pop_front().expect("some are on their way");
            self.1 -= places.len();
            call.wait_with(|bytes| {
                for (&place, element) in places.iter().zip(bytes.chunks_exact(size_of::<T>().max(1))) {
                    into[place] = bytemuck::pod_read_unaligned(element);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
