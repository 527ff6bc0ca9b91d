//! The functions of `amlink.h`, which says what each one does.
//!
//! That header obliges a C caller to make each pointer lead to as many bytes as its length says. Every `unsafe` block here rests on that.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr};

use amlink_am::internal::{self, handler_number, numbered_handler, worker};
use amlink_am::{Context, Error, ErrorKind, Rank, Result};
use amlink_engine::progress::worker::HandlersLocked;

use crate::call::{Call, as_handler, bytes, bytes_mut, needs_no_frame, refusal, result};
use crate::lock::{self, Entered, Global};
use crate::runtime;

type Function = unsafe extern "C" fn(&mut Context<'_>, c_int, *const u8, usize, *mut c_void);

static RANK: AtomicPtr<Rank> = AtomicPtr::new(std::ptr::null_mut());
/// The rank's number and the number of ranks, which handlers may read on any thread. The latter is zero before the start.
static PLACE: [AtomicI32; 2] = [const { AtomicI32::new(0) }; 2];
/// What `amlink_lock` holds.
static LOCKED: Global<RefCell<Option<(HandlersLocked<'static>, Entered)>>> = Global(RefCell::new(None));
/// How many handlers the program has registered.
static REGISTERED: Global<Cell<usize>> = Global(Cell::new(0));
static HAS_STARTED: Global<Cell<bool>> = Global(Cell::new(false));

#[inline(always)]
fn started_rank() -> Option<&'static Rank> {
    // SAFETY: it is null unless this interface has joined the job, and has not left it.
    unsafe { RANK.load(Relaxed).as_ref() }
}

#[inline(always)]
fn rank() -> Result<&'static Rank> {
    started_rank()
        .ok_or_else(|| refusal(format_args!("it is called before amlink_init or after amlink_finalize")))
}

#[inline(always)]
fn target(to: c_int) -> Result<usize> {
    usize::try_from(to).map_err(|_| refusal(format_args!("there is no rank {to}")))
}

/// Says in the header's words why a send or a call was refused.
#[cold]
fn of_sending(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Stale => {
            refusal(format_args!("its handler has not been set by amlink_register at this rank"))
        }
        _ => error,
    }
}

extern "C" fn init(call: Call) {
    call.wait(|| {
        if HAS_STARTED.0.replace(true) {
            return Err(refusal(format_args!("it can be called only once")));
        }
        let rank = runtime::join(false)?;
        PLACE
            .iter()
            .zip([rank.id(), rank.ranks()])
            .for_each(|(place, value)| place.store(value as c_int, Relaxed));
        RANK.store(std::ptr::from_ref(rank).cast_mut(), Relaxed);
        Ok(())
    })
}

extern "C" fn finalize(call: Call) {
    call.wait(|| {
        worker(rank()?).may_wait("ending")?;
        RANK.store(std::ptr::null_mut(), Relaxed);
        runtime::leave()
    })
}

extern "C" fn place<const WHICH: usize>(call: Call) -> c_int {
    if PLACE[1].load(Relaxed) == 0 {
        call.fail(refusal(format_args!("it is called before amlink_init")));
    }
    PLACE[WHICH].load(Relaxed)
}

extern "C" fn register(name: *mut u64, function: Option<Function>, user: *mut c_void, call: Call) {
    call.wait(|| {
        let (rank, user) = (rank()?, user.expose_provenance());
        let function = function.ok_or_else(|| refusal(format_args!("the function is null")))?;
        let handler = rank.declare()?;
        let number = handler_number(handler);
        // SAFETY: see the top of this file. The reference ends before a handler can read the name.
        *result(unsafe { name.as_mut() })? = number;
        let place = REGISTERED.0.replace(REGISTERED.0.get() + 1) + 1;
        if let Some(profiler) = &worker(rank).shared.profiler {
            // A handler keeps its first name, and the one that Rust would give it is the same for all of C's.
            profiler.records().handlers.name(number as u32, &format!("handler {place} of amlink_register"));
        }
        rank.define_slice(handler, (), move |(), (), data: &[u8], cx| {
            let (sender, user) = (cx.sender() as c_int, std::ptr::with_exposed_provenance_mut(user));
            // SAFETY: the program has given it as a handler, with this pointer.
            as_handler(|| unsafe { function(cx, sender, data.as_ptr(), data.len(), user) })
        })
    })
}

/// With a `LEN` other than zero, which must then be `len`, it is as short as a send of Rust's.
#[inline(never)]
extern "C" fn send_bytes<const LEN: usize>(handler: u64, to: c_int, data: *const u8, len: usize, call: Call) {
    #[cold]
    #[inline(never)]
    extern "C" fn slowly(handler: u64, to: c_int, data: *const u8, len: usize, call: Call) {
        call.run(|| {
            // SAFETY: see the top of this file.
            rank()?
                .send_slice(numbered_handler(handler), target(to)?, (), unsafe { bytes(data, len) }?)
                .map_err(of_sending)
        })
    }
    let len = if LEN == 0 { len } else { LEN };
    if needs_no_frame()
        && !data.is_null()
        && len <= isize::MAX as usize
        && let Some(rank) = started_rank()
    {
        // SAFETY: see the top of this file.
        let data = unsafe { std::slice::from_raw_parts(data, len) };
        if internal::push(rank, numbered_handler(handler), to as usize, data) {
            return;
        }
    }
    slowly(handler, to, data, len, call)
}

