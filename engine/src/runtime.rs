//! One rank's whole runtime, from joining its job to leaving it.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};

use amlink_offload::{Claims, Coprocessor, Duty, Pinned, Policy, pin};

use crate::buffer::{Chunks, Segments};
use crate::collective::barrier::{Agenda, Purpose};
use crate::collective::quiescence::{Idleness, quiesce};
use crate::collective::{Exchange, Team, Teams, connect_leaders};
use crate::error::system_error;
use crate::job::binding::{Neighbours, Placement, TICK, seats};
use crate::job::context::Member;
use crate::profiler::writer::Writer;
use crate::profiler::{Place, Profiler};
use crate::progress::step::Engine;
use crate::progress::worker::Worker;
use crate::protocol::Protocol;
use crate::remote::Remotes;
use crate::rma::{Initiator, Rma, Server};
use crate::{ErrorKind, Offload, Result, remote};

/// Dropping it before [`Runtime::finish`] fails the job.
pub struct Runtime {
    pub worker: Worker,
    pub memory: Initiator,
    pub teams: Teams,
    pub idleness: RefCell<Idleness>,
    pub placement: Placement,
    coprocessor: Option<Coprocessor>,
    pinned: Option<(Pinned, Claims)>,
    writer: Option<Writer>,
    finished: bool,
}

impl Runtime {
    /// Collective. Makes a rank's runtime on the calling thread, with the engine's own protocols and a `first` other one.
    pub fn join(member: &Arc<Member>, first: impl Protocol, is_test: bool) -> Result<Self> {
        let mut runtime = Self::new(member, first).map_err(|error| member.fail_with(&error))?;
        runtime.take_seat(is_test).map_err(|error| member.fail_with(&error))?;
        Ok(runtime)
    }

    fn new(member: &Arc<Member>, first: impl Protocol) -> Result<Self> {
        let (chunks, settings) = (Chunks::new(member.fabric.clone()), &member.settings);
        let profiler = settings.profile.as_ref().map(|_| Arc::new(Profiler::new(member.rank, member.ranks)));
        let worker = Worker::new(member.clone(), Segments::new(chunks.clone()), profiler.clone())?;
        {
            let engine = &mut *worker.hub.engine();
            engine.attach(Server::default())?;
            engine.attach(Exchange::new(member.ranks))?;
            engine.attach(Remotes::default())?;
            engine.attach(first)?;
        }
        let start = |(profiler, folder): (_, &PathBuf)| Writer::start(profiler, folder, settings.offload);
        let writer = profiler.zip(settings.profile.as_ref()).map(start).transpose()?.flatten();
        member
            .node_network()
            .inspect(|&network| connect_leaders(network, member.fabric.island(), member.rank));
        let (memory, teams, idleness) =
            (Initiator::new(member, chunks), Teams::new(member), Idleness::new(member).into());
        let (placement, coprocessor, pinned) = Default::default();
        Ok(Self { worker, memory, teams, idleness, placement, coprocessor, pinned, writer, finished: false })
    }

