//! The thread that makes a file's non-blocking accesses, in order. It starts with the first of them.

use std::cell::RefCell;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::thread::JoinHandle;

use amlink_am::internal::{combiner, untyped, worker};
use amlink_am::{Max, Offload, Rank};
use amlink_collective::Collective;
use amlink_engine::buffer::Loan;
use amlink_engine::collective::plan::Plan;
use amlink_engine::collective::{Persistent, Started};
use amlink_engine::locks::lock;
use amlink_engine::progress::shared::SharedState;
use amlink_engine::progress::step::Engine;

use crate::request::generalised::GeneralisedState;
use crate::request::pending::{ATTACHED, PendingOperation};
use crate::request::raw::RawRequest;
use crate::{Communicator, ErrorClass, Promise, Result, Status};

/// Datatypes are walked by recursion.
const STACK_BYTES: usize = 2 << 20;

type Job = Box<dyn FnOnce() + Send>;

pub struct IoThread {
    running: RefCell<Option<(Sender<Job>, JoinHandle<()>)>>,
    /// Each job that has not ended holds a clone.
    jobs: Arc<()>,
    /// Ends a split collective access: it finds a rank whose access has failed, if there is one.
    agreement: Arc<Persistent>,
    /// This rank's place among the file's.
    place: u64,
}

/// The bytes that an access has moved, and the agreement that it has then started if it is collective.
type Outcome = (Result<usize>, Option<Started>);

impl IoThread {
    /// Collective. There is none if any rank runs with no offload, and so wants no thread of ours.
    #[track_caller]
    pub fn new(communicator: &Communicator<'_>) -> Result<Option<Self>> {
        let team = &communicator.team;
        if team.allreduce_one(u8::from(communicator.job_rank().offload() == Offload::Off), Max)? == 1 {
            return Ok(None);
        }
        let (plan, highest) = (Plan::in_place(Collective::Allreduce, 1), combiner::<u64, _>(Max));
        let agreement = untyped(team).persist(plan, 8, [0, 8], Some(&highest), None)?.into();
        Ok(Some(Self {
            running: RefCell::default(),
            jobs: Arc::default(),
            agreement,
            place: team.id() as u64,
        }))
    }

    /// Starts the thread, unless it is running. It may use the rank's cores and that of the co-processor.
    pub fn start(&self, rank: &Rank) -> Result<()> {
        let mut running = self.running.borrow_mut();
        if running.is_none() {
            let ((sender, jobs), placement) = (channel::<Job>(), rank.placement());
            let cores = Vec::from_iter(
                placement
                    .cores
                    .iter()
                    .copied()
                    .chain(placement.coprocessor_core)
                    .filter(|_| placement.pinned),
            );
            let thread = amlink_nic::spawn("amlink-io".into(), STACK_BYTES, move || {
                let _pinned = (!cores.is_empty()).then(|| amlink_offload::pin(&cores));
                jobs.into_iter().for_each(|job| job());
            });
            let refused =
                |error| ErrorClass::Other.because(format_args!("cannot start the I/O thread: {error}"));
            *running = Some((sender, thread.map_err(refused)?));
        }
        Ok(())
    }

    fn submit(&self, job: Job) {
        let running = self.running.borrow();
        // If the thread has panicked, the job is dropped, and its request then says so.
        let _ = running.as_ref().expect("it has been started").0.send(job);
    }

    /// Has the thread, which has been started, make an access. If that is collective, its request ends once every rank's has been made.
    pub fn access<'r>(
        &self,
        rank: &'r Rank,
        is_collective: bool,
        access: impl FnOnce(&SharedState) -> Result<usize> + Send + 'static,
    ) -> RawRequest<'r> {
        let ((promise, state), outcome) = (Promise::new(rank), Arc::new(Mutex::new(None)));
        let (shared, agreement, place, counted, slot) = (
            worker(rank).shared.clone(),
            self.agreement.clone(),
            self.place,
            self.jobs.clone(),
            outcome.clone(),
        );
        self.submit(Box::new(move || {
            let moved = access(&shared);
            let failure = moved.as_ref().err().map_or(0, |error| place << 8 | error.class() as u64);
            let agree =
                || agreement.start_from_thread(&shared, [Loan::of::<u8>(&[]), Loan::owning(vec![failure])]);
            *lock(&slot) = Some(match is_collective.then(agree).transpose() {
                Ok(started) => (moved, started),
                Err(error) => (Err(error.into()), None),
            });
            drop((counted, promise));
        }));
        RawRequest::of_operation(rank, Access { state, outcome })
    }

    /// Waits until it has made all the accesses that it was given. That needs no other rank.
    pub fn drain(&self) {
        // This test orders nothing, and needs not: what an access has done is in the file.
        if Arc::strong_count(&self.jobs) > 1 {
            let (sender, dropped) = channel::<()>();
            self.submit(Box::new(|| drop(sender)));
            dropped.recv().expect_err("nothing is sent");
        }
    }
}

impl Drop for IoThread {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            // A panic has been reported by the request of its access.
            let _ = thread.join();
        }
    }
}

struct Access {
    /// It has a status once the thread is done with the access.
    state: Arc<GeneralisedState>,
    outcome: Arc<Mutex<Option<Outcome>>>,
}

impl Access {
    fn agreement(&self) -> Option<Started> {
        lock(&self.outcome).as_ref()?.1
    }
}

impl PendingOperation for Access {
    fn settle(&mut self, engine: &mut Engine) -> Option<Result<Status>> {
        self.state.status.get()?;
        let failure = match self.agreement() {
            Some(started) => started
                .collect(engine)
                .expect(ATTACHED)?
                .end()
                .and_then(Loan::into_vec::<u64>)
                .expect("it was a vector")[0],
            None => 0,
        };
        let panicked = || Err(ErrorClass::Intern.because("the I/O thread has panicked"));
        Some(lock(&self.outcome).take().map_or_else(panicked, |(moved, _)| moved).and_then(|bytes| {
            match failure {
                0 => Ok(Status::of_bytes(bytes)),
                _ => Err(ErrorClass::numbered(failure as u8 as usize)
                    .because(format_args!("rank {}'s part of the access has failed", failure >> 8))),
            }
        }))
    }

    fn poll(&self, engine: &mut Engine, waker: &Waker) -> Poll<()> {
        std::task::ready!(self.state.poll(engine, waker));
        self.agreement().map_or(Poll::Ready(()), |started| started.poll(engine, waker).expect(ATTACHED))
    }
}
