//! Windows and their epochs.

pub mod access;

use std::ffi::c_char;

use amlink_engine::rma::shared_memory::Unit;
use amlink_mpi::Lock;
use amlink_mpi::internal::{Backing, Window};

use crate::mpi::attribute::{Attributes, Name, report};
use crate::mpi::error::{Blamed, Errors, invoke};
use crate::mpi::hints::{ALIGNMENT, HintsInUse, NO_LOCKS, NONCONTIGUOUS, OF_WINDOWS};
use crate::mpi::prelude::*;

pub struct WinObject {
    inner: Window<'static>,
    /// What its predefined attributes point at.
    base: Raw,
    size: isize,
    unit: Int,
    flavor: Int,
    errors: Errors,
    attributes: Attributes,
    name: Name,
    hints: HintsInUse,
    session: Session,
}
handle!(Win(WinObject), 10, WIN_NULL, Win, "window");

impl Win {
    pub fn blamed(self) -> Option<Blamed> {
        self.find().map(|object| Blamed::new(self, object.errors.get()))
    }

    /// Refuses to lock this rank's part, alone or with all, if it has asserted that nobody would. It knows no other rank's assertion.
    fn check_locks(self, target: Option<Int>) -> Result<()> {
        self.look(|object| match object.hints.check(&NO_LOCKS, ErrorClass::RmaSync) {
            Err(_) if target.is_some_and(|rank| object.inner.group().rank() != Some(rank as usize)) => Ok(()),
            outcome => outcome,
        })?
    }

