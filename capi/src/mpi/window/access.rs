//! Puts, gets and updates.

use amlink_engine::buffer::{Loan, Scope};
use amlink_mpi::internal::{Access, Action, Data, EMPTY_STATUS, Predefined, RawRequest, Shape};

use crate::mpi::environment::rank;
use crate::mpi::prelude::*;

/// The target of an access.
struct Aim {
    win: Win,
    rank: Int,
    displacement: isize,
    shape: Shape,
    request: Option<Out<Request>>,
}

impl Aim {
    #[inline(always)]
    fn new(
        win: Win,
        rank: Int,
        displacement: isize,
        count: impl Number,
        datatype: Datatype,
        request: Option<Out<Request>>,
    ) -> Result<Self> {
        let request = request.map(Out::checked).transpose()?;
        Ok(Self { win, rank, displacement, shape: datatype.shape(count.count()?)?, request })
    }

    #[inline(always)]
    fn go(self, action: Action, operands: Option<Data<'_>>, result: Option<Data<'static>>) -> Result<()> {
        let (window, displacement, shape) = (&self.win.get()?.inner, self.displacement, self.shape);
        let access = Access { action, target: self.rank as usize, displacement, shape, operands, result };
        match (self.request, self.rank) {
            (None, PROC_NULL) => Ok(()),
            (None, _) => Ok(window.access(access, &Scope::forever())?),
            (Some(request), PROC_NULL) => {
                request.put(Request::of(RawRequest::finished(rank()?, EMPTY_STATUS), self.win.blamed()))
            }
            (Some(request), _) => request.put(Request::of(
                window.request(access, &Scope::forever(), std::panic::Location::caller())?,
                self.win.blamed(),
            )),
        }
    }

    /// An update that fetches, whose operands are not looked at if it changes nothing.
    fn fetch(
        self,
        op: Op,
        datatype: Datatype,
        operands: impl FnOnce() -> Result<Data<'static>>,
        result: Data<'static>,
    ) -> Result<()> {
        let op = op.predefined()?;
        let operands = (op != Predefined::Keep).then(operands).transpose()?;
        self.go(Action::update(op, &datatype.get()?.datatype)?, operands, Some(result))
    }
}

/// Makes an access to a run of plain items, if the window can do that with loads and stores. Otherwise the general way must make it.
#[inline(always)]
fn directly(
    win: Win,
    (rank, displacement): (Int, isize),
    action: Action,
    operands: Option<Loan<'_>>,
    mut result: Option<Loan<'_>>,
) -> Option<Result<()>> {
    let (target, operands) = ((rank as usize, displacement), operands.unwrap_or(Loan::of::<u8>(&[])));
    let is_done = win.with(
        #[inline(always)]
        |win| win.inner.access_run(action, target, &operands, result.as_mut()),
    )?;
    is_done.map(|is_done| is_done.then_some(())).map_err(Failure::from).transpose()
}

/// [`directly`] for an access with one buffer, if both its sides are the same items.
#[inline(always)]
fn quickly<N: Number, B: Buffer>(
    win: Win,
    target: (Int, isize),
    theirs: (N, Datatype),
    (action, buffer, count, datatype): (Option<Action>, B, N, Datatype),
) -> Option<Result<()>> {
    let run =
        buffer.run(count, datatype).filter(|_| count.wide() == theirs.0.wide() && datatype == theirs.1)?;
    let (operands, result) = if B::IS_WRITABLE { (None, Some(run)) } else { (Some(run), None) };
    directly(win, target, action?, operands, result)
}

/// An update of plain items by a predefined operation, if that applies to them.
#[inline(always)]
fn update(op: Op, datatype: Datatype) -> Option<Action> {
    let (op, (basic, _)) = (op.plain()?, datatype.plain()?);
    Action::applies(op, basic).then_some(Action::Update(op, basic))
}