    /// Collective. Pins this thread, and starts the co-processor.
    fn take_seat(&mut self, is_test: bool) -> Result<()> {
        let member = &self.worker.hub.member;
        let Neighbours { ranks: near, masks, mask_of, .. } = &*member.neighbours;
        let host_rank = near.binary_search(&self.worker.id).expect("a rank is its own neighbour");
        let (mut seat, pins) =
            (seats(&member.settings, &member.neighbours)?.swap_remove(host_rank), member.settings.pins);
        let (mask, mut claims) = (&masks[mask_of[host_rank]], Claims::default());
        if pins {
            seat.avoid_other_jobs(|role, cores| claims.choose(role, cores));
        }
        let offload = self.worker.hub.offload;
        let policy = match offload {
            Offload::Off => None,
            Offload::On => Some(Policy::Always),
            Offload::Auto if pins && seat.coprocessor_on_spare_core => Some(Policy::OnArrival),
            _ => Some(Policy::OnDemand),
        };
        self.worker.hub.self_driven.store(policy.is_none_or(|policy| policy == Policy::OnDemand), Relaxed);
        if let Some(policy) = policy {
            let crowding = (near.len() / mask.len().max(1)).max(1) as u32;
            let duty = Duty {
                cores: seat.coprocessor.into_iter().filter(|_| pins).collect(),
                alone: pins && seat.coprocessor_alone,
                crowded: !seat.rank_alone,
                policy,
                tick: TICK * crowding,
            };
            let started = Coprocessor::start(&member.endpoint, duty, self.worker.hub.clone());
            self.coprocessor = Some(started.map_err(|error| system_error("start the co-processor", &error))?);
        }
        if pins && seat.coprocessor_on_spare_core {
            // This moves the thread off its co-processor's core, and the kernel has no cause to move it back.
            pin(&Vec::from_iter(seat.cores.iter().copied().filter(|&core| Some(core) != seat.coprocessor)));
        }
        self.pinned = pins.then(|| pin(&seat.cores)).flatten().map(|pinned| (pinned, claims));
        let pinned = self.pinned.is_some();
        // With `on`, whatever the rank waits for has to come through its co-processor.
        let in_the_way = offload == Offload::On && !seat.coprocessor_on_spare_core;
        // A test's process runs several jobs at once, so a core that this one leaves free may not be.
        self.worker.hub.alone.store((pinned || !is_test) && seat.rank_alone && !in_the_way, Relaxed);
        self.worker.hub.crowded.store(!seat.rank_alone, Relaxed);
        self.placement = Placement {
            pinned,
            shares_cores: !(pinned && seat.rank_alone),
            coprocessor_core: seat.coprocessor.filter(|_| pinned),
            coprocessor_shares_core: offload != Offload::Off && !(pinned && seat.coprocessor_alone),
            cores: seat.cores,
            host_rank,
            host_ranks: near.len(),
        };
        self.meet(Agenda::new(Purpose::Join))
    }

    #[inline]
    pub fn world(&self) -> Team<'_> {
        self.teams.world(&self.worker)
    }

    #[inline(always)]
    pub fn rma(&self) -> Rma<'_> {
        Rma { worker: &self.worker, memory: &self.memory, barrier: self.teams.barrier() }
    }

    /// Collective. A barrier of the whole job, in which every rank must be in the same call.
    #[inline]
    pub fn meet(&self, agenda: Agenda<'_>) -> Result<()> {
        self.teams.barrier().meet(&self.worker, agenda, &[])
    }

    /// Collective. Returns the engine as it was when the job was quiet.
    pub fn quiesce(&self, agenda: Agenda<'_>) -> Result<MutexGuard<'_, Engine>> {
        quiesce(&self.worker, self.teams.barrier(), agenda)
    }

    /// Collective. Waits until the job is quiet, after which the rank may leave it.
    pub fn finish(&mut self, at: Place) -> Result<()> {
        let hub = &self.worker.hub;
        hub.closed.store(true, Relaxed);
        remote::finish(&self.worker, at)?;
        let matched = self
            .quiesce(Agenda { at, ..Agenda::new(Purpose::Finish) })?
            .open::<Exchange>()?
            .0
            .check_all_matched(self.worker.id);
        matched.map_err(|error| hub.member.fail_with(&error))?;
        hub.profiler.iter().for_each(|profiler| profiler.finish());
        self.finished = true;
        Ok(())
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.writer = None;
        let (hub, member) = (&self.worker.hub, &self.worker.hub.member);
        if self.finished {
            member.fate.launcher.iter().for_each(|launcher| launcher.finish());
        } else {
            let cause =
                if std::thread::panicking() { "panicked" } else { "left the job without finishing it" };
            member.fail(ErrorKind::Failed, cause);
            member.pass_on_failure();
        }
        member.fabric.leave(member.rank);
        self.coprocessor = None;
        hub.engine().close();
        // Closures and state may hold the shared state, which holds them. They are dropped outside the lock.
        let protocols = std::mem::take(&mut hub.engine().targets.protocols);
        hub.engine().targets.state.segments = Segments::new(Chunks::new(member.fabric.clone()));
        drop(protocols);
    }
}
