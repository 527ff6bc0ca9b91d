//! A provider for tests, behind libfabric's own tables, that demands all that any card does. Its endpoints share one process.
//!
//! It wants descriptors of regions that are bound and enabled, chooses the keys, takes virtual addresses, and writes over each
//! operation's 64-byte context. It has short operations and a tiny inject size, refuses calls at random, and has no descriptor to sleep
//! on. [`network`] says how its data moves. A broken rule is a panic inside a C function, which aborts the test.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "every pointer is one that this provider has made or has checked"
)]

mod network;

use std::ffi::{c_int, c_void};
use std::mem::zeroed;

use network::{Data, Region, RegionState, RmaOperation, network};

use super::abi::*;

pub const NAME: &str = "strict";
const MAX_BYTES: usize = 8 << 10;
const INJECT_BYTES: usize = 32;
const AGAIN: isize = -FI_EAGAIN as isize;

/// Classes of object. A region's context is its key, and any other's is the number of its port.
const REGION: usize = 1;
const ENDPOINT: usize = 2;

fn leak<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

pub fn info() -> *mut Info {
    let mr_mode = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED;
    let name = c"strict".as_ptr().cast_mut();
    unsafe {
        leak(Info {
            caps: FI_MSG | FI_RMA,
            tx_attr: leak(TxAttr { inject_size: INJECT_BYTES, ..zeroed() }),
            rx_attr: leak(RxAttr { size: 5, ..zeroed() }),
            ep_attr: leak(EpAttr { max_msg_size: MAX_BYTES, ..zeroed() }),
            domain_attr: leak(DomainAttr { name, mr_mode, mr_key_size: 4, ..zeroed() }),
            fabric_attr: leak(FabricAttr { prov_name: name, ..zeroed() }),
            ..zeroed()
        })
    }
}

fn fid(context: usize, fclass: usize) -> Fid {
    Fid { fclass, context: context as Context, ops: &FidOps { size: 0, close, bind, control } }
}

fn context_of<T>(object: *mut T) -> usize {
    unsafe { (*object.cast::<Fid>()).context as usize }
}

fn give<T>(out: *mut *mut T, object: T) -> c_int {
    unsafe { out.write(leak(object)) };
    0
}

extern "C" fn close(fid: *mut Fid) -> c_int {
    match unsafe { (*fid).fclass } {
        REGION => drop(network().regions.remove(&context_of(fid)).expect("a region is closed once")),
        ENDPOINT => network().close_port(context_of(fid)),
        _ => {}
    }
    0
}

fn advance_region(region: *mut Fid, from: RegionState, to: RegionState) {
    let state =
        &mut network().regions.get_mut(&context_of(region)).map(|one| std::mem::replace(&mut one.state, to));
    assert!(*state == Some(from), "a region is bound, and then enabled");
}

extern "C" fn bind(fid: *mut Fid, to: *mut Fid, _: u64) -> c_int {
    if unsafe { [(*fid).fclass, (*to).fclass] } == [REGION, ENDPOINT] {
        advance_region(fid, RegionState::New, RegionState::Bound);
    }
    0
}

extern "C" fn control(fid: *mut Fid, command: c_int, _: *mut c_void) -> c_int {
    if unsafe { (*fid).fclass } == REGION && command == FI_ENABLE {
        advance_region(fid, RegionState::Bound, RegionState::Enabled);
        unsafe { (*fid.cast::<Mr>()).key = context_of(fid) as u64 };
    }
    if command == FI_ENABLE { 0 } else { -libc::ENOSYS }
}

pub extern "C" fn open_fabric(_: *mut FabricAttr, out: *mut *mut Fabric, _: Context) -> c_int {
    extern "C" fn trywait(_: *mut Fabric, _: *mut *mut Fid, _: c_int) -> c_int {
        panic!("it has no descriptor to wait on")
    }
    let ops = &FabricOps { size: 0, domain, passive_ep: 0, eq_open: 0, wait_open: 0, trywait };
    give(out, Fabric { fid: fid(network().open_port(), 0), ops })
}

extern "C" fn domain(fabric: *mut Fabric, _: *mut Info, out: *mut *mut Domain, _: Context) -> c_int {
    let (ops, mr) = (&DomainOps { size: 0, av_open, cq_open, endpoint }, &MrOps { size: 0, reg });
    give(out, Domain { fid: fid(context_of(fabric), 0), ops, mr })
}

extern "C" fn av_open(domain: *mut Domain, _: *mut AvAttr, out: *mut *mut Av, _: Context) -> c_int {
    extern "C" fn insert(
        _: *mut Av,
        name: *const c_void,
        _: usize,
        to: *mut u64,
        _: u64,
        _: Context,
    ) -> c_int {
        unsafe { to.write(name.cast::<u64>().read_unaligned()) };
        1
    }
    give(out, Av { fid: fid(context_of(domain), 0), ops: &AvOps { size: 0, insert } })
}

