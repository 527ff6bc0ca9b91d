//! How the strict provider's data moves. `AMLINK_TEST_SEED` seeds its choices.
//!
//! A datagram moves when its receiver reads its queue. A read or a write moves when its initiator does, and needs nothing of its
//! target. Either kind goes in any order, and its source is read only then. A write that has completed stays invisible until the
//! same initiator reads from that target, as it may on InfiniBand.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::net::ofi::abi::{FI_REMOTE_READ, FI_REMOTE_WRITE};

/// The most datagrams, and the most reads and writes, that one read of a queue moves.
const MOST_MOVED: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RegionState {
    New,
    Bound,
    Enabled,
}

pub struct Region {
    pub port: usize,
    pub range: Range<usize>,
    pub access: u64,
    pub state: RegionState,
}

pub enum Data {
    Injected(Vec<u8>),
    Lent { start: usize, len: usize, context: usize },
}

pub struct RmaOperation {
    pub is_write: bool,
    pub local: usize,
    /// The target's port, and the region and the address there.
    pub to: usize,
    pub key: usize,
    pub remote: usize,
    pub len: usize,
    pub context: usize,
}

/// One domain with its endpoint.
#[derive(Default)]
struct Port {
    /// Each posted receive's buffer and context.
    receives: Vec<[usize; 2]>,
    /// The datagrams that are on their way here, with their senders.
    inbound: Vec<(usize, Data)>,
    operations: Vec<RmaOperation>,
    /// Its writes that have completed, with their data.
    invisible: Vec<(RmaOperation, Vec<u8>)>,
    /// The contexts that the provider has, and those of them that have completed, with their lengths.
    contexts: Vec<usize>,
    completions: Vec<[usize; 2]>,
}

pub struct Network {
    ports: BTreeMap<usize, Port>,
    /// By their keys, which are also their descriptors.
    pub regions: BTreeMap<usize, Region>,
    last_number: usize,
    random: fastrand::Rng,
}

pub fn network() -> MutexGuard<'static, Network> {
    static NETWORK: LazyLock<Mutex<Network>> = LazyLock::new(|| {
        let seed =
            std::env::var("AMLINK_TEST_SEED").map_or(0, |seed| seed.parse().expect("a seed is a number"));
        let (ports, regions, last_number) = Default::default();
        Mutex::new(Network { ports, regions, last_number, random: fastrand::Rng::with_seed(seed) })
    });
    NETWORK.lock().expect("a panic has aborted the process")
}

/// Copies with no word torn, as a card does.
fn copy(from: usize, to: usize, len: usize) {
    let words = if (from | to).is_multiple_of(8) { len / 8 * 8 } else { 0 };
    for at in (0..words).step_by(8) {
        let [from, to] = [from, to].map(|start| unsafe { AtomicU64::from_ptr((start + at) as *mut u64) });
        to.store(from.load(Relaxed), Relaxed);
    }
    for at in words..len {
        let [from, to] = [from, to].map(|start| unsafe { AtomicU8::from_ptr((start + at) as *mut u8) });
        to.store(from.load(Relaxed), Relaxed);
    }
}

fn bytes(start: usize, len: usize) -> Vec<u8> {
    unsafe { std::slice::from_raw_parts(start as *const u8, len) }.into()
}

impl Network {
    pub fn open_port(&mut self) -> usize {
        self.last_number += 1;
        self.ports.insert(self.last_number, Port::default());
        self.last_number
    }

    /// What it has injected may still arrive. Whatever is on its way there never completes.
    pub fn close_port(&mut self, port: usize) {
        assert!(
            self.regions.values().all(|region| region.port != port),
            "an endpoint is closed before its regions"
        );
        self.ports.remove(&port);
        for other in self.ports.values_mut() {
            other.inbound.retain(|(from, data)| *from != port || matches!(data, Data::Injected(_)));
        }
    }

    pub fn add_region(&mut self, region: Region) -> usize {
        self.last_number += 1;
        self.regions.insert(self.last_number, region);
        self.last_number
    }

    fn port(&mut self, port: usize) -> &mut Port {
        self.ports.get_mut(&port).expect("an endpoint is used after it was closed")
    }

