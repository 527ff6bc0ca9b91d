//! A provider for tests, behind libfabric's own tables, that demands all that any card does.
//!
//! It wants descriptors of a region that is bound and enabled, and writes over each operation's 64-byte context. It has short
//! datagrams and a tiny inject size, refuses calls at random, delivers in any order, and has no descriptor to sleep on. A
//! broken rule is a panic inside a C function, which aborts the test.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "every pointer is one that this provider has made or has checked"
)]

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::abi::*;
use super::endpoint::FabricEndpoint;
use super::streams::FabricStreams;
use crate::net::stream::{Event, Op, Streams};
use crate::net::{Config, Listener, tcp};
use crate::{Geometry, Node, NodeSegment, Secret};

const MAX_BYTES: usize = 1000;
const INJECT_BYTES: usize = 32;
const AGAIN: isize = -FI_EAGAIN as isize;

/// A copy that was injected, or else the address and the length of the sender's own bytes.
type Data = Result<Vec<u8>, [usize; 2]>;

/// One domain with its objects. Each object's context is the number of its port.
#[derive(Default)]
struct Port {
    region: std::ops::Range<usize>,
    /// How far the region has got: 1 once bound, and 2 once enabled.
    region_state: u8,
    is_region_open: bool,
    /// Each posted receive's buffer and context.
    receives: Vec<[usize; 2]>,
    /// The datagrams that it has sent: the receiver, the data, and the context.
    sends: Vec<(usize, Data, usize)>,
    completions: Vec<[usize; 2]>,
}

static PORTS: Mutex<Vec<Port>> = Mutex::new(Vec::new());
/// Its seed is fixed, so a failure repeats.
static CHANCE: OnceLock<Mutex<fastrand::Rng>> = OnceLock::new();

fn below(limit: usize) -> usize {
    CHANCE.get_or_init(|| fastrand::Rng::with_seed(1).into()).lock().unwrap().usize(..limit)
}

const REGION: usize = 1;
const ENDPOINT: usize = 2;

fn leak<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

fn fid(port: usize, fclass: usize) -> Fid {
    Fid { fclass, context: port as Context, ops: &FidOps { size: 0, close, bind, control } }
}

fn port_of<T>(object: *mut T) -> usize {
    unsafe { (*object.cast::<Fid>()).context as usize }
}

fn give<T>(out: *mut *mut T, object: T) -> c_int {
    unsafe { out.write(leak(object)) };
    0
}

extern "C" fn close(fid: *mut Fid) -> c_int {
    let port = &mut PORTS.lock().unwrap()[port_of(fid)];
    match unsafe { (*fid).fclass } {
        REGION => *port = Port::default(),
        ENDPOINT => {
            assert!(!port.is_region_open, "an endpoint is closed before the region that is bound to it")
        }
        _ => {}
    }
    0
}

extern "C" fn bind(fid: *mut Fid, to: *mut Fid, _: u64) -> c_int {
    if unsafe { [(*fid).fclass, (*to).fclass] } == [REGION, ENDPOINT] {
        PORTS.lock().unwrap()[port_of(fid)].region_state = 1;
    }
    0
}

extern "C" fn control(fid: *mut Fid, command: c_int, _: *mut c_void) -> c_int {
    if unsafe { (*fid).fclass } == REGION {
        let state = &mut PORTS.lock().unwrap()[port_of(fid)].region_state;
        assert_eq!((command, std::mem::replace(state, 2)), (FI_ENABLE, 1));
    }
    if command == FI_ENABLE { 0 } else { -libc::ENOSYS }
}

extern "C" fn open_fabric(_: *mut FabricAttr, out: *mut *mut Fabric, _: Context) -> c_int {
    extern "C" fn trywait(_: *mut Fabric, _: *mut *mut Fid, _: c_int) -> c_int {
        panic!("it has no descriptor to wait on")
    }
    let ports = &mut *PORTS.lock().unwrap();
    ports.push(Port::default());
    let ops = &FabricOps { size: 0, domain, passive_ep: 0, eq_open: 0, wait_open: 0, trywait };
    give(out, Fabric { fid: fid(ports.len() - 1, 0), ops })
}

extern "C" fn domain(fabric: *mut Fabric, _: *mut Info, out: *mut *mut Domain, _: Context) -> c_int {
    give(
        out,
        Domain {
            fid: fid(port_of(fabric), 0),
            ops: &DomainOps { size: 0, av_open, cq_open, endpoint },
            mr: &MrOps { size: 0, reg },
        },
    )
}

