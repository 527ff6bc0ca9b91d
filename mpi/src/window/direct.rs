//! Accesses by loads and stores, to the parts that this rank shares memory with.

use std::panic::Location;

use amlink_am::internal::worker;
use amlink_engine::buffer::Loan;
use amlink_engine::rma::shared_memory::SharedWindowMemory;
use amlink_engine::rma::update::{Origin, Sum, Updater, word_of};
use amlink_engine::rma::window::{Action as _, Run};

use super::access::{Access, Action};
use super::{Target, Untyped};
use crate::{Op, Result};

/// The direct sums that wait for their lines together.
const SUMS: usize = 16;

impl Untyped<'_> {
    /// Makes an access to one run of the target's, if it is in order and direct, and returns whether it was. If not,
    /// [`Self::access`] makes it or says what is wrong. The run is as long as the result if there is one, and else as the operands.
    #[inline(always)]
    #[track_caller]
    pub fn access_run(
        &self,
        action: Action,
        (target, displacement): (usize, isize),
        operands: &Loan<'_>,
        result: Option<&mut Loan<'_>>,
    ) -> Result<bool> {
        let Some(target) =
            self.targets.get_near(target).filter(|target| self.is_direct && self.is_open(target))
        else {
            return Ok(false);
        };
        let len = result.as_ref().map_or(operands.len(), |result| result.len());
        let from = (displacement as usize).checked_mul(target.displacement_unit);
        let Some(from) = from.filter(|&from| from <= target.bytes && len <= target.bytes - from) else {
            return Ok(false);
        };
        let is_done = self.touch_run(action, target, [target.start + from, len], operands, result)?;
        if is_done {
            worker(self.rank()).note_line(Location::caller(), target.rank, len, true);
        }
        Ok(is_done)
    }

    /// Makes an access whose lowest byte is at `at` with no packed copy, if its shapes allow, and returns whether they did.
    #[inline]
    pub(super) fn touch(&self, access: &mut Access<'_, '_>, target: &Target, at: usize) -> Result<bool> {
        let Access { action, ref shape, ref operands, ref mut result, .. } = *access;
        if !operands.iter().chain(&*result).all(|data| data.shape.is_dense()) {
            return Ok(false);
        }
        let none = Loan::of::<u8>(&[]);
        let (operands, result) =
            (operands.as_ref().map_or(&none, |data| &data.loan), result.as_mut().map(|data| &mut data.loan));
        if shape.is_dense() {
            let is_whole = operands.len() == shape.bytes * action.operands()
                && shape.bytes.is_multiple_of(action.element_bytes().unwrap_or(1));
            return Ok(is_whole && self.touch_run(action, target, [at, shape.bytes], operands, result)?);
        }
        match (action, self.memory().lend(at, shape.span), result) {
            (Action::Put, Some(mut span), _) => shape.unpack_loan(&mut span, 0, operands),
            (Action::Get, Some(span), Some(result)) => shape.pack_loan(&span, 0, result),
            _ => return Ok(false),
        }
        Ok(true)
    }

    #[inline(always)]
    fn touch_run(
        &self,
        action: Action,
        target: &Target,
        [at, len]: Run,
        operands: &Loan<'_>,
        result: Option<&mut Loan<'_>>,
    ) -> Result<bool> {
        let memory = self.memory();
        match (action, result) {
            _ if (at | len) & (self.unit.bytes() - 1) != 0 => return Ok(false),
            (Action::Put, _) => memory.write(at, operands),
            (Action::Get, Some(result)) => memory.read(at, result),
            (Action::Update(Op::Sum, basic), None)
                if basic.is_integer() && len == basic.size() && memory.is_atomic(at, len) =>
            {
                if self.sums.borrow().len() == SUMS {
                    self.make_sums()?;
                }
                memory.prefetch(at);
                self.sums.borrow_mut().push(Sum {
                    part: target.part,
                    at,
                    size: len,
                    operand: word_of(operands, 0, len),
                });
            }
            (Action::Update(_, basic) | Action::Swap(basic), result)
                if len == basic.size() && memory.is_atomic(at, len) =>
            {
                self.make_sums()?;
                let update =
                    |size| self.updater(&|| Ok(())).try_update(action, target.part, [at, size], operands);
                match (if len == 8 { update(8) } else { update(len) }, result) {
                    (Some(old), result) => {
                        result.into_iter().for_each(|result| result.copy_in(0, &old.to_le_bytes()[..len]))
                    }
                    (None, result) => self.touch_runs(action, target, &[[at, len]], operands, result)?,
                }
            }
            (_, result) => self.touch_runs(action, target, &[[at, len]], operands, result)?,
        }
        Ok(true)
    }

    /// Makes an access to any runs, after the sums that came before it.
    #[inline(never)]
    pub(super) fn touch_runs(
        &self,
        action: Action,
        target: &Target,
        runs: &[Run],
        operands: &Loan<'_>,
        result: Option<&mut Loan<'_>>,
    ) -> Result<()> {
        self.make_sums()?;
        let check = || worker(self.rank()).check_health();
        Ok(self.updater(&check).access(action, (target.part, runs), operands, result)?)
    }

    #[inline(always)]
    pub(super) fn make_sums(&self) -> Result<()> {
        #[inline(never)]
        fn make(window: &Untyped<'_>) -> Result<()> {
            let (mut sums, check) = (window.sums.borrow_mut(), || worker(window.rank()).check_health());
            let made = window.updater(&check).add_all(&sums);
            sums.clear();
            Ok(made?)
        }
        if self.sums.borrow().is_empty() { Ok(()) } else { make(self) }
    }

    #[inline(always)]
    fn memory(&self) -> &SharedWindowMemory {
        self.shared_memory.as_deref().expect("a target is near")
    }

    #[inline(always)]
    fn updater<'a>(&'a self, check: &'a dyn Fn() -> amlink_am::Result<()>) -> Updater<'a> {
        Updater::new(self.memory(), self.own_part, Origin::Program, check)
    }
}
