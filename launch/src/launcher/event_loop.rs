//! The launcher's one loop. It answers requests, passes on output and signals, and decides when the jobs are over.

use super::job::Job;
use super::lines::Source;
use super::output::{Output, ready};
use super::server::{Failure, Server};
use super::signals::{self, Signals};
use super::sink::{Queue, Sink};
use super::{Launcher, Outcome, RankCommand, process};
use crate::wire::short_hex;
use crate::{Context, Error};
use rustix::event::epoll::{self, CreateFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Signal;
use signal_hook::low_level::signal_name;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// How long a rank that reported its own failure gets to print, clean up and exit.
const FAILURE_GRACE: Duration = Duration::from_millis(500);
/// A signal that comes again within this time is the same request. `timeout` signals both its child and its process group.
const SAME_SIGNAL: Duration = Duration::from_millis(100);
/// How long a job that was told to end waits for a reader that takes none of its last output.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

struct EventLoop<'a> {
    jobs: Vec<Job>,
    /// It watches the PMI sockets.
    epoll: Rc<OwnedFd>,
    output: Output<'a>,
    universe_size: usize,
    time_limit: Option<(Instant, Duration)>,
    kill_after: Duration,
    /// The signal that asked the jobs to end, and when.
    termination: Option<(i32, Instant)>,
    /// The job whose failure ends all that are connected to it, and when the first one failed.
    failed: Option<(usize, Instant)>,
    /// The status and message of the first failure that left other ranks running.
    late_failure: Option<(u8, String)>,
    output_error: Option<io::Error>,
}