/// Most messages are a few words.
extern "C" fn send(handler: u64, to: c_int, data: *const u8, len: usize, call: Call) {
    match len {
        8 => send_bytes::<8>(handler, to, data, len, call),
        16 => send_bytes::<16>(handler, to, data, len, call),
        24 => send_bytes::<24>(handler, to, data, len, call),
        32 => send_bytes::<32>(handler, to, data, len, call),
        _ => send_bytes::<0>(handler, to, data, len, call),
    }
}

extern "C" fn call(
    handler: u64,
    to: c_int,
    data: *const u8,
    len: usize,
    reply: *mut u8,
    capacity: usize,
    call: Call,
) -> usize {
    call.run(|| {
        // SAFETY: see the top of this file.
        let data = unsafe { bytes(data, len) }?;
        let pending =
            rank()?.call_slice(numbered_handler(handler), target(to)?, (), data).map_err(of_sending)?;
        internal::wait_for_bytes(pending, |answer| {
            let len = answer.len();
            let too_long =
                || refusal(format_args!("the reply has {len} bytes, and there is room for {capacity}"));
            // SAFETY: as above. The message, which may lie there too, has gone.
            amlink_nic::copy_short(
                unsafe { bytes_mut(reply, capacity) }?.get_mut(..len).ok_or_else(too_long)?,
                answer,
            );
            Ok(len)
        })
    })
}

extern "C" fn forward(
    cx: &mut Context<'_>,
    handler: u64,
    to: c_int,
    data: *const u8,
    len: usize,
    call: Call,
) {
    // SAFETY: see the top of this file.
    let (to, data) = target(to)
        .and_then(|to| Ok((to, unsafe { bytes(data, len) }?)))
        .unwrap_or_else(|error| call.fail(error));
    cx.send_slice(numbered_handler(handler), to, (), data);
}

extern "C" fn reply(cx: &mut Context<'_>, data: *const u8, len: usize, call: Call) {
    // SAFETY: see the top of this file.
    internal::reply_with_bytes(cx, unsafe { bytes(data, len) }.unwrap_or_else(|error| call.fail(error)));
}

extern "C" fn poll(call: Call) -> c_int {
    call.run(|| rank()?.poll().map(c_int::from))
}

extern "C" fn wait_until(
    condition: Option<unsafe extern "C" fn(*mut c_void) -> c_int>,
    user: *mut c_void,
    call: Call,
) {
    call.wait(|| {
        let condition = condition.ok_or_else(|| refusal(format_args!("the condition is null")))?;
        // SAFETY: the program has given it as a condition, with this pointer.
        rank()?.wait_until((), |()| unsafe { condition(user) } != 0)
    })
}

extern "C" fn quiesce(call: Call) {
    call.wait(|| rank()?.quiesce())
}

extern "C" fn lock_handlers(call: Call) {
    // The program's other threads stay out too, since they would wait for the engine while they held the lock that unlocking needs.
    let entered = lock::enter().kept();
    let locked = call.run(|| worker(rank()?).lock_handlers());
    LOCKED.0.replace(Some((locked, entered)));
}

extern "C" fn unlock_handlers(call: Call) {
    drop(
        call.run(|| LOCKED.0.take().ok_or_else(|| refusal(format_args!("amlink_lock has not been called")))),
    );
}

fn region_name<'a>(name: *const c_char) -> Result<Cow<'a, str>> {
    // SAFETY: see the top of this file.
    (!name.is_null())
        .then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy())
        .ok_or_else(|| refusal(format_args!("the name is null")))
}

extern "C" fn region_begin(name: *const c_char, call: Call) {
    call.run(|| internal::begin_region(rank()?, &region_name(name)?))
}

extern "C" fn region_end(name: *const c_char, call: Call) {
    call.run(|| {
        let name = region_name(name)?;
        internal::end_region(rank()?, &name)
            .then_some(())
            .ok_or_else(|| refusal(format_args!("the region {name:?} has not been begun")))
    })
}

export_named!("amlink_init", init);
export_named!("amlink_finalize", finalize);
export_named!("amlink_rank", place::<0>);
export_named!("amlink_ranks", place::<1>);
export_named!("amlink_register", register);
export_named!("amlink_send", send);
export_named!("amlink_call", call);
export_named!("amlink_forward", forward);
export_named!("amlink_reply", reply);
export_named!("amlink_poll", poll);
export_named!("amlink_wait_until", wait_until);
export_named!("amlink_quiesce", quiesce);
export_named!("amlink_lock", lock_handlers);
export_named!("amlink_unlock", unlock_handlers);
export_named!("amlink_region_begin", region_begin);
export_named!("amlink_region_end", region_end);