functions! {
    fn Fetch_and_op(
        origin_addr: Source, result_addr: Target, datatype: Datatype, target_rank: Int, target_disp: isize, op: Op, win: Win,
    ) on win {
        let quickly = || {
            let action = update(op, datatype)?;
            let operand = if op.plain()? == Predefined::Keep { None } else { Some(origin_addr.run(1, datatype)?) };
            directly(win, (target_rank, target_disp), action, operand, Some(result_addr.run(1, datatype)?))
        };
        quickly().unwrap_or_else(|| {
            let aim = Aim::new(win, target_rank, target_disp, 1, datatype, None)?;
            aim.fetch(op, datatype, || origin_addr.data(1, datatype), result_addr.data(1, datatype)?)
        })
    }
    fn Compare_and_swap(
        origin_addr: Source, compare_addr: Source, result_addr: Target, datatype: Datatype, target_rank: Int,
        target_disp: isize, win: Win,
    ) on win {
        let quickly = || {
            let ((basic, size), mut both) = (datatype.plain().filter(|(basic, size)| basic.is_integer() && *size <= 8)?, [0; 16]);
            origin_addr.run(1, datatype)?.copy_out(0, &mut both[..size]);
            compare_addr.run(1, datatype)?.copy_out(0, &mut both[size..2 * size]);
            let (operands, result) = (Some(Loan::of(&both[..2 * size])), Some(result_addr.run(1, datatype)?));
            directly(win, (target_rank, target_disp), Action::Swap(basic), operands, result)
        };
        quickly().unwrap_or_else(|| {
            let (action, mut operands) = (Action::swap(&datatype.get()?.datatype)?, Vec::new());
            for operand in [origin_addr.data(1, datatype)?, compare_addr.data(1, datatype)?] {
                operands.extend(operand.extract(0, operand.bytes())?);
            }
            let aim = Aim::new(win, target_rank, target_disp, 1, datatype, None)?;
            aim.go(action, Some(Data::dense(Loan::owning(operands))), Some(result_addr.data(1, datatype)?))
        })
    }
}

/// Defines each access with and without a request. Its body has the target, and that one's datatype, under the names given.
/// After `try` come the arguments for [`quickly`].
macro_rules! both {
    ($aim:ident $datatype:ident $(fn $plain:ident $requested:ident($($before:ident: $type:ty),*; $($op:ident)?) $(try $quick:tt)? $body:block)*) => {
        counted! {$(
            fn $plain(
                $($before: $type,)* target_rank: Int, target_disp: isize, target_count: Count, $datatype: Datatype,
                $($op: Op,)? win: Win,
            ) on win {
                $(if let Some(outcome) = quickly(win, (target_rank, target_disp), (target_count, $datatype), $quick) {
                    return outcome;
                })?
                #[inline(never)]
                fn slowly($aim: Aim, $($before: $type,)* $datatype: Datatype, $($op: Op)?) -> Result<()> {
                    let _ = $datatype;
                    $body
                }
                slowly(Aim::new(win, target_rank, target_disp, target_count, $datatype, None)?, $($before,)* $datatype, $($op)?)
            }
            fn $requested(
                $($before: $type,)* target_rank: Int, target_disp: isize, target_count: Count, $datatype: Datatype,
                $($op: Op,)? win: Win, request: New<Request>,
            ) on win {
                let $aim = Aim::new(win, target_rank, target_disp, target_count, $datatype, Some(*request))?;
                $body
            }
        )*}
    };
}

both! {
    aim target_datatype
    fn Put Rput(origin_addr: Source, origin_count: Count, origin_datatype: Datatype;)
    try (Some(Action::Put), origin_addr, origin_count, origin_datatype) {
        aim.go(Action::Put, Some(origin_addr.data(origin_count, origin_datatype)?), None)
    }
    fn Get Rget(origin_addr: Target, origin_count: Count, origin_datatype: Datatype;)
    try (Some(Action::Get), origin_addr, origin_count, origin_datatype) {
        aim.go(Action::Get, None, Some(origin_addr.data(origin_count, origin_datatype)?))
    }
    fn Accumulate Raccumulate(origin_addr: Source, origin_count: Count, origin_datatype: Datatype; op)
    try (update(op, origin_datatype).filter(|_| op.plain() != Some(Predefined::Keep)), origin_addr, origin_count, origin_datatype) {
        let action = match op.predefined()? {
            Predefined::Keep => Err(ErrorClass::Op.because("MPI_NO_OP is only for updates that fetch")),
            op => Action::update(op, &target_datatype.get()?.datatype),
        };
        aim.go(action?, Some(origin_addr.data(origin_count, origin_datatype)?), None)
    }
    fn Get_accumulate Rget_accumulate(
        origin_addr: Source, origin_count: Count, origin_datatype: Datatype,
        result_addr: Target, result_count: Count, result_datatype: Datatype; op
    ) {
        let result = result_addr.data(result_count, result_datatype)?;
        aim.fetch(op, target_datatype, || origin_addr.data(origin_count, origin_datatype), result)
    }
}
