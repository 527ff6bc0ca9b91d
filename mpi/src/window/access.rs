//! Puts, gets and updates, at their origin.

use std::ops::Range;
use std::panic::Location;

use amlink_am::internal::worker;
use amlink_collective::Side;
use amlink_engine::buffer::{Loan, Scope};
use amlink_engine::profiler::CallSite;
use amlink_engine::rdma::Direction;
use amlink_engine::rma::long::Extent;
use amlink_engine::rma::window::{Action as _, Effect, Run};
use amlink_engine::rma::{Object, window};
use amlink_engine::transfer::data_tag;

use super::{Target, Untyped};
use crate::data::Data;
use crate::datatype::basic::Basic;
use crate::datatype::shape::Shape;
use crate::matching::MatchingEngine;
use crate::matching::wire::KIND;
use crate::operation::inapplicable;
use crate::operation::predefined::combiner;
use crate::point::plain::await_room;
use crate::request::raw::RawRequest;
use crate::{Datatype, ErrorClass, Op, Result};

/// The data in one record: of one run, which then fits a slot of the pool; and of many.
const DENSE_BYTES: usize = 60 << 10;
const SCATTERED_BYTES: usize = 8 << 10;

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Writes.
    Put,
    /// Reads.
    Get,
    /// Changes each element atomically.
    Update(Op, Basic),
    /// Replaces one element if it is as expected. The operands are the new value and that one.
    Swap(Basic),
}

/// One access.
pub struct Access<'a, 'e> {
    /// What it does.
    pub action: Action,
    /// The target's rank in the window.
    pub target: usize,
    /// Where in its window, in its own units.
    pub displacement: isize,
    /// The bytes that it touches, from there.
    pub shape: Shape,
    /// What it writes or combines.
    pub operands: Option<Data<'a>>,
    /// Where the old values go.
    pub result: Option<Data<'e>>,
}

impl Action {
    /// Whether such elements can be updated so.
    #[inline(always)]
    pub fn applies(op: Op, basic: Basic) -> bool {
        matches!(op, Op::Replace | Op::Keep)
            || (op == Op::Sum && basic.is_integer())
            || combiner(op, basic).is_some()
    }

    /// An update of the elements of a datatype, which must all be alike.
    #[inline(always)]
    pub fn update(op: Op, datatype: &Datatype) -> Result<Self> {
        match datatype.basic() {
            Some(basic) if Self::applies(op, basic) => Ok(Self::Update(op, basic)),
            _ => Err(inapplicable(op)),
        }
    }

    /// A comparison and swap of an integer.
    #[inline]
    pub fn swap(datatype: &Datatype) -> Result<Self> {
        let integer = datatype.basic().filter(|basic| basic.is_integer() && basic.size() == datatype.size());
        integer
            .map(Self::Swap)
            .ok_or_else(|| ErrorClass::Type.because("only one integer can be compared and swapped"))
    }

    /// The bytes of operands for each byte that it touches.
    #[inline(always)]
    pub(super) fn operands(self) -> usize {
        match self {
            Self::Get | Self::Update(Op::Keep, _) => 0,
            Self::Swap(_) => 2,
            _ => 1,
        }
    }
}

impl window::Action for Action {
    fn code(self) -> u32 {
        match self {
            Self::Put => 0,
            Self::Get => 1,
            Self::Update(op, basic) => 2 | (basic as u32) << 8 | (op as u32) << 16,
            Self::Swap(basic) => 3 | (basic as u32) << 8,
        }
    }

    fn of_code(code: u32) -> Self {
        let [kind, basic, op, _] = code.to_le_bytes().map(usize::from);
        [Self::Put, Self::Get, Self::Update(Op::ALL[op], Basic::ALL[basic]), Self::Swap(Basic::ALL[basic])]
            [kind]
    }

    #[inline(always)]
    fn effect(self) -> Effect {
        match self {
            Self::Put => Effect::Put,
            Self::Get => Effect::Get,
            Self::Update(_, basic) | Self::Swap(basic) => {
                let is_sum = matches!(self, Self::Update(Op::Sum, _)) && basic.is_integer();
                Effect::Update { size: basic.size(), operands: self.operands(), is_sum }
            }
        }
    }

