//! From a collective's buffers, however they lie, to the dense ones that a schedule runs on.

mod between;
pub mod neighbourhood;
pub mod persistent;
mod typed;

use amlink_am::Rank;
use amlink_am::internal::{untyped, worker};
use amlink_collective::{Collective, Root, Schedule};
use amlink_engine::buffer::{Loan, Scope};
use amlink_engine::collective::Arguments;
use amlink_engine::collective::operation::Combiner;
use amlink_engine::collective::plan::Plan;

use crate::data::{Data, allocate};
use crate::datatype::shape::{Shape, fit};
use crate::matching::MatchingEngine;
use crate::operation::Operation;
use crate::point::route::no_such;
use crate::request::raw::{RawRequest, Underway};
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
#[inline(always)]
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

/// How a call's two buffers become the dense input and output that its schedule runs on.
#[derive(Clone, Copy)]
struct Staging {
    /// For a call in place whose schedule needs two buffers: where the input starts in the receive buffer.
    input_from: Option<usize>,
    /// The bytes of the input and of the output.
    lens: [usize; 2],
    /// The schedule reads the output too.
    reads_output: bool,
    /// The output is this rank's result.
    has_result: bool,
}

impl Staging {
    /// The input and the output, and the data that the output must then be unpacked into, if any.
    #[inline(always)]
    fn lend<'e>(self, [send, receive]: [Option<Data<'e>>; 2]) -> Result<([Loan<'e>; 2], Option<Data<'e>>)> {
        let (send, receive) = (send.unwrap_or_else(Data::empty), receive.unwrap_or_else(Data::empty));
        let input = match self.input_from {
            Some(skip) => Loan::owning(receive.extract(skip, self.lens[0])?),
            None => dense(send)?,
        };
        if receive.shape.is_dense() && self.lens[1] <= receive.bytes() {
            return Ok(([input, receive.loan.narrow(0, self.lens[1])], None));
        }
        let output = if self.reads_output { receive.copied()?.loan } else { zeros(self.lens[1])? };
        Ok(([input, output], self.has_result.then_some(receive)))
    }
}

/// All that follows from a call, apart from where its buffers are.
struct Description<'c> {
    plan: Plan<'c>,
    element_bytes: usize,
    /// That of a call on an inter-communicator.
    schedule: Option<Schedule>,
    staging: Staging,
}

