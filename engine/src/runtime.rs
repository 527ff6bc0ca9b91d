//! One rank's whole runtime, from joining its job to leaving it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use amlink_offload::{Claims, Coprocessor, CoprocessorSettings, Pinned, Policy, pin};
use amlink_profile::account::TICK;
use amlink_profile::files::Run;

use crate::buffer::Segments;
use crate::collective::barrier::{CallSignature, Purpose};
use crate::collective::quiescence::{Idleness, quiesce};
use crate::collective::{CollectiveEngine, Team, Teams, connect_leaders};
use crate::error::system_error;
use crate::job::binding::{Neighbours, Placement, bindings};
use crate::job::context::JobContext;
use crate::profiler::writer::Writer;
use crate::profiler::{CallSite, Profiler};

use crate::progress::worker::Worker;
use crate::protocol::Protocol;
use crate::remote::Remotes;
use crate::rma::{Initiator, Rma, Server};
use crate::{ErrorKind, Offload, Result, remote};

/// Dropping it before [`Runtime::finish`] fails the job.
#[repr(C)] // The worker comes first, so that a send needs no arithmetic to find it.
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
    pub fn join(job: &Arc<JobContext>, first: impl Protocol, is_test: bool) -> Result<Self> {
        let mut runtime = Self::new(job, first).map_err(|error| job.fail_with(&error))?;
        runtime.bind(is_test).map_err(|error| job.fail_with(&error))?;
        Ok(runtime)
    }

    fn new(job: &Arc<JobContext>, first: impl Protocol) -> Result<Self> {
        let (segments, settings) = (Segments::new(job.shm.clone(), job.rank), &job.settings);
        let profiler = settings
            .profile
            .as_ref()
            .map(|_| Arc::new(Profiler::new(job.rank, job.ranks, settings.offload != Offload::On)));
        let worker = Worker::new(job.clone(), segments.clone(), profiler.clone())?;
        {
            let engine = &mut *worker.engine();
            engine.attach(Server::default())?;
            engine.attach(CollectiveEngine::new(job.ranks))?;
            engine.attach(Remotes::default())?;
            engine.attach(first)?;
        }
        let start = |(profiler, folder): (_, &PathBuf)| Writer::start(profiler, folder, settings.offload);
        let writer = profiler.zip(settings.profile.as_ref()).map(start).transpose()?.flatten();
        job.node_network().inspect(|&network| connect_leaders(network, job));
        let (memory, teams, idleness) =
            (Initiator::new(job, segments), Teams::new(job), Idleness::new(job).into());
        let (placement, coprocessor, pinned) = Default::default();
        Ok(Self { worker, memory, teams, idleness, placement, coprocessor, pinned, writer, finished: false })
    }

    /// Collective. Pins this thread, and starts the co-processor.
    fn bind(&mut self, is_test: bool) -> Result<()> {
        let job = &self.worker.shared.job;
        let Neighbours { ranks: near, masks, mask_of, .. } = &*job.neighbours;
        let host_rank = near.binary_search(&self.worker.id).expect("a rank is its own neighbour");
        let all = job.neighbours.bindings.get_or_init(|| bindings(&job.settings, &job.neighbours));
        let (mut binding, pins) =
            (all.as_ref().map_err(crate::Error::clone)?[host_rank].clone(), job.settings.pins);
        let (mask, mut claims) = (&masks[mask_of[host_rank]], Claims::default());
        if pins {
            binding.avoid_other_jobs(|role, cores| claims.choose(role, cores));
        }
        let offload = self.worker.shared.offload;
        let policy = match offload {
            Offload::Off => None,
            Offload::On => Some(Policy::Always),
            Offload::Auto if pins && binding.coprocessor_on_spare_core => Some(Policy::OnArrival),
            _ => Some(Policy::OnDemand),
        };
        self.worker.shared.self_driven.store(policy.is_none_or(|policy| policy == Policy::OnDemand), Relaxed);
        if let Some(policy) = policy {
            let crowding = (near.len() / mask.len().max(1)).max(1) as u32;
            let settings = CoprocessorSettings {
                cores: binding.coprocessor.into_iter().filter(|_| pins).collect(),
                alone: pins && binding.coprocessor_alone,
                crowded: !binding.rank_alone,
                policy,
                tick: TICK * crowding,
            };
            let started = Coprocessor::start(&job.endpoint, settings, self.worker.shared.clone());
            self.coprocessor = Some(started.map_err(|error| system_error("start the co-processor", &error))?);
        }
        if pins && binding.coprocessor_on_spare_core {
            // This moves the thread off its co-processor's core, and the kernel has no cause to move it back.
            pin(&Vec::from_iter(
                binding.cores.iter().copied().filter(|&core| Some(core) != binding.coprocessor),
            ));
        }
        self.pinned = pins.then(|| pin(&binding.cores)).flatten().map(|pinned| (pinned, claims));
        let pinned = self.pinned.is_some();
        // With `on`, whatever the rank waits for has to come through its co-processor.
        let in_the_way = offload == Offload::On && !binding.coprocessor_on_spare_core;
        // A test's process runs several jobs at once, so a core that this one leaves free may not be.
        self.worker.shared.alone.store((pinned || !is_test) && binding.rank_alone && !in_the_way, Relaxed);
        self.worker.shared.crowded.store(!binding.rank_alone, Relaxed);
        if let Some(profiler) = &self.worker.shared.profiler {
            let records = &mut *profiler.records();
            let cores = BTreeSet::from_iter(masks.iter().flatten().map(|cpu| cpu.id));
            records.timeline.yields_in_waits = !binding.rank_alone || in_the_way;
            records.run = Run {
                transport: job.transport().to_string(),
                host_cores: cores.len(),
                host_ranks: near.len(),
                coprocessor_has_core: binding.coprocessor_on_spare_core,
                ring_bytes: job.shm.geometry().ring_bytes,
                ..Run::default()
            };
        }
        self.placement = Placement {
            pinned,
            shares_cores: !(pinned && binding.rank_alone),
            coprocessor_core: binding.coprocessor.filter(|_| pinned),
            coprocessor_shares_core: offload != Offload::Off && !(pinned && binding.coprocessor_alone),
            cores: binding.cores,
            host_rank,
            host_ranks: near.len(),
        };
        self.barrier(CallSignature::new(Purpose::Join)).map(|()| self.worker.end_interval())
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
    pub fn barrier(&self, signature: CallSignature<'_>) -> Result<()> {
        self.teams.barrier().arrive_and_wait(&self.worker, signature, &[])
    }

    /// Collective. Waits until the job is quiet, after which the rank may leave it.
    pub fn finish(&mut self, at: CallSite) -> Result<()> {
        let shared = &self.worker.shared;
        shared.threads.is_closed.store(true, Relaxed);
        remote::finish(&self.worker, at)?;
        let signature = CallSignature { at, ..CallSignature::new(Purpose::Finish) };
        let matched = quiesce(&self.worker, self.teams.barrier(), signature, None)?
            .open::<CollectiveEngine>()?
            .0
            .check_all_matched(self.worker.id);
        matched.map_err(|error| shared.job.fail_with(&error))?;
        self.worker.end_interval();
        shared.profiler.iter().for_each(|profiler| profiler.finish());
        self.finished = true;
        Ok(())
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.writer = None;
        let job = &self.worker.shared.job;
        if self.finished {
            job.failure_state.launcher.iter().for_each(|launcher| launcher.finish());
        } else {
            let cause =
                if std::thread::panicking() { "panicked" } else { "left the job without finishing it" };
            job.fail(ErrorKind::Failed, cause);
            job.pass_on_failure();
        }
        job.shm.leave(job.rank);
        self.worker.shared.threads.abandon_calls();
        self.coprocessor = None;
        self.worker.engine().close();
        // Closures and state may hold the shared state, which holds them. They are dropped outside the lock.
        let protocols = std::mem::take(&mut self.worker.engine().dispatch.protocols);
        self.worker.engine().dispatch.state.segments = Segments::new(job.shm.clone(), job.rank);
        drop(protocols);
    }
}
