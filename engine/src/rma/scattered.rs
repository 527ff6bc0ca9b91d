//! Reading, writing and updating many elements that lie apart. Those that are shipped go in batches, one record for each.

use std::collections::VecDeque;

use amlink_nic::Span;
use bytemuck::Pod;
use rustc_hash::FxHashMap;

use super::Rma;
use super::access::request;
use super::atomic::Operation;
use super::target::Service;
use crate::Result;
use crate::buffer::{Access, Address};
use crate::progress::call::Call;
use crate::record::{Payload, Tag, kind};

/// A batch is full when its offsets and elements have this many bytes. It is then long enough to go through the pool.
const BATCH_BYTES: usize = 32 << 10;
/// The replies that may be on their way at once.
const PENDING_BYTES: usize = 256 << 10;

/// Elements of one rank's part of one segment.
#[derive(Default)]
struct Batch {
    /// The start of its record: the segment, the size of an element, and each element's byte offset and operands.
    words: Vec<u64>,
    /// Each element's place in the caller's slice.
    places: Vec<usize>,
}

/// The batches that are not full yet, by rank and segment. The first is kept apart, which spares a transfer to one rank any hashing.
#[derive(Default)]
struct Batches {
    first: ((usize, u32), Batch),
    others: FxHashMap<(usize, u32), Batch>,
}

impl Batches {
    /// Adds an element, and returns its batch if that is now full. The caller must then clear it.
    #[inline(always)]
    fn add<T>(&mut self, address: Address<T>, place: usize, operands: &[u64]) -> Option<&mut Batch> {
        let (key, size) = ((address.rank(), address.segment), size_of::<T>());
        if self.others.is_empty() && self.first.1.places.is_empty() {
            self.first.0 = key;
        }
        let batch = if self.first.0 == key { &mut self.first.1 } else { self.others.entry(key).or_default() };
        if batch.places.is_empty() {
            batch.words.clear();
            batch.words.extend([address.segment.into(), size as u64]);
        }
        batch.words.push(address.index * size as u64);
        batch.words.extend_from_slice(operands);
        batch.places.push(place);
        (batch.places.len() * (8 + size_of_val(operands) + size) >= BATCH_BYTES).then_some(batch)
    }

    /// Those that have elements, with their ranks.
    fn rest(&mut self) -> impl Iterator<Item = (usize, &mut Batch)> {
        let all = self
            .others
            .iter_mut()
            .map(|(key, batch)| (key.0, batch))
            .chain([(self.first.0.0, &mut self.first.1)]);
        all.filter(|(_, batch)| !batch.places.is_empty())
    }
}

/// The batches that have been asked for, in order, with the number of elements in them all.
#[derive(Default)]
struct Pending<'r>(VecDeque<(Call<'r>, Vec<usize>)>, usize);

impl<'r> Rma<'r> {
    /// Fills `into` with the elements at some addresses, and waits for that.
    #[track_caller]
    pub fn gather<T: Pod>(self, from: impl Iterator<Item = Address<T>>, into: &mut [T]) -> Result<()> {
        let read = |span: Span<'_>, []: [u64; 0], element: &mut [u8]| span.read(0, element);
        self.ask_each(Service::Gather as u32, Access::Read, from.map(|from| (from, [])), read, into)
    }

    /// Does an atomic operation at each of some addresses, with its operand and expected value. It fills `into` with what was
    /// there before, and waits for that. Those at one place are done in order.
    #[track_caller]
    pub fn fetch_each<T: Pod>(
        self,
        operation: Operation,
        each: impl Iterator<Item = (Address<T>, [u64; 2])>,
        into: &mut [T],
    ) -> Result<()> {
        let apply = |span: Span<'_>, [operand, expected]: [u64; 2], before: &mut [u8]| {
            before.copy_from_slice(&operation.apply(span, operand, expected).to_le_bytes()[..size_of::<T>()]);
        };
        self.ask_each(Service::FetchEach.with(operation), Access::Write, each, apply, into)
    }

    #[inline(always)]
    #[track_caller]
    fn ask_each<T: Pod, const N: usize>(
        self,
        service: u32,
        needs: Access,
        each: impl Iterator<Item = (Address<T>, [u64; N])>,
        directly: impl Fn(Span<'_>, [u64; N], &mut [u8]),
        into: &mut [T],
    ) -> Result<()> {
        let (mut batches, mut pending) = (Batches::default(), Pending::default());
        for (place, (at, operands)) in (0..into.len()).zip(each) {
            let element = bytemuck::bytes_of_mut(&mut into[place]);
            if self.reach(at, 1, needs, true, |span| directly(span, operands, element))?.is_none()
                && let Some(batch) = batches.add(at, place, &operands)
            {
                self.ask_for(service, at.rank(), batch, &mut pending, into)?;
            }
        }
        for (rank, batch) in batches.rest() {
            self.ask_for(service, rank, batch, &mut pending, into)?;
        }
        pending.collect(0, into)
    }

    /// Starts to write `items` to some addresses. Those for one place are written in order.
    #[track_caller]
    pub fn scatter<T: Pod>(self, to: impl Iterator<Item = Address<T>>, items: &[T]) -> Result<()> {
        let (mut batches, mut packed) = (Batches::default(), Vec::new());
        for ((place, item), to) in items.iter().enumerate().zip(to) {
            if self
                .reach(to, 1, Access::Write, true, |span| span.write(0, bytemuck::bytes_of(item)))?
                .is_none()
                && let Some(batch) = batches.add(to, place, &[])
            {
                self.send_items(to.rank(), batch, items, &mut packed)?;
            }
        }
        for (rank, batch) in batches.rest() {
            self.send_items(rank, batch, items, &mut packed)?;
        }
        Ok(())
    }

    #[track_caller]
    fn ask_for<T: Pod>(
        self,
        service: u32,
        rank: usize,
        batch: &mut Batch,
        pending: &mut Pending<'r>,
        into: &mut [T],
    ) -> Result<()> {
        let (call, count) = (request(self.worker, rank, service, &batch.words)?, batch.places.len());
        pending.1 += count;
        pending.0.push_back((call, std::mem::replace(&mut batch.places, Vec::with_capacity(count))));
        pending.collect(PENDING_BYTES / size_of::<T>().max(1), into)
    }

    #[track_caller]
    fn send_items<T: Pod>(
        self,
        rank: usize,
        batch: &mut Batch,
        items: &[T],
        packed: &mut Vec<T>,
    ) -> Result<()> {
        let (first, count) = (batch.places[0], batch.places.len());
        let body = if batch.places[count - 1] == first + count - 1 {
            &items[first..][..count]
        } else {
            packed.clear();
            packed.extend(batch.places.iter().map(|&place| items[place]));
            packed
        };
        batch.places.clear();
        let (worker, payload) = (self.worker, Payload::new(&batch.words, bytemuck::cast_slice(body)));
        worker.post(
            worker.key.get(),
            rank,
            Tag::new(kind::RMA, Service::Scatter as u32, count as u32),
            payload,
        )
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
