//! From a collective's buffers, however they lie, to the dense ones that a schedule runs on.

mod between;
pub mod neighbourhood;
mod typed;

use amlink_am::internal::{untyped, worker};
use amlink_collective::{Collective, Root};
use amlink_engine::buffer::{Loan, Scope};
use amlink_engine::collective::Arguments;
use amlink_engine::collective::plan::Plan;

use crate::data::{Data, allocate};
use crate::datatype::shape::{Shape, fit};
use crate::matching::MatchingEngine;
use crate::operation::Operation;
use crate::point::route::no_such;
use crate::request::raw::RawRequest;
use crate::{Communicator, ErrorClass, Result};

/// One collective call at one rank.
pub struct Call<'a, 'e> {
    /// What is asked for.
    pub kind: Collective,
    /// The root, or rank 0.
    pub root: Root,
    /// What it sends, unless that is in place or nothing.
    pub send: Option<Data<'e>>,
    /// Where it receives, unless that is in place or nothing. For a broadcast this is the one buffer.
    pub receive: Option<Data<'e>>,
    /// The bytes of each block that it sends, if they vary.
    pub sends: Vec<usize>,
    /// The same for those that it receives; or, for a reduce-scatter, for those that the ranks do.
    pub receives: Vec<usize>,
    /// The operation of a reduction.
    pub operation: Option<&'a Operation>,
}

/// The same shape, so many bytes further on.
pub fn shifted(shape: Shape, bytes: i128) -> Result<Shape> {
    shape.shift(fit(bytes)?)
}

/// The shape of blocks that are each given by their offset and shape; and the bytes of each.
pub fn blocks(blocks: Vec<(i128, Shape)>) -> Result<(Shape, Vec<usize>)> {
    let shapes = blocks.into_iter().map(|(at, shape)| shifted(shape, at)).collect::<Result<Vec<_>>>()?;
    let counts = shapes.iter().map(|shape| shape.bytes).collect();
    Ok((Shape::join(shapes)?, counts))
}

fn zeros(len: usize) -> Result<Loan<'static>> {
    allocate::<u8>(len).map(Loan::owning)
}

