//! Pointers to one field of an element.

use std::any::type_name;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use amlink_engine::rma::atomic::COMPARE_SWAP;
use amlink_engine::rma::checked::Action;
use amlink_nic::unit_bytes;
use bytemuck::Pod;

use super::atomic::action;
use crate::handlers::handle_traits;
use crate::{Atomic, AtomicOp, Error, ErrorKind, Get, GlobalPtr, Rank, Result};

/// Points at a field of type `F` in a global element of type `T`. [`GlobalPtr::field`] makes one.
///
/// An access through it touches that field alone, so ranks can update different fields of one element at once.
pub struct FieldPtr<T, F> {
    element: GlobalPtr<T>,
    offset: usize,
    _type: PhantomData<fn() -> F>,
}
handle_traits!(FieldPtr[T, F][T, F] element, offset);

impl<T, F> FieldPtr<T, F> {
    /// The element that holds the field.
    #[inline]
    pub fn element(self) -> GlobalPtr<T> {
        self.element
    }
}

#[cold]
fn unsuited<T, F>(why: std::fmt::Arguments<'_>) -> Error {
    let (field, element, unit) = (type_name::<F>(), type_name::<T>(), unit_bytes(size_of::<T>()));
    Error::new(
        ErrorKind::OutOfRange,
        format!("a `{element}` is accessed in units of {unit} bytes, and this `{field}` {why}"),
    )
}

impl<T: Pod> GlobalPtr<T> {
    /// Points at the field that `choose` picks, as in `node.field(|node| &node.next)`. The closure is given a zeroed element.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`] unless the field's offset and size are multiples of the element's unit of access, which is the
    /// largest of 8, 4, 2 and 1 bytes that divides the element's size.
    #[inline]
    pub fn field<F: Pod>(self, choose: impl FnOnce(&T) -> &F) -> Result<FieldPtr<T, F>> {
        let (element, size) = (T::zeroed(), size_of::<F>());
        let offset = std::ptr::from_ref(choose(&element)).addr().wrapping_sub((&raw const element).addr());
        if size == 0 || offset.saturating_add(size) > size_of::<T>() {
            Err(unsuited::<T, F>(format_args!("is no part of it")))
        } else if (offset | size).is_multiple_of(unit_bytes(size_of::<T>())) {
            Ok(FieldPtr { element: self, offset, _type: PhantomData })
        } else {
            Err(unsuited::<T, F>(format_args!("has {size} at offset {offset}")))
        }
    }
}

/// # Fields
///
/// Each is the access of that name, on one field. An atomic operation needs a field of exactly one unit, and otherwise gives
/// [`ErrorKind::OutOfRange`].
impl Rank {
    #[inline]
    #[track_caller]
    fn access_field<T, F: Pod>(&self, ptr: FieldPtr<T, F>, action: Action<'_>) -> Result<Get<'_, F>> {
        if matches!(action, Action::Atomic(..)) && size_of::<F>() != unit_bytes(size_of::<T>()) {
            return Err(unsuited::<T, F>(format_args!("would have to be one unit for an atomic operation")));
        }
        let mut value = F::zeroed();
        let pending = self.rma().access_field(
            ptr.element.address(),
            ptr.offset,
            action,
            bytemuck::bytes_of_mut(&mut value),
        )?;
        Ok(Get { worker: self.worker(), value, pending })
    }

    /// As [`Rank::get`].
    #[inline]
    #[track_caller]
    pub fn get_field<T, F: Pod>(&self, from: FieldPtr<T, F>) -> Result<Get<'_, F>> {
        self.access_field(from, Action::Get)
    }

    /// As [`Rank::read`].
    #[inline]
    #[track_caller]
    pub fn read_field<T, F: Pod>(&self, from: FieldPtr<T, F>) -> Result<F> {
        self.finish_access(self.get_field(from)?).inspect(|_| fence(Acquire))
    }

    /// As [`Rank::put`].
    #[inline]
    #[track_caller]
    pub fn put_field<T, F: Pod>(&self, to: FieldPtr<T, F>, value: F) -> Result<()> {
        self.access_field(to, Action::Put(bytemuck::bytes_of(&value))).map(drop)
    }

    /// As [`Rank::fetch_update`].
    #[inline]
    #[track_caller]
    pub fn fetch_update_field<T, F: Atomic>(
        &self,
        ptr: FieldPtr<T, F>,
        op: AtomicOp,
        operand: F,
    ) -> Result<F> {
        self.finish_access(self.access_field(ptr, action(op as u32, operand, operand))?)
    }

    /// As [`Rank::compare_swap`].
    #[inline]
    #[track_caller]
    pub fn compare_swap_field<T, F: Atomic>(&self, ptr: FieldPtr<T, F>, expected: F, new: F) -> Result<F> {
        self.finish_access(self.access_field(ptr, action(COMPARE_SWAP, new, expected))?)
    }
}
