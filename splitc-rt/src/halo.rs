//! Halo exchange: the same few elements of other ranks' parts, fetched at every step.
//!
//! The owners push. Each packs what a reader needs, puts it into that reader's buffer, and signals. There are two buffers, for even and
//! odd steps. A reader signals back when it has copied one out, so an owner can be a step ahead of its readers and no more.

use amlink_am::{Error, ErrorKind, GlobalPtr, Min, Pod, Rank, Result, TeamSegment};

use crate::{Array, SplitC};

/// The places of a rank's counts of signals, for even steps. Those for odd steps follow them.
const FILLED: usize = 0;
const EMPTIED: usize = 8;

/// A member that needs some of this rank's elements.
#[derive(Debug)]
struct Reader<T> {
    member: usize,
    /// Where they go in each of its buffers.
    buffers: [GlobalPtr<T>; 2],
    places: Vec<usize>,
}

/// A plan for fetching the same elements of an array at every step. [`SplitC::halo`] makes one.
///
/// At each step every rank calls [`Halo::start`], computes what needs no halo, and calls [`Halo::wait`]. Neither allocates, and a rank
/// waits only for those that it exchanges elements with.
///
/// ```
/// use splitc_rt::Layout;
///
/// splitc_rt::run(|sc| {
///     let x = sc.spread::<usize>(10 * sc.ranks(), Layout::Blocked)?;
///     let next = (sc.id() + 1) % sc.ranks();
///     let mut halo = sc.halo(&x, &[10 * next])?; // the first element of the next rank
///     halo.start(&[sc.id(); 10])?;
///     assert_eq!(halo.wait()?, [next]);
///     sc.barrier()
/// })?;
/// # Ok::<(), splitc_rt::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias("ghost", "scatter"))]
pub struct Halo<'r, T> {
    rank: &'r Rank,
    buffers: TeamSegment<'r, T>,
    signals: TeamSegment<'r, u64>,
    own_len: usize,
    readers: Vec<Reader<T>>,
    /// The members whose elements this rank needs.
    owners: Vec<usize>,
    /// For each place in a buffer, that of its index in the plan's list.
    order: Vec<usize>,
    /// Room for one reader's elements, or for a whole buffer.
    packed: Vec<T>,
    values: Vec<T>,
    steps: usize,
    is_started: bool,
}

/// # Halos
impl<'r> SplitC<'r> {
    /// Collective. Plans to fetch the elements at `indices` again and again. The array only says who owns each index: the values come
    /// from the slices that the ranks give to [`Halo::start`].
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`], at every rank, if some rank names an index that does not exist.
    #[track_caller]
    pub fn halo<T: Pod>(&self, array: impl Array<'r, T>, indices: &[usize]) -> Result<Halo<'r, T>> {
        let (team, array) = (array.own_team().unwrap_or_else(|| self.world()), array.view());
        let checked = array.check(indices.iter().copied().max().unwrap_or(0), indices.len().min(1));
        if team.allreduce_one(u8::from(checked.is_ok()), Min)? == 0 {
            checked?;
            return Err(Error::new(
                ErrorKind::OutOfRange,
                "another rank's halo names an index outside the array",
            ));
        }
        let mut wanted =
            Vec::from_iter(indices.iter().zip(0..).map(|(&index, place)| (array.locate(index), place)));
        wanted.sort_unstable();
        let mut counts = vec![0; team.ranks()];
        wanted.iter().for_each(|&((owner, _), _)| counts[owner] += 1);
        let starts =
            Vec::from_iter(counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))));
        let mut their_starts = vec![0; team.ranks()];
        team.alltoall(&starts, &mut their_starts)?;
        let (places, lens) =
            team.alltoallv_to_vec(&Vec::from_iter(wanted.iter().map(|&((_, place), _)| place)), &counts)?;

        let buffers = self.rank.team_segment(&team, 2 * indices.len(), "a halo's buffers")?;
        let (mut readers, mut places) = (Vec::new(), &places[..]);
        for (member, &len) in lens.iter().enumerate().filter(|&(_, &len)| len > 0) {
            let first = buffers.at(member, their_starts[member]);
            let places = places.split_off(..len).expect("the lengths add up").into();
            readers.push(Reader { member, buffers: [first, first + buffers.part_len(member) / 2], places });
        }
        Ok(Halo {
            rank: self.rank,
            signals: self.rank.team_segment(&team, EMPTIED + 2, "a halo's signals")?,
            buffers,
            own_len: array.own().1,
            readers,
            owners: (0..team.ranks()).filter(|&member| counts[member] > 0).collect(),
            order: wanted.iter().map(|&(_, place)| place).collect(),
            packed: vec![T::zeroed(); lens.into_iter().fold(indices.len(), usize::max)],
            values: vec![T::zeroed(); indices.len()],
            steps: 0,
            is_started: false,
        })
    }
}

impl<T: Pod> Halo<'_, T> {
    /// Sends other ranks what they need of `own`, which holds this rank's elements in the order of its part. It may be changed as soon
    /// as this returns. The call waits only if a reader is two steps behind.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`] if `own` is not as long as the part; [`ErrorKind::Stale`] if the last step has not been waited for.
    #[track_caller]
    pub fn start(&mut self, own: &[T]) -> Result<()> {
        if self.is_started {
            return Err(Error::new(ErrorKind::Stale, "the halo has been started, and not yet waited for"));
        } else if own.len() != self.own_len {
            let message = format!(
                "the halo is given {} elements, and this rank's part has {}",
                own.len(),
                self.own_len
            );
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        let (round, parity) = (self.steps / 2, self.steps % 2);
        self.await_signals("the readers of a halo", EMPTIED + parity, round * self.readers.len())?;
        for Reader { member, buffers, places } in &self.readers {
            self.packed.iter_mut().zip(places).for_each(|(packed, &place)| *packed = own[place]);
            self.rank.put_slice(buffers[parity], &self.packed[..places.len()])?;
            self.rank.signal(self.signals.at(*member, FILLED + parity), 1)?;
        }
        self.is_started = true;
        self.rank.poll().map(drop)
    }

    /// Waits for this step's elements, and returns them in the order of the plan's indices.
    ///
    /// # Errors
    /// [`ErrorKind::Stale`] if no step has been started.
    #[track_caller]
    pub fn wait(&mut self) -> Result<&[T]> {
        if !self.is_started {
            return Err(Error::new(ErrorKind::Stale, "the halo has not been started"));
        }
        let (round, parity, len) = (self.steps / 2, self.steps % 2, self.values.len());
        self.await_signals("a halo", FILLED + parity, (round + 1) * self.owners.len())?;
        self.rank
            .read_slice(self.buffers.at(self.buffers.team().id(), parity * len), &mut self.packed[..len])?;
        for &owner in &self.owners {
            self.rank.signal(self.signals.at(owner, EMPTIED + parity), 1)?;
        }
        self.order.iter().zip(&self.packed).for_each(|(&place, &value)| self.values[place] = value);
        (self.steps, self.is_started) = (self.steps + 1, false);
        Ok(&self.values)
    }

    /// Collective. Frees its buffers, which otherwise last until the job ends.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        self.buffers.free()?;
        self.signals.free()
    }

    #[track_caller]
    fn await_signals(&self, what: &'static str, place: usize, goal: usize) -> Result<()> {
        let count = self.signals.at(self.signals.team().id(), place);
        self.rank
            .wait_for_elements(what, count, 1, |count| count.get(0).filter(|&count| count >= goal as u64))
            .map(drop)
    }
}
