//! How a borrowed buffer can stay with the engine after a call has returned.
//!
//! The engine keeps a lease, which is opened only under its lock, and only while the lease's scope is on the engine's list.
//! Every way out of a scope takes the lock and removes the scope from that list. So a lease that was leaked touches nothing.

use std::cell::Cell;
use std::marker::PhantomData;

use super::loan::Loan;
use crate::{Error, ErrorKind, Result};

/// The key of a scope's rank, and the scope's number at that rank. Of two scopes that are open, the inner has the greater name.
pub type ScopeName = (u32, u64);

/// No rank's key is zero.
const FOREVER: ScopeName = (0, 0);

/// A part of the program's run. Buffers that are borrowed for `'env` stay valid throughout it.
pub struct Scope<'env> {
    name: ScopeName,
    listed: Cell<bool>,
    _env: PhantomData<&'env mut &'env ()>,
}

/// A loan whose lifetime is checked at run time.
pub struct Lease {
    loan: Loan<'static>,
    scope: ScopeName,
}

/// The scopes of one rank that have leases, and have not ended.
pub struct Scopes {
    key: u32,
    open: Vec<ScopeName>,
}

impl Scope<'static> {
    /// The scope of loans that need none.
    #[inline(always)]
    pub fn forever() -> Self {
        Self { name: FOREVER, listed: Cell::new(true), _env: PhantomData }
    }
}

impl Scope<'_> {
    /// # Safety
    /// The name must be new. If the scope `has_leases`, it must be given to [`Scopes::end`] before its lifetime ends.
    #[inline(always)]
    pub(crate) unsafe fn new(key: u32, number: u64) -> Self {
        Self { name: (key, number), listed: Cell::new(false), _env: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn has_leases(&self) -> bool {
        self.listed.get()
    }
}

impl Scopes {
    pub(crate) fn new(key: u32) -> Self {
        Self { key, open: Vec::new() }
    }

    /// Leaves a loan with the engine. It panics if the scope is another rank's.
    #[inline(always)]
    pub(crate) fn lease<'env>(&mut self, scope: &Scope<'env>, loan: Loan<'env>) -> Lease {
        if scope.name != FOREVER {
            assert!(scope.name.0 == self.key, "the scope is another rank's");
            if !scope.listed.replace(true) {
                self.open.push(scope.name);
            }
        }
        // SAFETY: the lease is opened only while the scope is listed, or else `'env` is `'static`.
        Lease { loan: unsafe { loan.unbound() }, scope: scope.name }
    }

    /// The loan in a lease, unless its scope has ended. The caller must hold the engine's lock for as long as it uses the loan.
    #[inline(always)]
    pub(crate) fn open<'a>(&self, lease: &'a mut Lease) -> Result<&'a mut Loan<'static>> {
        if lease.scope == FOREVER || self.open.contains(&lease.scope) {
            return Ok(&mut lease.loan);
        }
        Err(Error::new(ErrorKind::Stale, "a request was leaked, and outlived the scope of its buffer"))
    }

    #[inline]
    pub(crate) fn end(&mut self, scope: &Scope<'_>) {
        self.open.retain(|&open| open != scope.name);
    }
}

impl Lease {
    /// # Safety
    /// The lease must be dropped before the loan's lifetime ends.
    #[inline]
    pub(crate) unsafe fn unscoped(loan: Loan<'_>) -> Self {
        // SAFETY: the caller's promise.
        Self { loan: unsafe { loan.unbound() }, scope: FOREVER }
    }

    /// # Safety
    /// The memory must stay valid until that scope ends, or else the lease must not be opened again.
    pub(crate) unsafe fn within(scope: ScopeName, loan: Loan<'_>) -> Self {
        // SAFETY: the caller's promise.
        Self { loan: unsafe { loan.unbound() }, scope }
    }

    #[inline(always)]
    pub(crate) fn scope(&self) -> ScopeName {
        self.scope
    }

    /// The loan, if it needs no scope.
    pub(crate) fn without_scope(&mut self) -> Option<&mut Loan<'static>> {
        (self.scope == FOREVER).then_some(&mut self.loan)
    }

    /// Leaves an empty one in its place.
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, Self { loan: Loan::of::<u8>(&[]), scope: FOREVER })
    }

    pub(crate) fn is_of(&self, scope: &Scope<'_>) -> bool {
        self.scope == scope.name
    }

    /// The loan, if it outlives any scope.
    #[inline]
    pub fn end(self) -> Option<Loan<'static>> {
        if self.scope == FOREVER { Some(self.loan) } else { self.loan.if_owning() }
    }
}