extern "C" fn av_open(domain: *mut Domain, _: *mut AvAttr, out: *mut *mut Av, _: Context) -> c_int {
    extern "C" fn insert(
        _: *mut Av,
        name: *const c_void,
        _: usize,
        address: *mut u64,
        _: u64,
        _: Context,
    ) -> c_int {
        unsafe { address.write(name.cast::<u64>().read_unaligned()) };
        1
    }
    give(out, Av { fid: fid(port_of(domain), 0), ops: &AvOps { size: 0, insert } })
}

extern "C" fn cq_open(domain: *mut Domain, attributes: *mut CqAttr, out: *mut *mut Cq, _: Context) -> c_int {
    extern "C" fn readerr(_: *mut Cq, _: *mut CqError, _: u64) -> isize {
        AGAIN
    }
    if unsafe { (*attributes).wait_obj } != FI_WAIT_NONE {
        return -libc::ENOSYS;
    }
    give(out, Cq { fid: fid(port_of(domain), 0), ops: &CqOps { size: 0, read, readfrom: 0, readerr } })
}

extern "C" fn endpoint(domain: *mut Domain, _: *mut Info, out: *mut *mut Ep, _: Context) -> c_int {
    extern "C" fn getname(ep: *mut Fid, name: *mut c_void, len: *mut usize) -> c_int {
        unsafe { (name.cast::<u64>().write_unaligned(port_of(ep) as u64), len.write(8)) };
        0
    }
    let msg = &MsgOps { size: 0, recv, recvv: 0, recvmsg: 0, send, sendv: 0, sendmsg: 0, inject };
    give(
        out,
        Ep { fid: fid(port_of(domain), ENDPOINT), ops: 0, cm: &CmOps { size: 0, setname: 0, getname }, msg },
    )
}

extern "C" fn reg(
    domain: *mut Fid,
    start: *const c_void,
    len: usize,
    _: u64,
    _: u64,
    _: u64,
    _: u64,
    out: *mut *mut Mr,
    _: Context,
) -> c_int {
    let port = &mut PORTS.lock().unwrap()[port_of(domain)];
    (port.region, port.is_region_open) = (start as usize..start as usize + len, true);
    give(out, Mr { fid: fid(port_of(domain), REGION), mem_desc: start.cast_mut(), key: 0 })
}

impl Port {
    /// False if the operation is refused for now.
    fn admit(&self, data: *const c_void, len: usize, descriptor: *mut c_void, context: Context) -> bool {
        assert!(self.region_state == 2 && descriptor as usize == self.region.start && len <= MAX_BYTES);
        assert!(self.region.contains(&(data as usize)) && data as usize + len <= self.region.end);
        let mut in_use = self.receives.iter().map(|one| one[1]).chain(self.sends.iter().map(|one| one.2));
        assert!(!in_use.any(|other| other.abs_diff(context as usize) < 64), "a context is in use");
        unsafe { context.write_bytes(0xa5, 64) };
        below(4) > 0
    }
}

extern "C" fn recv(
    ep: *mut Ep,
    data: *mut c_void,
    len: usize,
    descriptor: *mut c_void,
    _: u64,
    context: Context,
) -> isize {
    let port = &mut PORTS.lock().unwrap()[port_of(ep)];
    let posted = port
        .admit(data, len, descriptor, context)
        .then(|| port.receives.push([data as usize, context as usize]));
    posted.map_or(AGAIN, |()| 0)
}

extern "C" fn send(
    ep: *mut Ep,
    data: *const c_void,
    len: usize,
    descriptor: *mut c_void,
    to: u64,
    context: Context,
) -> isize {
    let (port, send) =
        (&mut PORTS.lock().unwrap()[port_of(ep)], (to as usize, Err([data as usize, len]), context as usize));
    port.admit(data, len, descriptor, context).then(|| port.sends.push(send)).map_or(AGAIN, |()| 0)
}

extern "C" fn inject(ep: *mut Ep, data: *const c_void, len: usize, to: u64) -> isize {
    assert!(len <= INJECT_BYTES);
    let send = (to as usize, Ok(unsafe { std::slice::from_raw_parts(data.cast(), len) }.to_vec()), 0);
    (below(4) > 0).then(|| PORTS.lock().unwrap()[port_of(ep)].sends.push(send)).map_or(AGAIN, |()| 0)
}

