//! A buffer with its shape: what every call works on.

use amlink_engine::buffer::{Lease, Loan, Scope};
use amlink_engine::protocol::ProtocolContext;

use crate::datatype::shape::Shape;
use crate::{ErrorClass, Result};

/// A loan of exactly a shape's span.
pub struct Data<'a> {
    pub(crate) loan: Loan<'a>,
    pub(crate) shape: Shape,
}

/// Data that stays with the engine.
pub struct Held {
    pub lease: Lease,
    pub shape: Shape,
}

/// Zeroed bytes, or an error in place of an abort.
pub fn allocate<T: bytemuck::Pod>(len: usize) -> Result<Vec<T>> {
    let full = |()| ErrorClass::NoMem.because(format_args!("there is no memory for {len} elements"));
    bytemuck::try_zeroed_vec(len).map_err(full)
}

impl<'a> Data<'a> {
    /// It panics unless the loan is as long as the shape's span.
    #[inline(always)]
    pub fn new(loan: Loan<'a>, shape: Shape) -> Self {
        assert!(loan.len() == shape.span, "a loan covers its shape");
        Self { loan, shape }
    }

    /// All of a loan.
    #[inline(always)]
    pub fn dense(loan: Loan<'a>) -> Self {
        Self { shape: Shape::dense(loan.len()), loan }
    }

    /// No bytes.
    #[inline(always)]
    pub fn empty() -> Self {
        Self::dense(Loan::of::<u8>(&[]))
    }

    /// The part of a loan that a shape covers.
    pub fn within(loan: Loan<'a>, shape: Shape) -> Result<Self> {
        match usize::try_from(shape.start) {
            Ok(start) if start + shape.span <= loan.len() => {
                Ok(Self { loan: loan.narrow(start, shape.span), shape })
            }
            _ => Err(ErrorClass::Buffer.because(format_args!(
                "the data lies from byte {} to {}, outside a buffer of {}",
                shape.start,
                shape.start + shape.span as isize,
                loan.len()
            ))),
        }
    }

    /// No more than its first `bytes`.
    pub(crate) fn truncated(mut self, bytes: usize) -> Self {
        self.shape.truncate(bytes);
        Self { loan: self.loan.narrow(0, self.shape.span), shape: self.shape }
    }

    /// As many as it has of the `len` bytes after the first `skip`.
    pub(crate) fn part(self, skip: usize, len: usize) -> Self {
        let skip = skip.min(self.bytes());
        let shape = self.shape.part(skip, len.min(self.bytes() - skip));
        let at = if shape.bytes == 0 { 0 } else { (shape.start - self.shape.start) as usize };
        Self { loan: self.loan.narrow(at, shape.span), shape }
    }

    /// The same shape, on another loan of as many bytes.
    #[inline(always)]
    pub fn with_loan(&self, lend: impl FnOnce(&Loan<'a>) -> Loan<'a>) -> Self {
        Self::new(lend(&self.loan), self.shape.clone())
    }

    /// The loan of its span.
    pub fn into_loan(self) -> Loan<'a> {
        self.loan
    }

    /// The bytes that it sends or receives.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.shape.bytes
    }

    /// Fills `to` with its bytes after the first `skip`.
    #[inline]
    pub fn pack(&self, skip: usize, to: &mut [u8]) {
        self.shape.pack(&self.loan, skip, to);
    }

    /// Overwrites its bytes after the first `skip`.
    #[inline]
    pub fn unpack(&mut self, skip: usize, from: &[u8]) {
        self.shape.unpack(&mut self.loan, skip, from);
    }

    /// Copies `len` of its bytes after the first `skip`, to those of `to` after the first `at`.
    pub fn copy_to(&self, skip: usize, to: &mut Data<'_>, at: usize, len: usize) {
        const PIECE_BYTES: usize = 16 << 10;
        let mut piece = vec![0; len.min(PIECE_BYTES)];
        for done in (0..len).step_by(PIECE_BYTES) {
            piece.truncate(len - done);
            self.pack(skip + done, &mut piece);
            to.unpack(at + done, &piece);
        }
    }

    /// A copy of `len` of its bytes.
    pub fn extract(&self, skip: usize, len: usize) -> Result<Vec<u8>> {
        let mut bytes = allocate(len)?;
        self.pack(skip, &mut bytes);
        Ok(bytes)
    }

    /// A dense copy.
    pub fn copied(&self) -> Result<Data<'static>> {
        self.extract(0, self.bytes()).map(|bytes| Data::dense(Loan::owning(bytes)))
    }

    #[inline(always)]
    pub(crate) fn hold(self, scope: &Scope<'a>, cx: &mut ProtocolContext<'_>) -> Held {
        Held { lease: cx.lease(scope, self.loan), shape: self.shape }
    }
}

impl Held {
    #[inline(always)]
    pub fn unpack(&mut self, cx: &ProtocolContext<'_>, skip: usize, from: &[u8]) -> amlink_am::Result<()> {
        self.shape.unpack(&mut cx.open(&mut self.lease)?, skip, from);
        Ok(())
    }

    /// The data, if it needed no scope.
    #[inline]
    pub fn end(self) -> Option<Data<'static>> {
        Some(Data { loan: self.lease.end()?, shape: self.shape })
    }
}
