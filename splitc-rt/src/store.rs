//! Stores: writes that their target counts, and that nobody acknowledges.
//!
//! A counter is some running totals of bytes, each on a cache line of its own. Each rank that shares the target's memory has one.
//! The stores of all other ranks run in the target's handlers, and share the last. So each total has one writer at a time, and a
//! store needs no read-modify-write.

use std::cell::Cell;

use amlink_am::Max;
use amlink_am::{GlobalPtr, Pod, Rank, Result, Segment};

use crate::SplitC;

const WORDS_PER_SENDER: usize = 8;

/// Counts, at each rank, the bytes that stores naming it have brought there.
///
/// ```
/// use splitc_rt::Layout;
///
/// splitc_rt::run(|sc| {
///     let (inbox, arrived) = (sc.spread::<u32>(sc.ranks(), Layout::Cyclic)?, sc.store_counter()?);
///     sc.store_counted(&arrived, inbox.at((sc.id() + 1) % sc.ranks()), 7)?;
///     sc.store_sync_counted(&arrived, size_of::<u32>())?; // waits only for the previous rank
///     assert_eq!(sc.read(inbox.at(sc.id()))?, 7);
///     sc.barrier()
/// })?;
/// # Ok::<(), splitc_rt::Error>(())
/// ```
#[derive(Debug)]
pub struct StoreCounter {
    totals: Segment<u64>,
    /// The word of this rank's total at the ranks on its node, and at the others if there are any.
    near: usize,
    far: Option<usize>,
    /// The bytes that waits have taken off the count.
    taken: Cell<u64>,
}

impl StoreCounter {
    #[track_caller]
    pub(crate) fn new(rank: &Rank) -> Result<Self> {
        let (node, spans_nodes) = (rank.node_ranks(), rank.node_ranks().len() < rank.ranks());
        let far = if spans_nodes {
            Some(rank.world().allreduce_one(node.len(), Max)? * WORDS_PER_SENDER)
        } else {
            None
        };
        let totals = rank.segment(far.map_or(node.len() * WORDS_PER_SENDER, |far| far + WORDS_PER_SENDER))?;
        let near = node.partition_point(|&other| other < rank.id()) * WORDS_PER_SENDER;
        Ok(Self { totals, near, far, taken: Cell::new(0) })
    }

    fn words(&self) -> impl Iterator<Item = usize> {
        (0..self.totals.part_len()).step_by(WORDS_PER_SENDER)
    }

    /// The bytes that have ever arrived. Reading a total acquires the data that it counts.
    #[track_caller]
    fn arrived(&self, rank: &Rank) -> Result<u64> {
        let mut total = 0;
        for word in self.words() {
            total += rank.read(self.totals.at(rank.id(), word))?;
        }
        Ok(total)
    }
}

/// # Stores
impl SplitC<'_> {
    #[inline(always)]
    fn plain_counter(&self) -> &StoreCounter {
        &self.stores[usize::from(self.odd_epoch.get())]
    }

    /// Writes a value, one way. The target learns of it by [`SplitC::store_sync`] or [`SplitC::all_store_sync`].
    #[inline(always)]
    #[track_caller]
    pub fn store<T: Pod>(&self, to: GlobalPtr<T>, value: T) -> Result<()> {
        self.bulk_store(to, &[value])
    }

    /// Stores consecutive elements at one rank. `items` may be used again as soon as this returns.
    #[inline(always)]
    #[track_caller]
    pub fn bulk_store<T: Pod>(&self, to: GlobalPtr<T>, items: &[T]) -> Result<()> {
        self.bulk_store_counted(self.plain_counter(), to, items)
    }

    /// Waits until `bytes` bytes have been stored into this rank, and takes them off its count.
    #[track_caller]
    pub fn store_sync(&self, bytes: usize) -> Result<()> {
        self.store_sync_counted(self.plain_counter(), bytes)
    }

    /// Collective. Waits until every store that any rank issued before it has landed, and sets the count of
    /// [`SplitC::store_sync`] to zero. It also completes gets and puts.
    #[track_caller]
    pub fn all_store_sync(&self) -> Result<()> {
        self.rank.complete()?;
        self.rank.barrier()?;
        // Ranks that have left already store on the other counter, and come back to this one only after the next call.
        let counter = self.plain_counter();
        counter.taken.set(counter.arrived(self.rank)?);
        self.odd_epoch.set(!self.odd_epoch.get());
        Ok(())
    }

    /// Collective. A count of its own, which keeps one module's stores apart from another's. Only
    /// [`SplitC::store_sync_counted`] lowers it.
    #[track_caller]
    pub fn store_counter(&self) -> Result<StoreCounter> {
        StoreCounter::new(self.rank)
    }

    /// [`SplitC::store`] that counts on the target's `counter`.
    #[inline(always)]
    #[track_caller]
    pub fn store_counted<T: Pod>(&self, counter: &StoreCounter, to: GlobalPtr<T>, value: T) -> Result<()> {
        self.bulk_store_counted(counter, to, &[value])
    }

    /// [`SplitC::bulk_store`] that counts on the target's `counter`.
    #[inline(always)]
    #[track_caller]
    pub fn bulk_store_counted<T: Pod>(
        &self,
        counter: &StoreCounter,
        to: GlobalPtr<T>,
        items: &[T],
    ) -> Result<()> {
        let word = counter.far.filter(|_| !self.rank.shares_memory_with(to.rank())).unwrap_or(counter.near);
        self.rank.put_slice_counted(to, items, counter.totals.at(to.rank(), word))
    }

    /// [`SplitC::store_sync`] on `counter`.
    #[track_caller]
    pub fn store_sync_counted(&self, counter: &StoreCounter, bytes: usize) -> Result<()> {
        let goal = counter.taken.get().saturating_add(bytes as u64);

        self.rank.wait_for_elements(
            "stores",
            counter.totals.at(self.id(), 0),
            counter.totals.part_len(),
            |totals| {
                let arrived = counter.words().filter_map(|word| totals.get(word)).sum::<u64>();
                totals.set_detail(|| {
                    format!(", and {} of {bytes} bytes have come", arrived - counter.taken.get())
                });
                (arrived >= goal).then_some(())
            },
        )?;
        counter.taken.set(goal);
        Ok(())
    }

    /// Polls once, and returns the bytes on this rank's count: on `counter`, or on that of plain stores.
    pub fn stored_bytes(&self, counter: Option<&StoreCounter>) -> Result<usize> {
        let counter = counter.unwrap_or(self.plain_counter());
        self.rank.poll()?;
        Ok(counter.arrived(self.rank)?.saturating_sub(counter.taken.get()) as usize)
    }
}
