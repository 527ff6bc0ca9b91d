//! Lent buffers: vectors in handler state that other ranks' transfers land in, with no copy on the way.

use std::marker::PhantomData;

use amlink_engine::record::{Tag, kind};
use amlink_nic::Copier;
use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use crate::handlers::state::Store;
use crate::{Error, ErrorKind, Rank, Result, State};

/// A buffer this large would only push other data out of the caches, so pieces land past them.
const UNCACHED_BYTES: usize = 32 << 20;
/// A loan's number is the serial number of its state. It has this many bits, under those of its rank.
const LOAN_BITS: u32 = 44;
const _: () = assert!(amlink_nic::MAX_ENDPOINTS <= 1 << (64 - LOAN_BITS));

/// A place in a lent buffer, with the room from there to its end. It is plain data, to be sent to other ranks.
#[repr(C)]
#[doc(alias("receive buffer"))]
pub struct Landing<T> {
    rank_and_loan: u64,
    index: u64,
    end: u64,
    _type: PhantomData<fn() -> T>,
}
crate::handlers::handle_traits!(Landing[T][T] rank_and_loan, index, end);

// SAFETY: its fields are integers.
unsafe impl<T> Zeroable for Landing<T> {}
// SAFETY: it is `repr(C)` with no padding, and any bits are a valid value.
unsafe impl<T: 'static> Pod for Landing<T> {}

impl<T> Landing<T> {
    /// The rank that lent the buffer.
    pub fn rank(self) -> usize {
        (self.rank_and_loan >> LOAN_BITS) as usize
    }
}

/// Moves by elements.
impl<T> std::ops::Add<usize> for Landing<T> {
    type Output = Self;

    fn add(self, count: usize) -> Self {
        Self { index: self.index.saturating_add(count as u64), ..self }
    }
}

type View = Box<dyn Fn(&mut Store) -> Result<&mut [u8]> + Send>;

/// How to find the bytes of each lent buffer.
#[derive(Default)]
pub struct Loans(FxHashMap<u64, View>);

impl Loans {
    /// Forgets the loan, if there is one, of a state that has been taken back.
    pub fn end(&mut self, serial: u64) {
        self.0.remove(&serial);
    }

    pub fn land(
        &self,
        loan: u64,
        states: &mut Store,
        offset: usize,
        data: &[u8],
        sender: usize,
    ) -> Result<()> {
        let buffer = self.0.get(&loan).and_then(|view| view(states).ok());
        let outgrows_caches =
            buffer.as_ref().is_some_and(|buffer| buffer.len() >= UNCACHED_BYTES) && data.len() >= 4 << 10;
        let copier = if outgrows_caches { Copier::Streaming } else { Copier::Cached };
        let place = buffer.and_then(|buffer| buffer.get_mut(offset..)?.get_mut(..data.len()));
        let refuse = || {
            format!("a transfer from rank {sender} arrived for a buffer that was taken back or has shrunk")
        };
        place.map(|place| copier.copy(place, data)).ok_or_else(|| Error::new(ErrorKind::Stale, refuse()))
    }
}

impl Rank {
    /// Lets other ranks' transfers land in a vector, which stays state like any other: handlers and
    /// [`Rank::with`] can use it, and [`Rank::take`] ends the loan. A transfer that finds it gone fails the job.
    ///
    /// # Errors
    /// [`ErrorKind::Limit`] once the rank has made 2⁴⁴ states.
    pub fn lend<T: Pod>(&self, buffer: State<Vec<T>>) -> Result<Landing<T>> {
        const { assert!(size_of::<T>() > 0, "a lent buffer cannot hold zero-sized elements") };
        let end = self.with(buffer, |buffer| buffer.len() as u64)?;
        if buffer.serial >> LOAN_BITS != 0 {
            let message = format!("only a rank's first 2^{LOAN_BITS} states can be lent");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let view: View =
            Box::new(move |states| Ok(bytemuck::cast_slice_mut(crate::States::fetch(buffer, states)?)));
        self.handlers("`lend`", |handlers| Ok(handlers.loans.0.insert(buffer.serial, view)))?;
        let rank_and_loan = (self.worker().id as u64) << LOAN_BITS | buffer.serial;
        Ok(Landing { rank_and_loan, index: 0, end, _type: PhantomData })
    }

    /// Starts a transfer into a lent buffer. It has landed before any later message in the program's own lane runs
    /// there, and [`Rank::complete`] waits for it. `items` may be used again as soon as this returns.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`] if the items do not fit.
    #[track_caller]
    pub fn put_into<T: Pod>(&self, to: Landing<T>, items: &[T]) -> Result<()> {
        self.worker().may_wait("a transfer")?;
        self.job().check_send(to.rank(), 0)?;
        let (Landing { index, end, .. }, loan) = (to, to.rank_and_loan % (1 << LOAN_BITS));
        if index.saturating_add(items.len() as u64) > end {
            let message = format!("{} elements from {index} do not fit a lent buffer of {end}", items.len());
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        let offset = index.saturating_mul(size_of::<T>() as u64).min(isize::MAX as u64);
        self.rma().put_by_protocol(
            to.rank(),
            Tag::new(kind::LAND, 0, 0),
            &[loan, offset],
            bytemuck::cast_slice(items),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loans_end_with_their_states_and_go_on_past_every_narrower_count() {
        crate::testing::job(2, |rank| {
            for end in [1 << 24, 1 << 32, 1 << LOAN_BITS] {
                rank.handlers("", |handlers| Ok(std::mem::replace(&mut handlers.states.made, end - 4)))?;
                for value in 0..if end >> LOAN_BITS == 0 { 6 } else { 3 } {
                    let (buffer, mut landings) = (rank.state(vec![9u8])?, [Landing::zeroed(); 2]);
                    rank.world().allgather(&[rank.lend(buffer)?], &mut landings)?;
                    rank.put_into(landings[1 - rank.id()], &[value])?;
                    rank.quiesce()?;
                    assert_eq!(rank.take(buffer)?, [value]);
                }
            }
            assert!(rank.handlers("", |handlers| Ok(handlers.loans.0.is_empty()))?);
            assert_eq!(rank.lend(rank.state(vec![0u8])?).unwrap_err().kind(), ErrorKind::Limit);
            Ok(())
        })
        .unwrap();
    }
}
