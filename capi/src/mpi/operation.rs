//! Operations for reductions.

use amlink_mpi::internal::{Operand, Operation, Predefined};

use crate::mpi::prelude::*;

pub enum OpObject {
    Predefined(Predefined),
    Narrow(UserFunction<Int>, bool),
    Wide(UserFunction<i64>, bool),
}
handle!(Op(OpObject), 6, OP_NULL, Op, "operation");

pub fn predefine() {
    OPERATIONS
        .iter()
        .for_each(|&(_, number, operation)| Op(number).predefine(OpObject::Predefined(operation)));
}

/// An operation on one datatype. The program's function gets that handle, so it lives as long as this, with its attributes.
pub struct Applied {
    pub operation: Operation,
    datatype: Datatype,
}

impl Drop for Applied {
    fn drop(&mut self) {
        // The call that freed it has returned, so nobody can be told that an attribute's callback has failed.
        self.datatype.free().unwrap_or_else(|_| self.datatype.release());
    }
}

fn foreign<N: Number + 'static>(
    function: UserFunction<N>,
    commutes: bool,
    datatype: Datatype,
) -> Result<Operation> {
    let call = move |left: Operand<'_>, right: Operand<'_>, count: usize| {
        let [left, right] =
            [left, right].map(|operand| operand.bytes.as_mut_ptr().wrapping_offset(operand.origin).cast());
        let (mut count, mut datatype) = (N::of(count as i128).expect("a batch is short"), datatype);
        // SAFETY: the program gave it as an operation, and each operand holds `count` items of the datatype.
        unsafe { function(left, right, &mut count, &mut datatype) }
    };
    let layout = &datatype.get()?.datatype;
    let span = layout.true_bounds().len().max(layout.extent().unsigned_abs());
    if span as u64 > amlink_nic::host_memory_bytes() {
        let cause =
            format_args!("a user's operation needs copies of its items, and each item spans {span} bytes");
        return Err(ErrorClass::NoMem.because(cause).into());
    }
    Ok(Operation::foreign(commutes, layout, call))
}

impl Op {
    /// What it is, if it is predefined. This takes no handle table.
    #[inline(always)]
    pub fn plain(self) -> Option<Predefined> {
        const PLAIN: [Option<Predefined>; 32] = {
            let (mut table, mut row) = ([None; 32], 0);
            while row < OPERATIONS.len() {
                table[OPERATIONS[row].1 - OP_NULL.0] = Some(OPERATIONS[row].2);
                row += 1;
            }
            table
        };
        *PLAIN.get(self.0.wrapping_sub(OP_NULL.0))?
    }

    #[inline(always)]
    pub fn predefined(self) -> Result<Predefined> {
        match *self.get()? {
            OpObject::Predefined(operation) => Ok(operation),
            _ => Err(ErrorClass::Op.because("a window takes only predefined operations").into()),
        }
    }

    #[inline(always)]
    pub fn on(self, datatype: Datatype) -> Result<Applied> {
        let operation = match *self.get()? {
            OpObject::Predefined(operation) => Operation::predefined(operation, &datatype.get()?.datatype)?,
            OpObject::Narrow(function, commutes) => foreign(function, commutes, datatype)?,
            OpObject::Wide(function, commutes) => foreign(function, commutes, datatype)?,
        };
        Ok(Applied { operation, datatype: datatype.retain() })
    }
}

fn create(object: Option<OpObject>, op: New<Op>) -> Result<()> {
    op.checked()?.put(Op::make(object.ok_or_else(|| ErrorClass::Arg.because("the function is null"))?))
}

functions! {
    fn Op_create(user_fn: User, commute: Int, op: New<Op>) {
        create(user_fn.0.map(|function| OpObject::Narrow(function, commute != 0)), op)
    }
    fn Op_create_c(user_fn: UserWide, commute: Int, op: New<Op>) {
        create(user_fn.0.map(|function| OpObject::Wide(function, commute != 0)), op)
    }
    fn Op_commutative(op: Op, commute: Out<Int>) {
        commute.put((!matches!(*op.get()?, OpObject::Narrow(_, false) | OpObject::Wide(_, false))).into())
    }
    fn Op_free(op: Out<Op>) {
        op.read()?.get_made()?;
        op.read()?.release();
        op.put(OP_NULL)
    }
}

counted! {
    fn Reduce_local(inbuf: Source, inoutbuf: Target, count: Count, datatype: Datatype, op: Op) {
        Ok(op.on(datatype)?.operation.apply(&inbuf.data(count, datatype)?, &mut inoutbuf.data(count, datatype)?)?)
    }
}
