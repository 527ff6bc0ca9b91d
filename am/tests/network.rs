//! What is particular to TCP, and to jobs that the program starts itself. All of it stays on loopback.

#[path = "suite/seccomp.rs"]
mod seccomp;
mod suite;

use amlink_am::{Error, ErrorKind, Job, Offload, Rank, Result, TcpBackend, Transport};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::time::Instant;
use suite::{WATCHDOG, next, suite};

fn tcp(job: Job) -> Job {
    job.transport(Transport::Tcp).timeout(WATCHDOG)
}

/// The local addresses of this process's TCP sockets that are in `state`, from proc_net_tcp(5).
fn sockets(state: &str) -> Vec<SocketAddr> {
    let links = std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fd.ok()?.path().read_link().ok());
    let ours: Vec<String> = links.map(|link| link.display().to_string()).collect();
    let table = std::fs::read_to_string("/proc/self/net/tcp").unwrap();
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows = rows.filter(|row| row[3] == state && ours.contains(&format!("socket:[{}]", row[9])));
    let address = |row: Vec<&str>| {
        let (ip, port) = row[1].split_once(':').unwrap();
        let ip = Ipv4Addr::from(u32::from_str_radix(ip, 16).unwrap().to_ne_bytes());
        SocketAddr::from((ip, u16::from_str_radix(port, 16).unwrap()))
    };
    rows.map(address).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

const LISTENING: &str = "0A";

#[test]
fn a_job_on_one_host_listens_on_loopback_at_most() {
    for (transport, expected) in [(Transport::Auto, vec![]), (Transport::Tcp, vec![true])] {
        suite(2).processes().modes(&[Offload::Auto]).with(move |job| job.transport(transport)).passes(|_| {
            assert_eq!(
                sockets(LISTENING).iter().map(|at| at.ip().is_loopback()).collect::<Vec<_>>(),
                expected
            );
            Ok(())
        });
    }
}

#[test]
fn strangers_are_dropped_and_neither_stall_the_job_nor_run_anything() {
    suite(4).processes().with(tcp).passes(|rank| {
        let count = rank.state(0)?;
        let add = rank.handler(count, |count, (), _| *count += 1)?;
        let call = |port| TcpStream::connect(port).unwrap();
        let port = sockets(LISTENING)[0];
        let _silent: Vec<_> = (0..100).map(|_| call(port)).collect();
        let garblers = [&[0xa5; 72][..], &[0; 4096], b"GET / HTTP/1.1\r\n\r\n"].map(|garbage| {
            let mut garbler = call(port);
            garbler.write_all(garbage).unwrap();
            // This fails if it has been dropped already.
            let _ = garbler.shutdown(std::net::Shutdown::Write);
            garbler.set_nonblocking(true).unwrap();
            garbler
        });
        // Ranks 0 and 3 have had no reason to connect until now.
        (0..4).try_for_each(|to| rank.send(add, to, ()))?;
        for mut garbler in garblers {
            let mut heard = Vec::new();
            while garbler
                .read_to_end(&mut heard)
                .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
            {
                rank.poll()?;
            }
            assert!(heard.len() <= 32, "it got more than the challenge");
        }
        rank.quiesce_with(count, |count| assert_eq!(*count, 4))
    });
}

fn spin_until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < WATCHDOG);
        std::thread::yield_now();
    }
}

/// This thread's calls of `write`, which is how a co-processor is woken.
fn writes() -> u64 {
    let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("syscw: ")).unwrap().parse().unwrap()
}

#[test]
fn with_offload_a_burst_leaves_while_its_sender_computes_and_costs_it_no_call_for_each_message() {
    static ARRIVED: AtomicU64 = AtomicU64::new(0);
    const BURST: u64 = 100_000;
    for (mode, backend) in [Offload::Auto, Offload::On]
        .into_iter()
        .flat_map(|mode| [TcpBackend::Auto, TcpBackend::Sockets].map(|backend| (mode, backend)))
    {
        let job = tcp(Job::threads(2)).offload(mode).tcp_backend(backend);
        let ran = job.run(|rank| {
            let note = rank.handler((), |(), _: u64, _| _ = ARRIVED.fetch_add(1, SeqCst))?;
            if rank.id() == 0 {
                let handle = rank.thread_handle();
                let send = || {
                    if mode == Offload::On {
                        seccomp::deny(&[libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_io_uring_enter]);
                    }
                    let before = writes();
                    (0..BURST).try_for_each(|i| handle.send(note, 1, i))?;
                    assert!(writes() - before < BURST / 10);
                    Ok::<_, Error>(())
                };
                std::thread::scope(|scope| scope.spawn(send).join().unwrap())?;
                (0..100).try_for_each(|i| rank.send(note, 1, i))?;
                spin_until(|| ARRIVED.load(SeqCst) == BURST + 100);
                ARRIVED.store(0, SeqCst);
            }
            Ok::<_, Error>(())
        });
        ran.unwrap();
    }
}