extern "C" fn cq_open(domain: *mut Domain, attributes: *mut CqAttr, out: *mut *mut Cq, _: Context) -> c_int {
    extern "C" fn read(cq: *mut Cq, entries: *mut CqEntry, room: usize) -> isize {
        let completions = network().progress(context_of(cq), room);
        for (at, &[context, len]) in completions.iter().enumerate() {
            unsafe { entries.add(at).write(CqEntry { op_context: context as Context, flags: 0, len }) };
        }
        if completions.is_empty() { AGAIN } else { completions.len() as isize }
    }
    extern "C" fn readerr(_: *mut Cq, _: *mut CqError, _: u64) -> isize {
        AGAIN
    }
    if unsafe { (*attributes).wait_obj } != FI_WAIT_NONE {
        return -libc::ENOSYS;
    }
    give(out, Cq { fid: fid(context_of(domain), 0), ops: &CqOps { size: 0, read, readfrom: 0, readerr } })
}

extern "C" fn endpoint(domain: *mut Domain, _: *mut Info, out: *mut *mut Ep, _: Context) -> c_int {
    extern "C" fn getname(ep: *mut Fid, name: *mut c_void, len: *mut usize) -> c_int {
        unsafe { (name.cast::<u64>().write_unaligned(context_of(ep) as u64), len.write(8)) };
        0
    }
    let cm = &CmOps { size: 0, setname: 0, getname };
    let msg = &MsgOps { size: 0, recv, recvv: 0, recvmsg: 0, send, sendv: 0, sendmsg: 0, inject };
    let rma = &RmaOps { size: 0, read: 0, readv: 0, readmsg, write: 0, writev: 0, writemsg };
    give(out, Ep { fid: fid(context_of(domain), ENDPOINT), ops: 0, cm, msg, rma })
}

extern "C" fn reg(
    domain: *mut Fid,
    start: *const c_void,
    len: usize,
    access: u64,
    _: u64,
    wanted_key: u64,
    _: u64,
    out: *mut *mut Mr,
    _: Context,
) -> c_int {
    assert!(wanted_key <= u32::MAX.into(), "a key is longer than the provider's");
    let (port, range) = (context_of(domain), start as usize..start as usize + len);
    let key = network().add_region(Region { port, range, access, state: RegionState::New });
    give(out, Mr { fid: fid(key, REGION), mem_desc: key as *mut c_void, key: u64::MAX })
}

/// Checks an operation's local side, and has the network `take` it unless that is refused for now.
fn admit(
    ep: *mut Ep,
    (data, len, descriptor): (*const c_void, usize, *mut c_void),
    (access, context): (u64, Context),
    take: impl FnOnce(&mut network::Network, usize),
) -> isize {
    let (network, port) = (&mut *network(), context_of(ep));
    assert!(len <= MAX_BYTES, "an operation is too long");
    network.check(port, descriptor as usize, data as usize, len, access);
    assert!(!network.is_in_use(port, context as usize), "a context is in use");
    unsafe { context.write_bytes(0xa5, 64) };
    (!network.refuses()).then(|| take(network, port)).map_or(AGAIN, |()| 0)
}

extern "C" fn recv(
    ep: *mut Ep,
    data: *mut c_void,
    len: usize,
    desc: *mut c_void,
    _: u64,
    context: Context,
) -> isize {
    admit(ep, (data, len, desc), (FI_RECV, context), |network, port| {
        network.receive(port, data as usize, context as usize)
    })
}

extern "C" fn send(
    ep: *mut Ep,
    data: *const c_void,
    len: usize,
    desc: *mut c_void,
    to: u64,
    context: Context,
) -> isize {
    admit(ep, (data, len, desc), (FI_SEND, context), |network, port| {
        network.send(port, to as usize, Data::Lent { start: data as usize, len, context: context as usize })
    })
}

extern "C" fn inject(ep: *mut Ep, data: *const c_void, len: usize, to: u64) -> isize {
    assert!(len <= INJECT_BYTES, "too much is injected");
    let (network, data) = (&mut *network(), unsafe { std::slice::from_raw_parts(data.cast(), len) }.to_vec());
    (!network.refuses())
        .then(|| network.send(context_of(ep), to as usize, Data::Injected(data)))
        .map_or(AGAIN, |()| 0)
}

fn start_rma(ep: *mut Ep, message: *const RmaMessage, is_write: bool) -> isize {
    let (message, local, remote) = unsafe { (&*message, &*(*message).msg_iov, &*(*message).rma_iov) };
    assert!(message.iov_count == 1 && message.rma_iov_count == 1 && local.iov_len == remote.len);
    let operation = RmaOperation {
        is_write,
        local: local.iov_base as usize,
        to: message.addr as usize,
        key: remote.key as usize,
        remote: remote.addr as usize,
        len: remote.len,
        context: message.context as usize,
    };
    let (buffer, access) = (
        (local.iov_base.cast_const(), local.iov_len, unsafe { *message.desc }),
        if is_write { FI_WRITE } else { FI_READ },
    );
    admit(ep, buffer, (access, message.context), |network, port| network.start(port, operation))
}

extern "C" fn readmsg(ep: *mut Ep, message: *const RmaMessage, _: u64) -> isize {
    start_rma(ep, message, false)
}

extern "C" fn writemsg(ep: *mut Ep, message: *const RmaMessage, flags: u64) -> isize {
    assert!(flags & FI_DELIVERY_COMPLETE != 0, "a write does not ask to be delivered");
    start_rma(ep, message, true)
}
