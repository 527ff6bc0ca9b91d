//! The keys by which other nodes reach a rank's segments and windows by RDMA.
//!
//! An initiator asks the owner for a key at its first long access, and the owner registers its part then. The owner lists who holds
//! each key. Before a part is lent as a slice or freed, every initiator completes its accesses and gives its keys back, and then
//! the ranks meet. The owner deregisters the part only if its list is then empty, so a mismatched program cannot get past that.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;

use amlink_nic::Region;
use amlink_nic::net::rdma::{Direction, Purpose, RemoteKey};

use super::access::request;
use super::target::{Server, Service, part};
use super::window::Memory;
use crate::buffer::{Access, Segments};
use crate::job::context::JobContext;
use crate::progress::wait::Wait;
use crate::progress::worker::Worker;
use crate::{ErrorKind, Result};

/// Memory that has a part at several ranks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    Segment(u32),
    Window(u64),
}

/// A key for reading is not the key for writing, so that a read-only phase can withdraw one and leave the other.
type Name = (Object, Direction);

struct Registration {
    number: usize,
    key: RemoteKey,
    holders: BTreeSet<usize>,
    /// What keeps a segment mapped. A window is not removed while it is registered.
    _region: Option<Region>,
}

#[derive(Default)]
pub struct Keys {
    registrations: BTreeMap<Name, Registration>,
    /// What each owner has answered. Its part is reached by messages if that was no key.
    held: BTreeMap<(Name, usize), Option<RemoteKey>>,
}

/// The payload of a [`Service::Key`].
fn encode((object, direction): Name, is_wanted: bool) -> [u64; 4] {
    let (is_window, number) = match object {
        Object::Segment(number) => (false, number.into()),
        Object::Window(number) => (true, number),
    };
    [is_window.into(), number, (direction == Direction::Write).into(), is_wanted.into()]
}

/// The directions that need more than `left`.
fn withdrawn(left: Access) -> &'static [Direction] {
    if left == Access::None { &[Direction::Read, Direction::Write] } else { &[Direction::Write] }
}

impl Server {
    /// This rank's part, if RDMA may reach it now. That must not tear the units in which the part is read and written.
    fn part_for_rdma(
        &mut self,
        (object, direction): Name,
        table: &Segments,
        job: &JobContext,
    ) -> Option<(NonNull<[u8]>, Option<Region>)> {
        let (memory, unit_bytes, region) = match object {
            Object::Segment(number) => {
                let needs = if direction == Direction::Read { Access::Read } else { Access::Write };
                let region = table.region(number, job.rank, needs)?;
                let unit_bytes = amlink_nic::unit_bytes(region.element_bytes().max(1));
                (part(region, job.place).as_ptr(), unit_bytes, Some(region.clone()))
            }
            Object::Window(number) => {
                self.windows.memory_for_rdma(number).map(|(memory, unit)| (memory, unit, None))?
            }
        };
        (unit_bytes == 1 || job.with_rdma(|rdma| rdma.keeps_words_whole())?).then_some((memory, region))
    }

    /// Takes a request for a key, or a key that is given back.
    pub(super) fn serve_key(
        &mut self,
        [is_window, number, writes, is_wanted]: [u64; 4],
        sender: usize,
        table: &Segments,
        job: &JobContext,
    ) -> Option<RemoteKey> {
        let object = if is_window == 0 { Object::Segment(number as u32) } else { Object::Window(number) };
        let name = (object, if writes == 0 { Direction::Read } else { Direction::Write });
        if is_wanted == 0 {
            self.keys.registrations.get_mut(&name)?.holders.remove(&sender);
            return None;
        }
        let (memory, _region) = self.part_for_rdma(name, table, job)?;
        // A program may free its own memory as soon as it has learnt that the job has failed.
        let is_lent = matches!(object, Object::Window(number) if matches!(self.windows.get_mut(number), Some(Memory::Private(_))));
        let purpose = if is_lent { Purpose::Lent } else { Purpose::Shared(name.1) };
        let registration = match self.keys.registrations.entry(name) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                // SAFETY: the memory stays until `Keys::withdraw` has passed, or the network has been closed. Until then there is no
                // reference to it: it is touched by atomics whose unit the network does not tear, as no copy tears a single byte; or its maker has promised no races.
                let registered = job.with_rdma(|rdma| unsafe { rdma.register(memory, purpose) });
                let (number, key) = registered??;
                entry.insert(Registration { number, key, holders: BTreeSet::new(), _region })
            }
        };
        registration.holders.insert(sender);
        Some(registration.key)
    }
}

impl Keys {
    /// Takes from the network all access to this rank's part that needs more than `left`. If a rank still holds such a key, the job fails.
    pub(super) fn withdraw(&mut self, object: Object, left: Access, job: &JobContext) -> Result<()> {
        for &direction in withdrawn(left) {
            let Entry::Occupied(entry) = self.registrations.entry((object, direction)) else { continue };
            if let Some(holder) = entry.get().holders.first() {
                let cause = format!("withdraws remote memory that rank {holder} is still using");
                return Err(job.fail(ErrorKind::Mismatch, &cause));
            }
            job.with_rdma(|rdma| rdma.deregister(entry.get().number));
            entry.remove();
        }
        Ok(())
    }
}

/// The key of `owner`'s part, if RDMA may reach that.
#[track_caller]
pub fn key(worker: &Worker, name: Name, owner: usize) -> Result<Option<RemoteKey>> {
    if let Some(known) = worker.engine().open::<Server>()?.0.keys.held.get(&(name, owner)) {
        return Ok(*known);
    }
    let asked = request(worker, owner, Service::Key as u32, &encode(name, true))?;
    let key = asked.wait_with(|reply| Ok(bytemuck::try_pod_read_unaligned(reply).ok()))?;
    worker.engine().open::<Server>()?.0.keys.held.insert((name, owner), key);
    Ok(key)
}

/// Waits until this rank has no read of a peer's memory under way. Its puts by RDMA have ended when they return.
#[track_caller]
pub fn await_rdma(worker: &Worker, peer: usize) -> Result<()> {
    if !worker.engine().dispatch.state.claims.is_reading(Some(peer)) {
        return Ok(());
    }
    let wait = Wait::on("a read of remote memory", peer);
    worker.wait_on_engine(wait, |engine| {
        Ok((!engine.dispatch.state.claims.is_reading(Some(peer))).then_some(()))
    })
}

/// Gives back this rank's keys to an object that need more than `left`, and waits until their owners know.
#[track_caller]
pub fn give_back(worker: &Worker, object: Object, left: Access) -> Result<()> {
    let range = ((object, withdrawn(left)[0]), 0)..=((object, Direction::Write), usize::MAX);
    let held = worker.engine().open::<Server>().map(|(Server { keys, .. }, _)| {
        let held = Vec::from_iter(keys.held.range(range).map(|(&name, &key)| (name, key)));
        held.iter().for_each(|(name, _)| _ = keys.held.remove(name));
        held
    })?;
    let mut calls = Vec::new();
    for ((name, owner), _) in held.into_iter().filter(|(_, key)| key.is_some()) {
        await_rdma(worker, owner)?;
        calls.push(request(worker, owner, Service::Key as u32, &encode(name, false))?);
    }
    calls.into_iter().try_for_each(|call| call.wait_with(|_| Ok(())))
}