    #[inline(always)]
    fn change(self, elements: &mut [u8], operands: &[u8]) {
        match self {
            Self::Get | Self::Update(Op::Keep, _) => {}
            Self::Put | Self::Update(Op::Replace, _) => elements.copy_from_slice(operands),
            Self::Update(op, basic) => {
                combiner(op, basic).expect("the origin checked it").apply(elements, operands, Side::Right)
            }
            Self::Swap(_) => {
                let (new, expected) = operands.split_at(elements.len());
                if elements == expected {
                    elements.copy_from_slice(new);
                }
            }
        }
    }
}

#[cold]
fn outside(access: &Access<'_, '_>, from: i128, target: &Target) -> crate::Error {
    let (to, rank) = (from + access.shape.span as i128, access.target);
    ErrorClass::RmaRange.because(format_args!(
        "bytes {from} to {to} lie outside the {} of rank {rank}'s window",
        target.bytes
    ))
}

impl Access<'_, '_> {
    /// For one whose sides differ in size. Data need only fit its destination, whose rest is left alone.
    #[cold]
    fn fit(&mut self, given: usize) -> Result<()> {
        let (len, room) = (self.shape.bytes, self.result.as_ref().map(Data::bytes));
        if let Some(ours) =
            room.filter(|&room| room < len).or((given > len * self.action.operands()).then_some(given))
        {
            return Err(
                ErrorClass::Count.because(format_args!("the origin has {ours} bytes for an access of {len}"))
            );
        }
        match self.result.take() {
            Some(result) => self.result = Some(result.truncated(len)),
            None => self.shape.truncate(given),
        }
        Ok(())
    }
}