    /// Does something that names a rank, unless that is the null process.
    fn at(
        self,
        rank: Int,
        act: impl FnOnce(&Window<'static>, usize) -> amlink_mpi::Result<()>,
    ) -> Result<()> {
        let object = self.get()?;
        if rank == PROC_NULL { Ok(()) } else { Ok(act(&object.inner, rank as usize)?) }
    }
}

/// Makes a window, and returns its base.
fn create(
    (comm, info): (Comm, Info),
    backing: Backing,
    given: Raw,
    unit: impl Number,
    win: New<Win>,
) -> Result<Raw> {
    let (comm, out) = (comm.get()?, win.checked()?);
    let flavor = match backing {
        Backing::Given(_) => WIN_FLAVOR_CREATE,
        Backing::Allocated(_) => WIN_FLAVOR_ALLOCATE,
        Backing::Shared(_) => WIN_FLAVOR_SHARED,
        Backing::Dynamic => WIN_FLAVOR_DYNAMIC,
    };
    if unit.wide() <= 0 {
        return Err(ErrorClass::Disp.because("the unit of displacement must be at least 1").into());
    }
    let (hints, alignment) =
        (HintsInUse::new(OF_WINDOWS, info)?, HintsInUse::new(&[ALIGNMENT], info)?.number(&ALIGNMENT));
    let may_have_gaps = flavor != WIN_FLAVOR_SHARED || hints.asserts(&NONCONTIGUOUS);
    // The memory itself starts on a page.
    let alignment = may_have_gaps.then(|| alignment.unwrap_or(1).min(rustix::param::page_size()));
    // SAFETY: the standard forbids a program to make accesses that conflict, other than updates of one datatype.
    let inner = Window::new(&comm, backing, unit.count()?, unsafe { Unit::any() }, alignment)?;
    let (size, _, address) = inner.query(comm.rank())?;
    let (base, unit) = (address.map_or(given, <*mut u8>::cast), Int::of(unit.wide()).unwrap_or(UNDEFINED));
    let (errors, attributes, name) = (Errors::new(ERRORS_ARE_FATAL), Attributes::default(), Name::default());
    out.put(Win::make(WinObject {
        inner,
        base,
        size: size as isize,
        unit,
        flavor,
        errors,
        attributes,
        name,
        hints,
        session: comm.session,
    }))
    .map(|()| base)
}

fn allocate(
    comm: (Comm, Info),
    backing: fn(usize) -> Backing,
    size: isize,
    unit: impl Number,
    baseptr: Target,
    win: New<Win>,
) -> Result<()> {
    baseptr.cast::<Raw>().put(std::ptr::null_mut())?;
    baseptr.cast().put(create(
        comm,
        backing(size.natural(ErrorClass::Size)?),
        std::ptr::null_mut(),
        unit,
        win,
    )?)
}

/// Whether an assertion has `flag`, if it has only what is `allowed`.
fn asserts(assert: Int, flag: Int, allowed: Int) -> Result<bool> {
    match assert & !(allowed | flag) {
        0 => Ok(assert & flag != 0),
        _ => Err(ErrorClass::Assert.because(format_args!("{assert} is no assertion for this call")).into()),
    }
}

counted! {
    fn Win_create(base: Target, size: isize, disp_unit: Displacement, info: Info, comm: Comm, win: New<Win>) on comm {
        let memory = Backing::Given(base.loan(size.natural(ErrorClass::Size)?)?);
        create((comm, info), memory, base.pointer().cast(), disp_unit, win).map(drop)
    }
    fn Win_allocate(size: isize, disp_unit: Displacement, info: Info, comm: Comm, baseptr: Target, win: New<Win>) on comm {
        allocate((comm, info), Backing::Allocated, size, disp_unit, baseptr, win)
    }
    fn Win_allocate_shared(size: isize, disp_unit: Displacement, info: Info, comm: Comm, baseptr: Target, win: New<Win>) on comm {
        allocate((comm, info), Backing::Shared, size, disp_unit, baseptr, win)
    }
    fn Win_shared_query(win: Win, rank: Int, size: Out<isize>, disp_unit: Out<Displacement>, baseptr: Target) on win {
        let inner = &win.get()?.inner;
        let has_memory = |&rank: &usize| inner.query(rank).is_ok_and(|(bytes, ..)| bytes > 0);
        let rank = if rank == PROC_NULL { (0..inner.group().size()).find(has_memory).unwrap_or(0) } else { rank as usize };
        let (bytes, unit, address) = inner.query(rank)?;
        size.put_number(address.map_or(0, |_| bytes))?;
        disp_unit.put_number(unit)?;
        baseptr.cast().put(address.unwrap_or_default())
    }
}

functions! {
    fn Win_create_dynamic(info: Info, comm: Comm, win: New<Win>) on comm {
        create((comm, info), Backing::Dynamic, std::ptr::null_mut(), 1, win).map(drop)
    }
    fn Win_attach(win: Win, base: Target, size: isize) on win {
        Ok(win.get()?.inner.attach(base.pointer().addr(), base.loan(size.natural(ErrorClass::Size)?)?)?)
    }
    fn Win_detach(win: Win, base: Source) on win { Ok(win.get()?.inner.detach(base.pointer().addr()).map(drop)?) }
    fn Win_free(win: Out<Win>) {
        let handle = win.read()?;
        let free = |object: Rc<WinObject>| object.attributes.delete_all(handle).and_then(|()| Ok(object.inner.free()?));
        free(handle.get()?).map_err(|failure| failure.blaming(handle.blamed()))?;
        handle.release();
        win.put(WIN_NULL)
    }
    fn Win_get_group(win: Win, group: New<Group>) on win { Group::give(win.get()?.inner.group().clone(), win.get()?.session, group) }
    fn Win_set_info(win: Win, info: Info) on win { win.get()?.hints.update(info) }
    fn Win_get_info(win: Win, info_used: New<Info>) on win { win.get()?.hints.report(info_used) }

    fn Win_fence(assert: Int, win: Win) on win {
        Ok(win.get()?.inner.fence(!asserts(assert, MODE_NOSUCCEED, MODE_NOSTORE | MODE_NOPUT | MODE_NOPRECEDE | MODE_NOCHECK)?)?)
    }
    fn Win_post(group: Group, assert: Int, win: Win) on win {
        asserts(assert, MODE_NOCHECK, MODE_NOSTORE | MODE_NOPUT)?;
        Ok(win.get()?.inner.post(&**group.get()?)?)
    }
    fn Win_start(group: Group, assert: Int, win: Win) on win {
        asserts(assert, MODE_NOCHECK, 0)?;
        Ok(win.get()?.inner.start(&**group.get()?)?)
    }
    fn Win_complete(win: Win) on win { Ok(win.get()?.inner.complete()?) }
    fn Win_wait(win: Win) on win { Ok(win.get()?.inner.wait(true).map(drop)?) }
    fn Win_test(win: Win, flag: Out<Int>) on win { flag.checked()?.put(win.get()?.inner.wait(false)?.into()) }
    fn Win_lock(lock_type: Int, rank: Int, assert: Int, win: Win) on win {
        let lock = match lock_type {
            LOCK_EXCLUSIVE => Lock::Exclusive,
            LOCK_SHARED => Lock::Shared,
            _ => return Err(ErrorClass::Locktype.because(format_args!("{lock_type} is no type of lock")).into()),
        };
        let lock = (!asserts(assert, MODE_NOCHECK, 0)?).then_some(lock);
        win.check_locks(Some(rank))?;
        win.at(rank, |window, rank| window.lock(rank, lock))
    }
    fn Win_unlock(rank: Int, win: Win) on win { win.at(rank, Window::unlock) }
    fn Win_lock_all(assert: Int, win: Win) on win {
        win.check_locks(None)?;
        Ok(win.get()?.inner.lock_all(!asserts(assert, MODE_NOCHECK, 0)?)?)
    }
    fn Win_unlock_all(win: Win) on win { Ok(win.get()?.inner.unlock_all()?) }
    fn Win_flush(rank: Int, win: Win) on win { win.at(rank, |window, rank| window.flush(Some(rank), false)) }
    fn Win_flush_local(rank: Int, win: Win) on win { win.at(rank, |window, rank| window.flush(Some(rank), true)) }
    fn Win_flush_all(win: Win) on win { Ok(win.get()?.inner.flush(None, false)?) }
    fn Win_flush_local_all(win: Win) on win { Ok(win.get()?.inner.flush(None, true)?) }
    fn Win_sync(win: Win) on win { Ok(win.get()?.inner.sync()?) }

    fn Win_create_keyval(copy_fn: WinCopy, delete_fn: WinDelete, keyval: New<Keyval>, extra_state: Target) {
        Keyval::create::<Win>(copy_fn.0, delete_fn.0, extra_state, keyval)
    }
    fn Win_free_keyval(keyval: Out<Keyval>) { Keyval::free::<Win>(keyval) }
    fn Win_set_attr(win: Win, keyval: Keyval, value: Target) on win { win.get()?.attributes.set(win, keyval, value) }
    fn Win_delete_attr(win: Win, keyval: Keyval) on win { win.get()?.attributes.delete(win, keyval) }
    fn Win_get_attr(win: Win, keyval: Keyval, value: Target, flag: Out<Int>) on win {
        let object = win.get()?;
        let found: *const () = match keyval.0 {
            WIN_BASE => object.base.cast(),
            WIN_SIZE => (&raw const object.size).cast(),
            WIN_DISP_UNIT => (&raw const object.unit).cast(),
            WIN_CREATE_FLAVOR => (&raw const object.flavor).cast(),
            WIN_MODEL => std::ptr::from_ref::<Int>(&WIN_UNIFIED).cast(),
            _ => return object.attributes.get::<Win>(keyval, value, flag),
        };
        report(Some(found.cast_mut().cast()), value, flag)
    }
    fn Win_set_name(win: Win, name: In<c_char>) on win { win.get()?.name.set(name) }
    fn Win_get_name(win: Win, name: Out<c_char>, resultlen: Out<Int>) on win {
        Name::report((win, "MPI_WIN_NULL"), |object| &object.name, name, resultlen)
    }
    fn Win_create_errhandler(function: WinErrors, errhandler: New<Errhandler>) { Errhandler::create::<Win>(function.0, errhandler) }
    fn Win_set_errhandler(win: Win, errhandler: Errhandler) on win { win.get()?.errors.set::<Win>(errhandler) }
    fn Win_get_errhandler(win: Win, errhandler: New<Errhandler>) on win {
        errhandler.checked()?.put(win.get()?.errors.get().retain())
    }
    fn Win_call_errhandler(win: Win, errorcode: Int) on win {
        win.get().map(|_| invoke(win.blamed(), errorcode, &format!("raised error {errorcode}")))
    }
}