#[inline(always)]
fn dense(data: Data<'_>) -> Result<Loan<'_>> {
    Ok(if data.shape.is_dense() { data.loan } else { data.copied()?.loan })
}

impl<'a, 'e> Call<'a, 'e> {
    /// One with root 0, no operation and blocks that do not vary.
    #[inline(always)]
    pub fn new(kind: Collective, send: Option<Data<'e>>, receive: Option<Data<'e>>) -> Self {
        Self {
            kind,
            root: Root::Rank(0),
            send,
            receive,
            sends: Vec::new(),
            receives: Vec::new(),
            operation: None,
        }
    }

    /// Runs it.
    #[inline(always)]
    #[track_caller]
    pub fn run(mut self, communicator: &Communicator<'_>) -> Result<()> {
        if communicator.remote_group().is_some() {
            return self.run_between(communicator);
        }
        let (mut order, target) = self.prepare(communicator)?;
        let Some(mut target) = target else {
            return Ok(untyped(&communicator.team).run_on_loans(&mut order)?);
        };
        let mut staged = std::mem::replace(&mut order.output, Loan::of::<u8>(&[]));
        untyped(&communicator.team).run_on_loans(&mut Arguments { output: staged.reborrow(), ..order })?;
        target.unpack(0, &staged.into_vec().expect("it was staged"));
        Ok(())
    }

    /// Starts it.
    pub fn start<'r>(mut self, communicator: &Communicator<'r>, scope: &Scope<'e>) -> Result<RawRequest<'r>> {
        let rank = communicator.job_rank();
        let (underway, target) = match communicator.remote_group() {
            Some(_) => self.start_between(communicator, scope)?,
            None => {
                let (order, target) = self.prepare(communicator)?;
                (untyped(&communicator.team).start(order, None, scope)?, target)
            }
        };
        let hold = |target: Data<'e>| worker(rank).with(|_: &mut MatchingEngine, cx| target.hold(scope, cx));
        Ok(RawRequest::of_collective(rank, underway, target.map(hold).transpose()?))
    }

    #[inline(always)]
    fn root_among(&self, size: usize) -> Result<usize> {
        match self.root {
            Root::Rank(root) if root < size => Ok(root),
            Root::Rank(root) => Err(no_such(ErrorClass::Root, root, size)),
            _ => {
                Err(ErrorClass::Root
                    .because("within one group, a collective's root must be given by its rank"))
            }
        }
    }

    #[inline(always)]
    fn element_bytes(&self) -> Result<usize> {
        let bytes = self.operation.map_or(1, |operation| operation.element_bytes);
        if bytes > 1 && self.send.iter().chain(&self.receive).any(|data| data.bytes() % bytes != 0) {
            return Err(
                ErrorClass::Count.because(format_args!("a reduction needs whole elements, of {bytes} bytes"))
            );
        }
        Ok(bytes)
    }

    /// Gives the order for a team, and the data that its output must then be unpacked into, if any.
    #[inline(always)]
    fn prepare(&mut self, communicator: &Communicator<'_>) -> Result<(Arguments<'_, 'e>, Option<Data<'e>>)> {
        use Collective::*;
        let (kind, me, size) = (self.kind, communicator.rank(), communicator.size());
        let (root, element_bytes) = (self.root_among(size)?, self.element_bytes()?);
        let is_root = me == root;
        let in_place = self.send.is_none() && matches!(kind, Bcast | Reduce | Allreduce | Scan);
        if !matches!(kind, Barrier | Bcast | Allreduce) {
            self.fill_in(me, size)?;
        }
        let (send, receive) =
            (self.send.take().unwrap_or_else(Data::empty), self.receive.take().unwrap_or_else(Data::empty));
        let (sent, received) = (send.bytes(), receive.bytes());
        let plan = match kind {
            _ if in_place => Plan::in_place(kind, received / element_bytes),
            Barrier | Bcast | Reduce | Allreduce | Scan | Exscan => Plan::new(kind, sent / element_bytes),
            Gatherv if !is_root => Plan::new(kind, sent),
            Scatterv if !is_root => Plan::new(kind, received),
            Gather | Allgather => Plan::new(kind, sent),
            Scatter => Plan::new(kind, received),
            Alltoall => Plan::new(kind, sent / size),
            Scatterv => Plan::uneven(kind, &self.sends, None),
            Gatherv | Allgatherv => Plan::uneven(kind, &self.receives, None),
            Alltoallv => Plan::uneven(kind, &self.sends, Some(&self.receives)),
            ReduceScatter => {
                self.receives.iter_mut().for_each(|bytes| *bytes /= element_bytes);
                Plan::uneven(kind, &self.receives, None)
            }
        };
        // In place, a reduce-scatter's buffer is longer than its result.
        let wanted = if kind == ReduceScatter {
            self.receives.get(me).map_or(0, |len| len * element_bytes)
        } else {
            received
        };
        let is_unchanged = (kind == Bcast && is_root) || (kind == Exscan && me == 0);
        let (output, target) = match receive.shape.is_dense() {
            true => (receive.loan.narrow(0, wanted.min(received)), None),
            false if in_place => (receive.copied()?.loan, (!is_unchanged).then_some(receive)),
            false => (zeros(wanted.min(received))?, (!is_unchanged).then_some(receive)),
        };
        let combiner = self.operation.map(|operation| &*operation.combiner);
        Ok((Arguments { plan: plan.at(root), element_bytes, input: dense(send)?, output, combiner }, target))
    }

    /// Gives a call in place the buffer that it lacks, where the schedule needs two.
    fn fill_in(&mut self, me: usize, size: usize) -> Result<()> {
        use Collective::*;
        let own = |data: &Data<'_>, counts: &[usize]| match counts.get(me) {
            Some(&len) => (counts[..me].iter().sum(), len),
            None => (data.bytes() / size * me, data.bytes() / size),
        };
        match (self.kind, &self.send, &self.receive) {
            (Scatter | Scatterv, Some(all), None) => {
                self.receive = Some(Data::dense(zeros(own(all, &self.sends).1)?))
            }
            (Gather | Gatherv | Allgather | Allgatherv, None, Some(all)) => {
                let (skip, len) = own(all, &self.receives);
                self.send = Some(Data::dense(Loan::owning(all.extract(skip, len)?)));
            }
            (Alltoall | Alltoallv | ReduceScatter | Exscan, None, Some(all)) => {
                (self.send, self.sends) = (Some(all.copied()?), self.receives.clone());
            }
            _ => {}
        }
        Ok(())
    }
}

impl Communicator<'_> {
    /// Collective. Gives every rank its own error, or else that of the first rank that has one.
    #[track_caller]
    pub(crate) fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let team = &self.team;
        let culprit =
            team.allreduce_one(if outcome.is_err() { team.id() } else { usize::MAX }, amlink_am::Min)?;
        if culprit == usize::MAX {
            return outcome;
        }
        let mut failure = outcome
            .as_ref()
            .err()
            .map(|error| (error.class() as usize, error.to_string()))
            .unwrap_or_default();
        team.broadcast_value(culprit, &mut failure)?;
        let (class, message) = failure;
        let class = crate::error::CLASSES
            .iter()
            .find(|(known, ..)| *known as usize == class)
            .expect("it was a class")
            .0;
        outcome.and_then(|_| Err(class.because(format_args!("rank {culprit}: {message}"))))
    }
}
