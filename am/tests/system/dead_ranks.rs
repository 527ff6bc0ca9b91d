//! A rank is killed, under a launcher that neither ends the others nor reaps it.

use crate::suite::itself;
use crate::{CASE, case, seccomp};
use amlink_am::{Job, Rank, Result};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const RANKS: usize = 3;

/// The launcher's end of PMI-1, which ignores an abort.
#[derive(Default)]
struct Server {
    sockets: Vec<UnixStream>,
    store: HashMap<String, String>,
    in_barrier: usize,
}

impl Server {
    fn answer(&mut self, rank: usize, line: &str) {
        let field = |name| line.split(' ').find_map(|field| field.strip_prefix(name)).unwrap().to_string();
        let (to, reply) = match &*field("cmd=") {
            "init" => (rank..rank + 1, "response_to_init".into()),
            "get_my_kvsname" => (rank..rank + 1, "my_kvsname kvsname=test".into()),
            "finalize" => (rank..rank + 1, "finalize_ack".into()),
            "get" => (rank..rank + 1, format!("get_result value={}", self.store[&field("key=")])),
            "put" => {
                self.store.insert(field("key="), field("value="));
                (rank..rank + 1, "put_result".into())
            }
            "barrier_in" => {
                self.in_barrier = (self.in_barrier + 1) % RANKS;
                (0..if self.in_barrier == 0 { RANKS } else { 0 }, "barrier_out".into())
            }
            _ => return,
        };
        // The dead rank cannot be written to.
        self.sockets[to]
            .iter()
            .for_each(|mut socket| _ = socket.write_all(format!("cmd={reply}\n").as_bytes()));
    }
}

struct Launched {
    name: String,
    ranks: Vec<Child>,
    victim: usize,
}

/// Starts a job. If `fatal` is given, the victim is killed at that request, counted from when the others can have its card.
fn launch(case: &str, variables: &[(&str, &str)], victim: usize, fatal: Option<usize>) -> Launched {
    let (server, mut ranks) = (Arc::new(Mutex::new(Server::default())), Vec::new());
    let mut held = server.lock().unwrap();
    for rank in 0..RANKS {
        let ((ours, theirs), mut command): (_, Command) = (UnixStream::pair().unwrap(), itself());
        let fd = theirs.as_raw_fd();
        command.env(CASE, if rank == victim { format!("{case} victim") } else { case.into() });
        command.envs(
            [("PMI_FD", fd as usize), ("PMI_RANK", rank), ("PMI_SIZE", RANKS)]
                .map(|(name, n)| (name, n.to_string())),
        );
        command
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        // SAFETY: it makes one system call, on a descriptor that stays open until the child has started.
        unsafe { command.pre_exec(move || Ok(_ = libc::fcntl(fd, libc::F_SETFD, 0))) };
        ranks.push(command.spawn().unwrap());
        held.sockets.push(ours.try_clone().unwrap());
        let (server, pid) = (server.clone(), Pid::from_child(&ranks[rank]));
        std::thread::spawn(move || {
            let mut counted = 0;
            for line in BufReader::new(ours).lines().map_while(|line| line.ok()) {
                counted +=
                    usize::from(counted > 0 || (line.starts_with("cmd=get ") && line.contains("-all-")));
                if rank == victim && fatal == Some(counted) {
                    return kill_process(pid, Signal::KILL).unwrap();
                }
                server.lock().unwrap().answer(rank, &line);
            }
        });
    }
    Launched { name: format!("{case}, {variables:?}, victim {victim} at {fatal:?}"), ranks, victim }
}