/// Progress is manual: only a read of the sender's own queue moves one of its datagrams, whose data is read only then.
extern "C" fn read(cq: *mut Cq, entries: *mut CqEntry, _: usize) -> isize {
    let (ports, me) = (&mut *PORTS.lock().unwrap(), port_of(cq));
    let chosen = (!ports[me].sends.is_empty()).then(|| below(ports[me].sends.len()));
    if let Some(chosen) = chosen.filter(|&chosen| !ports[ports[me].sends[chosen].0].receives.is_empty()) {
        let (to, data, context) = ports[me].sends.swap_remove(chosen);
        let data = data
            .unwrap_or_else(|[at, len]| unsafe { std::slice::from_raw_parts(at as *const u8, len) }.to_vec());
        let [buffer, receive] = ports[to].receives.remove(0);
        unsafe { (buffer as *mut u8).copy_from(data.as_ptr(), data.len()) };
        ports[to].completions.push([receive, data.len()]);
        ports[me].completions.extend((context != 0).then_some([context, 0]));
    }
    let Some([context, len]) = ports[me].completions.pop() else { return AGAIN };
    unsafe { entries.write(CqEntry { op_context: context as Context, flags: 0, len }) };
    1
}

fn open() -> FabricEndpoint {
    unsafe {
        let info = Info {
            tx_attr: leak(TxAttr { inject_size: INJECT_BYTES, ..zeroed() }),
            rx_attr: leak(RxAttr { size: 5, ..zeroed() }),
            ep_attr: leak(EpAttr { max_msg_size: MAX_BYTES, ..zeroed() }),
            domain_attr: leak(DomainAttr {
                mr_mode: FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_PROV_KEY,
                ..zeroed()
            }),
            fabric_attr: null_mut(),
            ..zeroed()
        };
        FabricEndpoint::open(open_fabric, leak(info)).unwrap()
    }
}

fn pair() -> [FabricStreams; 2] {
    let listen = |_| super::Listening {
        control: tcp::Listening::new(Some([127, 0, 0, 1].into()), false, false).unwrap(),
        endpoint: open(),
    };
    let listeners = [0, 1].map(listen);
    let (addresses, mut numbers) = (listeners.each_ref().map(Listener::address), 0..);
    listeners.map(|listener| {
        let (endpoint, addresses) = (numbers.next().unwrap(), addresses.clone());
        let config = Config {
            shm: NodeSegment::create(
                Geometry { endpoints: 2, ring_bytes: 256 },
                Node::new(vec![endpoint], 2, [endpoint, 2], 0),
            )
            .unwrap(),
            endpoint,
            directory: Arc::new(move |to| Ok(addresses[to].clone())),
            connections: 8,
            secret: Secret([1; 32]),
            link_timeout: Duration::from_secs(60),
            program_sends: true,
            report: Box::new(|fault| panic!("{fault:?}")),
        };
        let (control, poller, _) = listener.control.into_parts(&config).unwrap();
        FabricStreams::new(listener.endpoint, control, &poller, &config).unwrap().0
    })
}

/// One end of a stream that sends its data, finishes once it has also read all of the other's, and then reads the end.
#[derive(Default)]
struct End {
    is_open: bool,
    sent: usize,
    received: Vec<u8>,
    is_finished: bool,
    has_ended: bool,
}

#[test]
fn streams_keep_their_order_on_the_strictest_provider_and_an_end_overtakes_no_data() {
    let (mut streams, start) = (pair(), Instant::now());
    let data = [300_000, 700].map(|len| Vec::from_iter((0..len).map(|_| below(256) as u8)));
    for dialler in [0, 1, 0] {
        let mut ends = [End::default(), End::default()];
        streams[dialler].connect(1 - dialler).unwrap();
        while !ends.iter().all(|end| end.has_ended) {
            assert!(start.elapsed() < Duration::from_secs(120));
            let me = below(2);
            let (own, end, other, mut events) = (&mut streams[me], &mut ends[me], 1 - me, Vec::new());
            own.poll(&mut events);
            for event in events {
                match event {
                    Event::Connected(_) => end.is_open = true,
                    Event::Readable(_) => {
                        let mut room = vec![0; 1 + below(3000)];
                        let len =
                            own.run(&mut [Op::Receive(other, &mut room)].into_iter(), false)[0].unwrap();
                        end.received.extend(&room[..len]);
                        (end.has_ended, _) = (len == 0, (len == 0).then(|| own.close(other)));
                    }
                    _ => panic!("nothing else happens"),
                }
            }
            if end.is_open && end.sent < data[me].len() {
                let rest = &data[me][end.sent..];
                let piece = &rest[..rest.len().min(1 + below([8, 5000][below(2)]))];
                end.sent += own.run(&mut [Op::Send(other, piece)].into_iter(), false)[0].unwrap_or(0);
            } else if end.received.len() == data[other].len()
                && !std::mem::replace(&mut end.is_finished, true)
            {
                own.finish(other);
            }
        }
        assert!(ends[0].received == data[1] && ends[1].received == data[0]);
    }
}