/// The request of a collective, with the data that its output must be unpacked into, if any.
#[inline(always)]
fn request_for<'r, 'e>(
    rank: &'r Rank,
    started: Underway,
    target: Option<Data<'e>>,
    scope: &Scope<'e>,
) -> Result<RawRequest<'r>> {
    let hold = |target: Data<'e>| worker(rank).with(|_: &mut MatchingEngine, cx| target.hold(scope, cx));
    Ok(RawRequest::of_collective(rank, started, target.map(hold).transpose()?))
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
        let (buffers, combiner) = ([self.send.take(), self.receive.take()], self.combiner());
        let Description { plan, element_bytes, staging, .. } =
            self.describe_within(communicator, lens(&buffers))?;
        let ([input, output], target) = staging.lend(buffers)?;
        let mut arguments = Arguments { plan, element_bytes, input, output, combiner };
        untyped(&communicator.team).run_on_loans(&mut arguments)?;
        if let Some(mut target) = target {
            target.unpack(0, &arguments.output.into_vec().expect("it was staged"));
        }
        Ok(())
    }

    /// Starts it.
    pub fn start<'r>(mut self, communicator: &Communicator<'r>, scope: &Scope<'e>) -> Result<RawRequest<'r>> {
        let (buffers, combiner) = ([self.send.take(), self.receive.take()], self.combiner());
        let Description { plan, element_bytes, schedule, staging } =
            self.describe(communicator, lens(&buffers))?;
        let ([input, output], target) = staging.lend(buffers)?;
        let arguments = Arguments { plan, element_bytes, input, output, combiner };
        let started = untyped(&communicator.team).start(arguments, schedule.as_ref(), scope)?;
        request_for(communicator.job_rank(), started.into(), target, scope)
    }

    #[inline(always)]
    fn combiner(&self) -> Option<&'a Combiner> {
        self.operation.map(|operation| &*operation.combiner)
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
    fn element_bytes(&self, lens: [Option<usize>; 2]) -> Result<usize> {
        let bytes = self.operation.map_or(1, |operation| operation.element_bytes);
        if bytes > 1 && lens.iter().flatten().any(|len| len % bytes != 0) {
            return Err(
                ErrorClass::Count.because(format_args!("a reduction needs whole elements, of {bytes} bytes"))
            );
        }
        Ok(bytes)
    }

    /// `lens` has the bytes of the send buffer and of the receive buffer, if the call has those.
    fn describe(
        &mut self,
        communicator: &Communicator<'_>,
        lens: [Option<usize>; 2],
    ) -> Result<Description<'_>> {
        match communicator.remote_group() {
            Some(_) => self.describe_between(communicator, lens),
            None => self.describe_within(communicator, lens),
        }
    }

    #[inline(always)]
    fn describe_within(
        &mut self,
        communicator: &Communicator<'_>,
        lens: [Option<usize>; 2],
    ) -> Result<Description<'_>> {
        use Collective::*;
        let (kind, me, size) = (self.kind, communicator.rank(), communicator.size());
        let (root, element_bytes) = (self.root_among(size)?, self.element_bytes(lens)?);
        let is_root = me == root;
        let in_place = lens[0].is_none() && matches!(kind, Bcast | Reduce | Allreduce | Scan);
        let (input_from, [sent, received]) = match kind {
            Barrier | Bcast | Allreduce => (None, lens.map(Option::unwrap_or_default)),
            _ => self.fill_in(me, size, lens),
        };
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
            self.receives.get(me).map_or(0, |len| len * element_bytes).min(received)
        } else {
            received
        };
        let is_unchanged = (kind == Bcast && is_root) || (kind == Exscan && me == 0) || lens[1].is_none();
        let staging =
            Staging { input_from, lens: [sent, wanted], reads_output: in_place, has_result: !is_unchanged };
        Ok(Description { plan: plan.at(root), element_bytes, schedule: None, staging })
    }

    /// Gives a call in place the buffer that it lacks, where the schedule needs two. Returns where in the receive buffer the input then
    /// starts, if it is there, and the bytes of both buffers.
    fn fill_in(&mut self, me: usize, size: usize, lens: [Option<usize>; 2]) -> (Option<usize>, [usize; 2]) {
        use Collective::*;
        let own = |all: usize, counts: &[usize]| match counts.get(me) {
            Some(&len) => (counts[..me].iter().sum(), len),
            None => (all / size * me, all / size),
        };
        match (self.kind, lens) {
            (Scatter | Scatterv, [Some(all), None]) => (None, [all, own(all, &self.sends).1]),
            (Gather | Gatherv | Allgather | Allgatherv, [None, Some(all)]) => {
                let (skip, len) = own(all, &self.receives);
                (Some(skip), [len, all])
            }
            (Alltoall | Alltoallv | ReduceScatter | Exscan, [None, Some(all)]) => {
                self.sends = self.receives.clone();
                (Some(0), [all; 2])
            }
            _ => (None, lens.map(Option::unwrap_or_default)),
        }
    }
}

#[inline(always)]
fn lens([send, receive]: &[Option<Data<'_>>; 2]) -> [Option<usize>; 2] {
    [send.as_ref().map(Data::bytes), receive.as_ref().map(Data::bytes)]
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
        let class = ErrorClass::numbered(class);
        outcome.and_then(|_| Err(class.because(format_args!("rank {culprit}: {message}"))))
    }
}