impl Launched {
    /// Every other rank must end with an error, and one must name the victim.
    fn others_fail(mut self) {
        let (mut victim, name) = (self.ranks.remove(self.victim), self.name);
        waitid(WaitId::Pid(Pid::from_child(&victim)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        self.ranks.iter_mut().for_each(|rank| rank.stdin = None);
        let ends: Vec<_> = self.ranks.into_iter().map(|rank| rank.wait_with_output().unwrap()).collect();
        assert_eq!(victim.wait().unwrap().code(), None, "{name}: the victim was not killed");
        let said: String = ends.iter().map(|end| String::from_utf8_lossy(&end.stderr)).collect();
        assert!(ends.iter().all(|end| end.status.code() == Some(1)), "{name}: {ends:?}");
        let is_named = ["ended before", "cannot be reached"]
            .map(|cause| said.contains(&format!("rank {} {cause}", self.victim)));
        assert!(is_named.contains(&true), "{name}: {said}");
    }
}

fn run(body: impl Fn(&Rank) -> Result<()> + Sync) -> ! {
    std::process::exit(Job::new().run(body).is_err().into())
}

const TRANSPORTS: [(&str, &str); 2] = [("AMLINK_TRANSPORT", "shm"), ("AMLINK_TRANSPORT", "tcp")];

#[test]
fn a_rank_that_dies_at_any_request_of_start_up_is_missed() {
    if case().is_some() {
        run(|_| Ok(()));
    }
    for (transport, victim) in TRANSPORTS.into_iter().flat_map(|transport| [(transport, 0), (transport, 2)]) {
        // It gets the cards; and in the last exchange puts, waits twice and gets. Rank 0 also packs all parts together.
        let requests = if victim == 0 { 5 + RANKS + 1 } else { 5 };
        let jobs: Vec<_> =
            (1..=requests).map(|fatal| launch("", &[transport], victim, Some(fatal))).collect();
        jobs.into_iter().for_each(Launched::others_fail);
    }
}

#[test]
fn a_rank_that_dies_while_the_memory_is_handed_over_or_its_threads_start_is_missed() {
    if let Some(case) = case() {
        if let Some(call) = case.strip_suffix(" victim") {
            rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })
                .unwrap();
            seccomp::die_at(call.parse().unwrap());
        }
        run(|_| Ok(()));
    }
    let steps = [
        (0, libc::SYS_memfd_create),
        (0, libc::SYS_accept4),
        (0, libc::SYS_sendmsg),
        (1, libc::SYS_connect),
        (1, libc::SYS_recvmsg),
        (2, libc::SYS_sched_setaffinity),
    ];
    let jobs = steps.map(|(victim, call)| launch(&call.to_string(), &TRANSPORTS[..1], victim, None));
    jobs.into_iter().for_each(Launched::others_fail);
    launch(&libc::SYS_connect.to_string(), &TRANSPORTS[1..], 2, None).others_fail();
}

/// Waits until a thread has gone to sleep several times, which in a rank means that it has long been in one wait.
fn await_sleeps(status: &str) {
    let sleeps = || {
        let status = std::fs::read_to_string(status).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))
            .unwrap()
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    let before = sleeps();
    while sleeps() < before + 3 {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The victim goes into the call first, and is killed there. Only then do the others make theirs.
fn in_a_call(rank: &Rank, case: &str) -> Result<()> {
    let (call, sink) = (case.trim_end_matches(" victim"), rank.handler((), |(), _: u64, _| ())?);
    let (flag, never) = (
        rank.segment::<u64>(1)?,
        rank.handler((), |(), (), cx| cx.defer::<()>(|reply, _| std::mem::forget(reply)))?,
    );
    rank.barrier()?;
    if call == case {
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    } else {
        println!("\n/proc/{}/status", std::fs::read_link("/proc/thread-self").unwrap().display());
        if !["quiesce", "finish"].contains(&call) {
            return rank.barrier();
        }
    }
    match call {
        "quiesce" => rank.quiesce().and(rank.barrier()),
        "finish" => Ok(()),
        "poll" => (0u64..).try_for_each(|_| rank.poll().map(drop)),
        "read" => (0u64..).try_for_each(|_| rank.read(flag.at(rank.id(), 0)).map(drop)),
        "timed" => {
            let pending = rank.call(never, rank.id(), ())?;
            (0u64..).try_for_each(|_| pending.wait_timeout(Duration::from_millis(1)).map(drop))
        }
        "busy" => rank.wait_until((), |()| rank.send(sink, rank.id(), 0).is_err()).and(rank.poll().map(drop)),
        _ => {
            let handle = rank.thread_handle();
            std::thread::spawn(move || (0..).try_for_each(|x| handle.send(sink, 1, x))).join().unwrap()
        }
    }
}

#[test]
fn a_dead_rank_ends_every_kind_of_wait_and_every_loop_of_polls() {
    if let Some(case) = case() {
        run(|rank| in_a_call(rank, &case));
    }
    for (transport, offload) in
        TRANSPORTS.into_iter().flat_map(|one| ["off", "auto", "on"].map(|offload| (one, offload)))
    {
        let calls = ["quiesce", "finish", "poll", "read", "timed", "busy", "thread"];
        let mut jobs = calls.map(|call| launch(call, &[transport, ("AMLINK_OFFLOAD", offload)], 1, None));
        for job in &mut jobs {
            let mut lines = BufReader::new(job.ranks[1].stdout.as_mut().unwrap()).lines().map(Result::unwrap);
            await_sleeps(&lines.find(|line| line.starts_with("/proc/")).unwrap());
            job.ranks[1].kill().unwrap();
        }
        jobs.into_iter().for_each(Launched::others_fail);
    }
}
