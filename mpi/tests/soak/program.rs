//! What a seed stands for.

use crate::{WATCHDOG, collectives, memory, messages, point};
use amlink_mpi::am::{Job, Offload, Rank, Result, TcpBackend, Transport};
use amlink_nic::net::sim::Plan;
use fastrand::Rng;
use rustix::process::Signal;
use std::process::ExitCode;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Stop,
    Kill,
    /// The victim returns an error between two phases.
    Error,
    /// The simulated network may cut some links.
    Cut,
}

#[derive(Debug)]
pub struct Program {
    pub seed: u64,
    pub ranks: usize,
    pub is_launched: bool,
    pub fault: Option<Fault>,
    pub victim: usize,
    /// Each signal, after a pause.
    pub strikes: Vec<(Duration, Signal)>,
    offload: Offload,
    tcp: Option<TcpBackend>,
    simulation: Option<Plan>,
    ring_bytes: usize,
    is_direct: bool,
    phases: usize,
}

/// Gives every rank the same random numbers for the same purpose, so each can work out what all the others do.
#[derive(Clone, Copy)]
pub struct Dice(u64);

impl Dice {
    pub fn of(self, purpose: usize) -> Self {
        Self(Rng::with_seed(self.0 ^ Rng::with_seed(purpose as u64).u64(..)).u64(..))
    }

    pub fn rng(self) -> Rng {
        Rng::with_seed(self.0)
    }

    pub fn words(self, len: usize) -> Vec<u64> {
        (0..len as u64).map(|at| self.0.wrapping_mul(2 * at + 1)).collect()
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Mostly short, and often next to a power of two, where the thresholds are.
pub fn length(rng: &mut Rng, most_bits: u32) -> usize {
    let size = 1 << rng.u32(..=most_bits).min(rng.u32(..=most_bits));
    if rng.bool() { rng.usize(..=size) } else { (size + rng.usize(..5)).saturating_sub(3) }
}

/// Now and then computes with no call, for long enough that a co-processor takes over or a waiter sleeps.
pub fn dawdle(rng: &mut Rng, one_in: usize) {
    let (start, time) = (Instant::now(), Duration::from_micros(rng.u64(..2500)));
    if rng.usize(..one_in) == 0 {
        while start.elapsed() < time {}
    }
}

impl Program {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Dice(seed).of(0).rng();
        let (ranks, is_launched) = (pick(rng, &[1, 2, 2, 3, 3, 4, 5, 7, 12]), rng.bool());
        let is_simulated = !is_launched && rng.bool();
        let faults: &[_] = match (is_launched, is_simulated) {
            (true, _) => &[Fault::Stop, Fault::Stop, Fault::Kill],
            (_, true) => &[Fault::Error, Fault::Cut, Fault::Cut],
            _ => &[Fault::Error],
        };
        let fault = Some(pick(rng, faults)).filter(|_| rng.usize(..3) < 1 + usize::from(is_launched));
        let signals = match fault {
            Some(Fault::Stop) => [Signal::STOP, Signal::CONT].repeat(rng.usize(1..5)),
            Some(Fault::Kill) => vec![Signal::KILL],
            _ => Vec::new(),
        };
        Self {
            seed,
            ranks,
            is_launched,
            fault,
            victim: rng.usize(..ranks),
            strikes: signals
                .into_iter()
                .map(|signal| (Duration::from_micros(4 * length(rng, 16) as u64 + rng.u64(..20_000)), signal))
                .collect(),
            offload: pick(rng, &[Offload::Off, Offload::Auto, Offload::On]),
            tcp: pick(rng, &[None, None, Some(TcpBackend::Auto), Some(TcpBackend::Sockets)]),
            simulation: is_simulated.then(|| Plan {
                seed,
                hosts: rng.usize(2..6),
                cuts_links: fault == Some(Fault::Cut),
            }),
            ring_bytes: pick(rng, &[256, 256, 1024, 64 << 10]),
            is_direct: rng.bool(),
            phases: rng.usize(1..10),
        }
    }

    fn run(&self, job: Job) -> Result<()> {
        let job =
            job.offload(self.offload).ring_bytes(self.ring_bytes).direct(self.is_direct).timeout(WATCHDOG);
        let transport = if self.tcp.is_some() { Transport::Tcp } else { Transport::Shm };
        job.transport(transport)
            .tcp_backend(self.tcp.unwrap_or_default())
            .run(|rank| self.live(rank))
            .map(drop)
    }

    fn live(&self, rank: &Rank) -> Result<()> {
        let world = amlink_mpi::Communicator::attach(rank)?;
        for phase in 1..=self.phases {
            let dice = Dice(self.seed).of(phase);
            match dice.rng().usize(..4) {
                0 => messages::run(rank, dice.of(0))?,
                1 => memory::run(rank, dice.of(0))?,
                2 => collectives::run(rank, dice.of(0))?,
                _ => point::run(&world, dice.of(0))?,
            }
            if self.fault == Some(Fault::Error)
                && rank.id() == self.victim
                && phase == self.phases.div_ceil(2)
            {
                return Err(amlink_mpi::ErrorClass::Other.because("the planned error").into());
            }
        }
        Ok(())
    }

    pub fn run_as_threads(&self) -> Result<&'static str, String> {
        let job =
            self.simulation.into_iter().fold(Job::threads(self.ranks), amlink_mpi::am::internal::simulated);
        match (self.run(job), self.fault) {
            (Ok(()), None | Some(Fault::Cut)) => {
                Ok(if self.simulation.is_some() { "simulated hosts" } else { "threads" })
            }
            (Err(error), Some(Fault::Cut))
                if error.to_string().contains("cannot be reached at simulated endpoint") =>
            {
                Ok("a link was cut")
            }
            (Err(error), Some(_)) if error.to_string() == "the planned error" => Ok("a rank gave an error"),
            (outcome, _) => Err(format!("{outcome:?}")),
        }
    }

    pub fn run_as_rank(&self) -> ExitCode {
        if self.fault.is_some() && std::env::var("PMI_RANK") == Ok(self.victim.to_string()) {
            println!("victim {}", std::process::id());
        }
        ExitCode::from(u8::from(self.run(Job::new()).is_err()))
    }
}