    pub fn refuses(&mut self) -> bool {
        self.random.usize(..4) == 0
    }

    fn allows(&self, port: usize, key: usize, start: usize, len: usize, access: u64) -> Option<bool> {
        let region = self.regions.get(&key)?;
        let is_inside = region.range.start <= start && start + len <= region.range.end;
        Some(
            region.port == port
                && region.state == RegionState::Enabled
                && region.access & access != 0
                && is_inside,
        )
    }

    pub fn check(&self, port: usize, key: usize, start: usize, len: usize, access: u64) {
        assert!(
            self.allows(port, key, start, len, access) == Some(true),
            "a buffer is not registered for its use"
        );
    }

    /// False if the target's region has been closed, which happens only in a job that has failed.
    fn reaches(&self, &RmaOperation { is_write, to, key, remote, len, .. }: &RmaOperation) -> bool {
        let allows =
            self.allows(to, key, remote, len, if is_write { FI_REMOTE_WRITE } else { FI_REMOTE_READ });
        assert!(allows != Some(false), "remote memory is not registered for its use");
        allows.is_some()
    }

    pub fn is_in_use(&mut self, port: usize, context: usize) -> bool {
        self.port(port).contexts.iter().any(|other| other.abs_diff(context) < 64)
    }

    pub fn receive(&mut self, port: usize, buffer: usize, context: usize) {
        self.port(port).contexts.push(context);
        self.port(port).receives.push([buffer, context]);
    }

    pub fn send(&mut self, port: usize, to: usize, data: Data) {
        if let Data::Lent { context, .. } = data {
            self.port(port).contexts.push(context);
        }
        if let Some(to) = self.ports.get_mut(&to) {
            to.inbound.push((port, data));
        }
    }

    pub fn start(&mut self, port: usize, operation: RmaOperation) {
        self.port(port).contexts.push(operation.context);
        self.port(port).operations.push(operation);
    }

    fn take_any<T>(&mut self, port: usize, list: fn(&mut Port) -> &mut Vec<T>) -> Option<T> {
        let (chance, list) = (self.random.usize(..), list(self.port(port)));
        chance.checked_rem(list.len()).map(|chosen| list.swap_remove(chosen))
    }

    fn move_datagram(&mut self, port: usize) -> Option<()> {
        self.port(port).receives.first()?;
        let data = match self.take_any(port, |port| &mut port.inbound)? {
            (_, Data::Injected(data)) => data,
            (from, Data::Lent { start, len, context }) => {
                self.port(from).completions.push([context, 0]);
                bytes(start, len)
            }
        };
        let [buffer, context] = self.port(port).receives.remove(0);
        unsafe { (buffer as *mut u8).copy_from(data.as_ptr(), data.len()) };
        self.port(port).completions.push([context, data.len()]);
        Some(())
    }

    fn move_rma(&mut self, port: usize) -> Option<()> {
        let operation = self.take_any(port, |port| &mut port.operations).filter(|one| self.reaches(one))?;
        self.port(port).completions.push([operation.context, 0]);
        if operation.is_write {
            let data = bytes(operation.local, operation.len);
            self.port(port).invisible.push((operation, data));
            return Some(());
        }
        let before =
            Vec::from_iter(self.port(port).invisible.extract_if(.., |(one, _)| one.to == operation.to));
        for (write, data) in before.iter().filter(|(write, _)| self.reaches(write)) {
            copy(data.as_ptr() as usize, write.remote, write.len);
        }
        copy(operation.remote, operation.local, operation.len);
        Some(())
    }

    /// Moves some data, and returns up to `room` completions.
    pub fn progress(&mut self, port: usize, room: usize) -> Vec<[usize; 2]> {
        for _ in 0..self.random.usize(1..=MOST_MOVED) {
            self.move_datagram(port);
            self.move_rma(port);
        }
        let completions =
            Vec::from_iter((0..room).map_while(|_| self.take_any(port, |port| &mut port.completions)));
        self.port(port).contexts.retain(|&context| completions.iter().all(|ended| ended[0] != context));
        completions
    }
}