#[test]
fn where_io_uring_is_denied_a_job_uses_sockets_unless_it_insists() {
    seccomp::deny(&[libc::SYS_io_uring_setup]);
    let run = |backend| {
        tcp(Job::threads(2)).tcp_backend(backend).run(|rank| {
            let echo = rank.handler((), |(), x: u64, _| x)?;
            Result::<_>::Ok((rank.call(echo, next(rank), 7)?.wait()?, rank.tcp_backend()))
        })
    };
    assert_eq!(run(TcpBackend::Auto).unwrap(), [(7, Some(TcpBackend::Sockets)); 2]);
    suite::refused(run(TcpBackend::IoUring), ErrorKind::System, "io_uring, which AMLINK_TCP_BACKEND");
}

/// Joins a thread for each job through an all-gather, and gives what each came to.
fn joined<T: Send>(jobs: &[Job], body: impl Fn(Rank) -> Result<T> + Sync) -> Vec<Result<T>> {
    let (parts, barrier) = (Mutex::new(vec![Vec::new(); jobs.len()]), Barrier::new(jobs.len()));
    let (done, watchdog) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        (watchdog.recv_timeout(WATCHDOG) == Err(std::sync::mpsc::RecvTimeoutError::Timeout))
            .then(|| std::process::abort())
    });
    let live = |id: usize| {
        let all_gather = |mine: &[u8], all: &mut [u8]| {
            parts.lock().unwrap()[id] = mine.to_vec();
            barrier.wait();
            all.copy_from_slice(&parts.lock().unwrap().concat());
            barrier.wait();
            Ok::<_, String>(())
        };
        jobs[id].clone().pin(false).join_with(id, jobs.len(), all_gather).and_then(&body)
    };
    let ends = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs.len()).map(|id| scope.spawn(move || live(id))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    drop(done);
    ends
}

#[test]
fn a_job_from_an_all_gather_shares_memory_where_it_may_and_uses_tcp_elsewhere() {
    let near = Job::new().transport(Transport::Auto);
    let ends = joined(&[near.clone(), tcp(Job::new()), near.clone(), near], |rank| {
        let mut sum = [rank.id()];
        rank.world().allreduce(&mut sum, amlink_am::Sum)?;
        let near: Vec<_> = (0..4).filter(|&other| rank.shares_memory_with(other)).collect();
        rank.finish().map(|()| (sum[0], near))
    });
    let (together, apart) = ((6, vec![0, 2, 3]), (6, vec![1]));
    assert_eq!(
        ends.into_iter().collect::<Result<Vec<_>>>().unwrap(),
        [together.clone(), apart, together.clone(), together]
    );
}

#[test]
fn a_rank_that_cannot_join_or_that_leaves_is_named_to_all_with_no_launcher() {
    let job = tcp(Job::new());
    for bad in [job.clone().ring_bytes(1000), job.clone().interface("no-such-net0")] {
        let ends = joined(&[job.clone(), bad, job.clone()], Rank::finish);
        let errors: Vec<_> = ends.into_iter().map(|end| end.unwrap_err()).collect();
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::Setting), "{errors:?}");
        assert_eq!(errors.iter().map(Error::failed_rank).collect::<Vec<_>>(), [Some(1), None, Some(1)]);
    }
    let ends = joined(&vec![job; 5], |rank| if rank.id() == 3 { Ok(()) } else { rank.barrier() });
    let told = ends.into_iter().filter_map(|end| Some(end.err()?.to_string()));
    assert_eq!(told.collect::<Vec<_>>(), ["rank 3 left the job without finishing it"; 4]);
}

#[test]
fn a_refused_connection_gives_way_to_the_news_of_why_its_rank_left() {
    let steps = Barrier::new(8);
    let ends = joined(&vec![tcp(Job::new()).offload(Offload::Off); 8], |rank| {
        let ignore = rank.handler((), |(), (), _| ())?;
        rank.barrier()?;
        steps.wait();
        let rank = Some(rank).filter(|rank| rank.id() != 7);
        steps.wait();
        // Rank 0 has no connection to rank 7, and nobody passes the news on until it has been refused one.
        let sent = rank.iter().filter(|rank| rank.id() == 0).try_for_each(|rank| {
            rank.send(ignore, 7, ())?;
            (0..1000).try_for_each(|_| rank.poll().map(drop))
        });
        steps.wait();
        sent.and_then(|()| rank.map_or(Ok(()), |rank| rank.barrier()))
    });
    let told = ends.into_iter().filter_map(|end| Some(end.err()?.to_string()));
    assert_eq!(told.collect::<Vec<_>>(), ["rank 7 left the job without finishing it"; 7]);
}

#[test]
fn an_all_gather_that_fails_or_garbles_is_an_error() {
    let failed = Job::new().join_with(0, 2, |_, _| Err("no network"));
    suite::refused(failed, ErrorKind::System, "all-gather failed: no network");
    suite::refused(
        Job::new().join_with(0, 2, |_, _| Ok::<_, String>(())),
        ErrorKind::System,
        "in rank order",
    );
    suite::refused(
        Job::new().join_with(2, 2, |_, _| Ok::<_, String>(())),
        ErrorKind::OutOfRange,
        "no rank 2",
    );
}