impl<'r> Untyped<'r> {
    /// Starts an access. Its operands may be used again at once, and its result is there after the next flush.
    #[track_caller]
    pub fn access<'e>(&self, access: Access<'_, 'e>, scope: &Scope<'e>) -> Result<()> {
        if let Some(slot) = self.begin(access, scope, Location::caller())? {
            worker(self.rank()).with(|matching: &mut MatchingEngine, _| matching.detach(slot, None))?;
        }
        Ok(())
    }

    /// The same, with a request that ends once the result is there.
    pub fn request<'e>(
        &self,
        access: Access<'_, 'e>,
        scope: &Scope<'e>,
        place: CallSite,
    ) -> Result<RawRequest<'r>> {
        let slot = self.begin(access, scope, place)?;
        // A request for a sum is a sign that the program is about to wait for it.
        self.make_sums()?;
        Ok(RawRequest::of_access(self.rank(), slot))
    }

    /// Returns the slot of a result that is on its way.
    #[track_caller]
    fn begin<'e>(
        &self,
        mut access: Access<'_, 'e>,
        scope: &Scope<'e>,
        place: CallSite,
    ) -> Result<Option<usize>> {
        let (target, action, len) = (&self.target(access.target)?, access.action, access.shape.bytes);
        if !self.is_open(target) && !self.lock_on_first_access(target)? {
            return Err(ErrorClass::RmaSync
                .because("an access needs an epoch at its target: a fence, a start or a lock"));
        }
        let given = access.operands.as_ref().map_or(0, Data::bytes);
        if given != len * action.operands()
            || access.result.as_ref().is_some_and(|result| result.bytes() != len)
        {
            access.fit(given)?;
        }
        let len = access.shape.bytes;
        if len == 0 {
            return Ok(None);
        }
        let from =
            access.displacement as i128 * target.displacement_unit as i128 + access.shape.start as i128;
        if from < 0 || from + access.shape.span as i128 > target.bytes as i128 {
            return Err(outside(&access, from, target));
        }
        let at = target.start + from as usize;
        let is_direct = target.is_near && self.is_direct;
        worker(self.rank()).note_line(place, target.rank, len, is_direct);
        (!is_direct).then(|| worker(self.rank()).note_protocol(None));
        if is_direct && self.touch(&mut access, target, at)? {
            return Ok(None);
        }
        self.begin_in_pieces(access, target, at, is_direct, scope)
    }

    #[inline(never)]
    #[track_caller]
    fn begin_in_pieces<'e>(
        &self,
        Access { action, shape, mut operands, mut result, .. }: Access<'_, 'e>,
        target: &Target,
        at: usize,
        is_direct: bool,
        scope: &Scope<'e>,
    ) -> Result<Option<usize>> {
        let (size, mut stray_bits) = (action.element_bytes().unwrap_or(1), 0);
        if self.unit.bytes() > 1 {
            shape.walk(at, 0, shape.bytes, &mut |at, len| stray_bits |= (at | len) & (self.unit.bytes() - 1));
        }
        // An update that fetches may have fewer operands than elements, and then only reads the rest.
        let (changed, rest) = match (action, &operands) {
            (Action::Update(_, basic), Some(operands)) => (operands.bytes(), Action::Update(Op::Keep, basic)),
            _ => (shape.bytes, action),
        };
        if stray_bits != 0 || shape.bytes % size != 0 || changed % size != 0 {
            return Err(ErrorClass::Type.because("the target's datatype cuts elements in two"));
        }
        // A message gives offsets within its target's own part.
        let at = if is_direct { at } else { at - target.start };
        let slot = match result.take_if(|_| !is_direct) {
            Some(data) => Some(
                worker(self.rank())
                    .with(|matching: &mut MatchingEngine, cx| matching.expect(data.hold(scope, cx), cx))?,
            ),
            None => None,
        };
        if !is_direct && shape.is_dense() {
            let object = Object::Window(self.communicator.context());
            let extent = Extent { object, owner: target.rank, offset: at, len: shape.bytes };
            if self.begin_by_rdma(action, extent, operands.as_mut(), slot)? {
                return Ok(slot);
            }
        }
        let whole = size.max(self.unit.bytes());
        let step = if shape.is_dense() { DENSE_BYTES } else { SCATTERED_BYTES } / whole * whole;
        let (mut runs, mut packed, mut old) = (Vec::<Run>::new(), Vec::new(), Vec::new());
        let pieces = |action, range: Range<usize>| {
            range.clone().step_by(step).map(move |done| (action, done, step.min(range.end - done)))
        };
        for (action, done, len) in pieces(action, 0..changed).chain(pieces(rest, changed..shape.bytes)) {
            runs.clear();
            shape.walk(at, done, len, &mut |at, len| runs.push([at, len]));
            let (skip, given) = (done * action.operands(), len * action.operands());
            let body = match &mut operands {
                Some(data) if data.shape.is_dense() => data.loan.reborrow().narrow(skip, given),
                operands => {
                    packed.resize(given, 0);
                    operands.iter().for_each(|data| data.pack(skip, &mut packed));
                    Loan::of(&packed)
                }
            };
            if !is_direct {
                self.ship(target.rank, action, slot, &runs, &body, len)?;
                continue;
            }
            old.resize(if result.is_some() { len } else { 0 }, 0);
            self.touch_runs(
                action,
                target,
                &runs,
                &body,
                result.as_ref().map(|_| Loan::of_mut(&mut old)).as_mut(),
            )?;
            result.iter_mut().for_each(|data| data.unpack(done, &old));
        }
        Ok(slot)
    }

    /// Makes a put, or starts a get, by RDMA. False if it has to go by messages.
    #[inline]
    #[track_caller]
    fn begin_by_rdma(
        &self,
        action: Action,
        extent: Extent,
        operands: Option<&mut Data<'_>>,
        slot: Option<usize>,
    ) -> Result<bool> {
        let (worker, owner) = (worker(self.rank()), extent.owner);
        match (action, operands, slot) {
            (Action::Put, Some(data), _) if data.shape.is_dense() => {
                Ok(extent.write(worker, data.loan.reborrow())?)
            }
            (Action::Get, _, Some(slot)) => {
                let Some(key) = extent.key(worker, Direction::Read)? else { return Ok(false) };
                let is_begun =
                    worker.with(|matching: &mut MatchingEngine, cx| matching.read(slot, owner, key, cx))?;
                is_begun.then(|| self.note_read(owner));
                Ok(is_begun)
            }
            _ => Ok(false),
        }
    }

    #[track_caller]
    fn ship(
        &self,
        to: usize,
        action: Action,
        slot: Option<usize>,
        runs: &[Run],
        body: &Loan<'_>,
        len: usize,
    ) -> Result<()> {
        let answer = slot.map(|slot| (data_tag(KIND), slot as u64));
        let is_behind = worker(self.rank()).with(|_: &mut MatchingEngine, cx| {
            window::send(cx, (to, self.communicator.context()), action, answer, runs, body)
                .map(|()| cx.outbox.is_behind(to))
        })??;
        let is_ahead = self.note_sent(to, slot.map_or(0, |_| len + 64));
        if is_ahead {
            return self.confirm(&[to], true);
        } else if is_behind {
            await_room(self.rank(), to, Location::caller())?;
        }
        Ok(())
    }
}
