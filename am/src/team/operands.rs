//! The buffers that a collective holds while it runs.

use super::reduction::Combine;
use crate::layer::scope::Name;
use std::any::Any;

/// A collective's input, output and operation.
pub trait Operands: Any + Send {
    fn open(&mut self) -> (&[u8], &mut [u8], &Combine<'_>);

    /// The scope, if any, whose end must drop them.
    fn scope(&self) -> Option<Name> {
        None
    }
}

/// The operands of a blocking call, which stay in its frame.
pub struct Borrowed {
    input: *const [u8],
    output: *mut [u8],
    combine: *const Combine<'static>,
}

// SAFETY: it stands for a `&[u8]`, a `&mut [u8]` and a reference to a `Sync` closure, which are all `Send`.
unsafe impl Send for Borrowed {}

impl Borrowed {
    /// # Safety
    /// The result must be dropped before any of the three borrows ends.
    pub unsafe fn new(input: &[u8], output: &mut [u8], combine: &Combine<'_>) -> Self {
        // SAFETY: only the lifetime changes, and the caller upholds it.
        let combine = unsafe { std::mem::transmute::<&Combine<'_>, &Combine<'static>>(combine) };
        Self { input, output, combine }
    }
}

impl Operands for Borrowed {
    fn open(&mut self) -> (&[u8], &mut [u8], &Combine<'_>) {
        // SAFETY: `new` was promised that the borrows outlive us.
        unsafe { (&*self.input, &mut *self.output, &*self.combine) }
    }
}

#[derive(Default)]
pub enum Held {
    /// Records have come for it, but this rank has not started it.
    #[default]
    Nothing,
    Borrowed(Borrowed),
    Owned(Box<dyn Operands>),
}