pub fn run(launcher: Launcher, sinks: [Sink<'_>; 2]) -> Result<Outcome, Error> {
    let Launcher { ranks, time_limit, kill_after, labels, universe_size } = launcher;
    process::allow_descriptors();
    let mut signals = Signals::catch(kill_after.is_some()).doing("catch signals")?;
    let mut state = EventLoop {
        jobs: Vec::new(),
        epoll: epoll::create(CreateFlags::CLOEXEC).doing("watch the ranks")?.into(),
        output: Output::new(Queue::new(sinks), labels).doing("watch the ranks")?,
        universe_size: universe_size.max(ranks.len()),
        time_limit: time_limit.map(|limit| (Instant::now(), limit)),
        kill_after: kill_after.unwrap_or_default(),
        termination: None,
        failed: None,
        late_failure: None,
        output_error: None,
    };
    state.start(ranks, None)?;
    let cut_short = state.serve(&mut signals).doing("serve the ranks")?;
    state.jobs.iter_mut().for_each(Job::kill);
    drop(signals);
    state.conclude(cut_short).doing("write the ranks' output")
}

/// What is left to say of a failure, after what its rank has `printed`. A message is a subject, a colon and details.
fn unsaid(message: &str, printed: &str) -> Option<String> {
    match message.split_once(": ").filter(|(_, details)| !details.is_empty() && printed.contains(details)) {
        Some((subject, _)) => {
            (!printed.contains(subject)).then(|| format!("{subject}; its message is above"))
        }
        None => Some(message.into()),
    }
}

fn describe(job: usize, Failure { rank, cause, .. }: &Failure) -> String {
    let whose = if job == 0 { String::new() } else { format!(" of spawned job {job}") };
    format!("rank {rank}{whose} {cause}")
}

impl EventLoop<'_> {
    fn start(&mut self, commands: Vec<RankCommand>, parent: Option<(usize, String)>) -> Result<(), Error> {
        let (number, programs) = (self.jobs.len(), commands.iter().map(|command| command.program));
        let (parent, port) = parent.unzip();
        let mut job = Job::new(Server::new(programs, self.universe_size, port), parent);
        let started = job.start(number, commands, &self.epoll, &mut self.output);
        if started.is_err() {
            job.kill();
            self.output.drain(number, 0..usize::MAX, true).doing("read the ranks' output")?;
        }
        started.map(|()| self.jobs.push(job))
    }

    /// Runs until the jobs are over. Returns an outcome if the launcher itself has decided that they are.
    fn serve(&mut self, signals: &mut Signals) -> io::Result<Option<Outcome>> {
        while self.jobs.iter().any(Job::is_running) {
            if self.is_failure_final() && !self.end_connected_jobs()? {
                break;
            }
            self.wait(signals)?;
            for token in ready(&self.epoll)? {
                let Source { job, rank, .. } = Source::of_token(token);
                self.answer(job, rank, false);
            }
            self.output.turn()?;
            let pending = signals.take();
            for &signal in pending.iter().filter(|&&signal| signal != libc::SIGCHLD) {
                if let Some(outcome) = self.forward(signal) {
                    return Ok(Some(outcome));
                }
            }
            if pending.contains(&libc::SIGCHLD) {
                self.note_exits()?;
            }
            if let Some(outcome) = self.check_output().or_else(|| self.check_time()) {
                return Ok(Some(outcome));
            }
        }
        Ok(None)
    }

    fn wait(&self, signals: &Signals) -> io::Result<()> {
        let (output, tick) = self.output.interests();
        let own = [PollFd::new(signals, PollFlags::IN), PollFd::new(&self.epoll, PollFlags::IN)];
        let ending = match self.termination {
            Some((_, since)) => Some((since, self.kill_after)),
            None => self.failed.map(|(_, since)| (since, FAILURE_GRACE)),
        };
        let limits = ending
            .into_iter()
            .chain(self.time_limit)
            .map(|(since, limit)| limit.saturating_sub(since.elapsed()));
        let limit = limits.chain(tick).min().and_then(|time| Timespec::try_from(time).ok());
        match poll(&mut own.into_iter().chain(output).collect::<Vec<_>>(), limit.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn answer(&mut self, job: usize, rank: usize, has_exited: bool) {
        for line in self.jobs[job].requests(rank, has_exited) {
            let mut replies = self.jobs[job].server.request(rank, &line);
            if let Some(order) = self.jobs[job].server.order.take() {
                let refusal = self.start(order.commands(), Some((job, order.parent))).err();
                let refusal = refusal.map(|error| format!(" refusal={}", short_hex(&error.to_string())));
                replies.push((rank, format!("cmd=spawn_result rc=0{}", refusal.unwrap_or_default())));
            }
            replies.iter().for_each(|(to, reply)| self.jobs[job].reply(*to, reply));
        }
        self.note_failure(job);
    }

    fn note_exits(&mut self) -> io::Result<()> {
        for job in 0..self.jobs.len() {
            let exits = self.jobs[job].exits()?;
            // What ranks said before they died counts first.
            exits.iter().for_each(|&(rank, _)| self.answer(job, rank, true));
            for (rank, status) in exits {
                let late = self.jobs[job].server.exited(rank, status);
                if let Some(failure) = late.filter(|_| self.late_failure.is_none() && self.failed.is_none()) {
                    let message = describe(job, &failure);
                    self.output.drain(job, rank..rank + 1, false)?;
                    if !self.is_by_termination(failure.status) {
                        self.output.say(&message);
                    }
                    self.late_failure = Some((failure.status, message));
                }
                self.note_failure(job);
            }
            if self.jobs[job].is_running() && self.jobs[job].server.have_all_exited() {
                self.jobs[job].kill();
                self.output.drain(job, 0..usize::MAX, true)?;
                if self.jobs[job].server.failure().is_none() {
                    self.output.forget(job);
                }
            }
        }
        Ok(())
    }

    /// A job that has only lost touch with another yields to that one's own cause.
    fn note_failure(&mut self, job: usize) {
        let server = |job: usize| &self.jobs[job].server;
        if server(job).failure().is_some()
            && !self.jobs[job].has_been_ended
            && self
                .failed
                .is_none_or(|(first, _)| server(first).is_second_hand && !server(job).is_second_hand)
        {
            self.failed = Some((job, self.failed.map_or_else(Instant::now, |(_, since)| since)));
        }
    }

    /// Whether a failure ends the jobs now. After a signal to end, the other ranks keep their time to save their state.
    fn is_failure_final(&self) -> bool {
        let Some((job, since)) = self.failed.filter(|_| self.termination.is_none()) else { return false };
        let server = &self.jobs[job].server;
        let is_known = !server.is_second_hand || self.jobs.len() == 1;
        since.elapsed() >= FAILURE_GRACE
            || (is_known && server.failure().is_some_and(|it| server.has_exited(it.rank)))
    }

    /// The earliest of a job's ancestors that it is connected to through parents alone.
    fn first_connected(&self, job: usize) -> usize {
        let parent =
            |&job: &usize| self.jobs[job].parent.filter(|_| !self.jobs[job].server.is_disconnected());
        std::iter::successors(Some(job), parent).last().unwrap_or(job)
    }

    /// Ends the job that has failed, with the parents and children that it is connected to. It does nothing, and returns false, if no
    /// other job would be left.
    fn end_connected_jobs(&mut self) -> io::Result<bool> {
        let first = self.failed.map(|(job, _)| self.first_connected(job));
        let (connected, others): (Vec<_>, Vec<_>) =
            (0..self.jobs.len()).partition(|&job| Some(self.first_connected(job)) == first);
        if !others.iter().any(|&job| self.jobs[job].is_running()) {
            return Ok(false);
        }
        connected.iter().for_each(|&job| self.jobs[job].signal(Signal::KILL));
        for job in connected {
            self.jobs[job].kill();
            self.jobs[job].has_been_ended = true;
            self.output.drain(job, 0..usize::MAX, true)?;
        }
        self.report_failure();
        others.into_iter().for_each(|job| self.note_failure(job));
        Ok(true)
    }

    /// Says what is left to say of the failure, once the last output of its job has been read.
    fn report_failure(&mut self) {
        let Some((job, _)) = self.failed.take() else { return };
        let failure = self.jobs[job].server.failure().expect("it has failed");
        let message = describe(job, failure);
        if !self.is_by_termination(failure.status) {
            unsaid(&message, &self.output.tail(job, failure.rank)).inspect(|rest| self.output.say(rest));
        }
        self.late_failure.get_or_insert((failure.status, message));
    }

    fn is_by_termination(&self, status: u8) -> bool {
        self.termination.is_some_and(|(signal, _)| i32::from(status) == 128 + signal)
    }

    fn forward(&mut self, signal: i32) -> Option<Outcome> {
        let send = |signal| self.jobs.iter().for_each(|job| job.signal(signal));
        let is_termination = signals::is_termination(signal);
        if let Some((first, since)) = self.termination.filter(|_| is_termination) {
            return (since.elapsed() >= SAME_SIGNAL).then_some(Outcome::Interrupted(first));
        }
        send(Signal::from_named_raw(signal)?);
        if signal == libc::SIGTSTP && !signals::IGNORED.contains(&signal) {
            signals::suspend();
            send(Signal::CONT);
        } else if is_termination {
            // A rank that is stopped could not act on it.
            send(Signal::CONT);
            self.termination = Some((signal, Instant::now()));
        }
        None
    }

    /// Ranks that are saving their state go on without their output, whose reader the same Ctrl-C may have ended. A terminal that
    /// has hung up gives EIO, and its SIGHUP decides.
    fn check_output(&mut self) -> Option<Outcome> {
        let error = self.output.queue.error.take()?;
        let goes_on = self.termination.is_some() || error.raw_os_error() == Some(libc::EIO);
        self.output_error.get_or_insert(error);
        (!goes_on).then_some(Outcome::OutputClosed)
    }

    fn check_time(&self) -> Option<Outcome> {
        let termination = self.termination.filter(|(_, since)| since.elapsed() >= self.kill_after);
        let is_late = self.time_limit.is_some_and(|(since, limit)| since.elapsed() >= limit);
        termination.map(|(signal, _)| Outcome::Interrupted(signal)).or(is_late.then_some(Outcome::TimedOut))
    }

    /// Once every process has gone: passes on the last output, and reports how the jobs ended.
    fn conclude(mut self, cut_short: Option<Outcome>) -> io::Result<Outcome> {
        (0..self.jobs.len()).try_for_each(|job| self.output.drain(job, 0..usize::MAX, true))?;
        self.report_failure();
        let first = self.late_failure.take();
        match (&cut_short, self.time_limit) {
            (Some(Outcome::TimedOut), Some((_, limit))) => {
                self.output.say(&format!(
                    "the job was killed at its time limit of {limit:?} (--timeout, MPIEXEC_TIMEOUT)"
                ));
            }
            (&Some(Outcome::Interrupted(signal)), _) => {
                let (name, limit) = (signal_name(signal).unwrap_or("a signal"), self.kill_after);
                self.output.say(&format!(
                    "ranks were still running after {name}, and were killed; they have {limit:?} (--kill-after) or until a \
                     second signal"
                ));
            }
            _ => {}
        }
        let is_hurried = self.termination.is_some() || cut_short == Some(Outcome::TimedOut);
        self.output.flush(is_hurried.then_some(LAST_OUTPUT))?;
        let error = self
            .output_error
            .take()
            .or(self.output.queue.error.take())
            .filter(|_| self.termination.is_none());
        match (cut_short, first, error) {
            (_, _, Some(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Outcome::OutputClosed),
            (_, _, Some(error)) => Err(error),
            (Some(outcome), ..) => Ok(outcome),
            (_, Some((status, _)), _) if self.is_by_termination(status) => {
                Ok(Outcome::Interrupted(i32::from(status) - 128))
            }
            (_, Some((status, message)), _) => Ok(Outcome::Failed { status, message }),
            (None, None, None) => Ok(Outcome::Succeeded),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::unsaid;

    #[test]
    fn the_launcher_says_only_what_the_rank_has_not() {
        let after = |printed| unsaid("rank 1 failed: no input", printed);
        assert_eq!(after("step 3\n").as_deref(), Some("rank 1 failed: no input"));
        assert_eq!(after("Error: \"no input\"\n").as_deref(), Some("rank 1 failed; its message is above"));
        assert_eq!(after("Error: rank 1 failed: no input\n"), None);
    }
}
