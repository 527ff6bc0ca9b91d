//! Running a job's ranks, as threads or as launched processes, and seeing them to their end.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use amlink_engine::error::{system_error, warn};
use amlink_engine::health::deadlock::describe;
use amlink_engine::job::context::JobContext;
use amlink_engine::job::variables::warn_of_unknown_variables;
use amlink_engine::profiler::CallSite;
use amlink_nic::{SMALL_STACK_BYTES, start_within_limits};
use amlink_offload::STACK_BYTES;
use amlink_profile::show_cores;

use crate::{Error, ErrorKind, Rank, Result};

/// A failure is printed if some thread is still running between once and twice this long after it.
const REPORT_PERIOD: Duration = Duration::from_millis(200);

/// Makes a member's rank, on the calling thread.
pub fn join(job: &Arc<JobContext>, is_test: bool) -> Result<Rank> {
    if job.rank == 0 {
        warn_of_unknown_variables(std::iter::empty());
    }
    Rank::new(job, is_test)
}

/// One rank's whole life. An `Err(None)` is the job's failure, and an `Err(Some)` the program's own error.
fn live<T, E: Display>(
    job: &Arc<JobContext>,
    (is_test, at): (bool, CallSite),
    body: impl Fn(&Rank) -> Result<T, E>,
) -> Result<T, Option<E>> {
    let rank = join(job, is_test).map_err(|_| None)?;
    match catch_unwind(AssertUnwindSafe(|| body(&rank))) {
        Ok(Ok(value)) => rank.finish_at(at).map(|()| value).map_err(|_| None),
        Ok(Err(error)) => {
            let first = job.check().is_ok();
            job.fail(ErrorKind::Failed, &format!("failed: {error:#}"));
            Err(first.then_some(error))
        }
        Err(panic) => {
            job.fail_by_panic("", &*panic);
            Err(None)
        }
    }
}

fn run_launched<T, E>(
    job: &Arc<JobContext>,
    timeout: Option<Duration>,
    live: impl Fn(&Arc<JobContext>) -> Result<T, Option<E>>,
) -> Result<T, Option<E>> {
    let ((running, over), watched) = (channel(), job.clone());
    let keep_time = move || watch(&watched, timeout, &over, || ());
    let timer = timeout.map(|_| amlink_nic::spawn("amlink-timer".into(), SMALL_STACK_BYTES, keep_time));
    let timer =
        timer.transpose().inspect_err(|error| _ = job.fail_with(&system_error("start a timer", error)));
    let end = live(job);
    drop(running);
    timer.ok().flatten().map(std::thread::JoinHandle::join);
    end
}

fn run_threads<T: Send, E: Send>(
    contexts: &[Arc<JobContext>],
    timeout: Option<Duration>,
    live: impl Fn(&Arc<JobContext>) -> Result<T, Option<E>> + Sync,
) -> Vec<Result<T, Option<E>>> {
    std::thread::scope(|scope| {
        let ((running, over), live) = (channel(), &live);
        let start = |job| {
            let start = || {
                let (running, job): (_, &Arc<JobContext>) = (running.clone(), job);
                let builder = std::thread::Builder::new().name(format!("rank-{}", job.rank));
                builder.stack_size(STACK_BYTES).spawn_scoped(scope, move || (running, live(job)).1)
            };
            let started = start_within_limits(STACK_BYTES, start);
            started
                .inspect_err(|error| _ = JobContext::fail_with(job, &system_error("start a rank", error)))
                .ok()
        };
        let threads: Vec<_> = contexts.iter().map(start).collect();
        drop(running);
        watch(&contexts[0], timeout, &over, || {
            let is_running =
                |&rank: &usize| threads[rank].as_ref().is_some_and(|thread| !thread.is_finished());
            let (late, failure) =
                (Vec::from_iter((0..threads.len()).filter(is_running)), contexts[0].check());
            if let (Err(failure), [_, more @ ..]) = (failure, &late[..]) {
                let (who, late) = (if more.is_empty() { "rank" } else { "ranks" }, show_cores(&late));
                warn(format_args!(
                    "{failure}; the job now waits for {who} {late} to call the library or return"
                ));
            }
        });
        threads
            .into_iter()
            .map(|thread| thread.and_then(|thread| thread.join().ok()).unwrap_or(Err(None)))
            .collect()
    })
}

/// Keeps a job's time limit until its ranks have ended, which closes `over`. If they go on after it has failed, it calls `report`.
fn watch(job: &JobContext, timeout: Option<Duration>, over: &Receiver<()>, report: impl FnOnce()) {
    let (start, limit) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
    let outlasts = |time: Duration| over.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
    while job.check().is_ok() {
        if !outlasts(limit.saturating_sub(start.elapsed()).min(REPORT_PERIOD)) {
            return;
        } else if start.elapsed() >= limit {
            let cause = format!("ended the job at its time limit of {limit:?}: {}", describe(job));
            job.fail(ErrorKind::TimedOut, &cause);
        }
    }
    outlasts(REPORT_PERIOD).then(report);
}

/// Runs this process's `contexts`. A launched one runs on the calling thread.
#[track_caller]
pub fn run<T: Send, E: From<Error> + Display + Send>(
    contexts: &[Arc<JobContext>],
    is_test: bool,
    timeout: Option<Duration>,
    body: impl Fn(&Rank) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let (first, at) = (&contexts[0], std::panic::Location::caller());
    let live = |job: &Arc<JobContext>| live(job, (is_test, at), &body);
    let mut ends = if first.failure_state.launcher.is_some() {
        vec![run_launched(first, timeout, live)]
    } else {
        run_threads(contexts, timeout, live)
    };
    if ends.iter().all(Result::is_ok) {
        return Ok(ends.into_iter().flatten().collect());
    }
    // Only a destructor's panic gets this far unreported.
    let failure = first.fail(ErrorKind::Failed, "panicked while its state was dropped");
    let culprit = contexts.iter().position(|job| Some(job.rank) == failure.failed_rank());
    match culprit.map(|index| ends.swap_remove(index)) {
        Some(Err(Some(own))) => Err(own),
        Some(_) => Err(failure.into()),
        // The launcher and the culprit say what happened, once.
        None => std::process::exit(1),
    }
}
