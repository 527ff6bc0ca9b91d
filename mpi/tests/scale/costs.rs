//! What a rank holds and sends, as the job grows.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::PoisonError;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use amlink_am::internal::worker;
use amlink_am::{Job, Max, Offload, Rank, Result, Sum};
use amlink_launch::{Launcher, Outcome};
use amlink_mpi::Communicator;
use splitc_rt::SplitC;

use crate::suite::{itself, memory};
use crate::{MEMORY, RANKS_PER_HOST, on_hosts, random_ranks, size};

/// The process's allocator, with a count of the bytes in use.
struct Counting(AtomicUsize);

#[global_allocator]
static HEAP: Counting = Counting(AtomicUsize::new(0));

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

fn held() -> usize {
    HEAP.0.load(Relaxed) + memory("RssShmem")
}

/// The average rank's bytes of heap and shared memory, before and after it has sent to its `peers`; and the most control messages
/// that any rank sends for a registration and a barrier.
fn costs<I: Iterator<Item = usize>>(ranks: usize, peers: impl Fn(usize) -> I + Sync) -> [usize; 3] {
    let empty = held();
    let body = |rank: &Rank| {
        let (world, _sc) = (Communicator::attach(rank)?, SplitC::attach(rank)?);
        let (_duplicate, _window) = (world.duplicate()?, world.allocate_window::<u64>(1)?);
        let (total, network) = (rank.state(0u64)?, worker(rank).shared.job.node_network().unwrap());
        let posted = network.counters().control_messages;
        let add = rank.handler(total, |total, (): (), _| *total += 1)?;
        rank.barrier()?;
        let posted = (network.counters().control_messages - posted) as usize;
        let measure = || {
            rank.quiesce()?;
            let bytes = if rank.id() == 0 { (held() - empty) / ranks } else { 0 };
            rank.barrier().map(|()| bytes)
        };
        let before = measure()?;
        let sent = peers(rank.id()).map(|to| rank.send(add, to, ())).collect::<Result<Vec<()>>>()?.len();
        let after = measure()?;
        let balance = sent as i64 - rank.with(total, |total| *total)? as i64;
        assert_eq!(world.all_reduce(balance, Sum)?, 0);
        Ok::<_, amlink_am::Error>([before, after, world.all_reduce(posted, Max)?])
    };
    on_hosts(ranks, ranks / RANKS_PER_HOST, 1)
        .offload(Offload::Off)
        .connections(size(16, 64))
        .run(body)
        .unwrap()[0]
}

#[test]
fn with_64_peers_a_ranks_bytes_and_control_messages_grow_no_faster_than_the_logarithm() {
    let _alone = MEMORY.write().unwrap_or_else(PoisonError::into_inner);
    let measure = |&ranks: &usize| {
        let [before, after, posted] = costs(ranks, |rank| random_ranks(rank, ranks, 64));
        println!(
            "{ranks} ranks: {} KiB each at first, {} KiB with 64 peers, {posted} control messages",
            before >> 10,
            after >> 10
        );
        // Control messages go between hosts.
        [after as f64 / f64::from(ranks.ilog2()), posted as f64 / f64::from((ranks / RANKS_PER_HOST).ilog2())]
    };
    let each = Vec::from_iter(size(&[128, 512][..], &[256, 1024, 4096]).iter().map(measure));
    assert!(each.iter().all(|one| one[0] <= each[0][0] && one[1] <= each[0][1]), "{each:?}");
}

#[test]
fn with_all_peers_a_rank_holds_at_most_a_kibibyte_for_each() {
    let (_alone, ranks) = (MEMORY.write().unwrap_or_else(PoisonError::into_inner), size(256, 1024));
    let [before, after, _] = costs(ranks, |rank| (rank..ranks).chain(0..rank));
    let each = after.saturating_sub(before) / ranks;
    println!(
        "{ranks} ranks: {} KiB each at first, and {each} bytes more for each peer; {} MiB at most",
        before >> 10,
        memory("VmHWM") >> 20
    );
    assert!(each <= 1024);
}

/// Runs `body` in each of some processes, and returns the lines of rank 0 that start with `measured: `.
fn as_processes(job: usize, ranks: usize, body: impl Fn(&Rank) -> Result<()> + Sync) -> String {
    const JOB: &str = "AMLINK_TEST_JOB";
    match std::env::var(JOB) {
        Ok(wanted) if wanted == job.to_string() => std::process::exit(Job::new().run(body).is_err().into()),
        Ok(_) => return String::new(),
        Err(_) => {}
    }
    let command = || {
        let mut command = itself();
        command.env(JOB, job.to_string());
        command
    };
    let (outcome, [output, errors]) =
        Launcher::new(ranks, command).within(Duration::from_secs(240)).capture().unwrap();
    assert!(matches!(outcome, Outcome::Succeeded), "{outcome:?}: {errors}");
    output.lines().filter_map(|line| Some(line.split_once("measured: ")?.1)).collect()
}

#[test]
fn processes_that_have_all_talked_take_under_two_mebibytes_each_with_their_page_tables() {
    let (_guard, ranks) = (crate::beside_others(), size(96, 512));
    let measured = as_processes(0, ranks, |rank| {
        let (world, me) = (Communicator::attach(rank)?, rank.id());
        let (total, mut heard) = (rank.state(0)?, vec![0; ranks]);
        let add = rank.handler(total, |total, from: usize, _| *total += from)?;
        (0..ranks).try_for_each(|to| rank.send(add, to, me))?;
        assert_eq!(rank.quiesce_with(total, |total| *total)?, ranks * (ranks - 1) / 2);
        (0..ranks).try_for_each(|to| world.process_at_rank(to).send(&me))?;
        for (from, heard) in heard.iter_mut().enumerate() {
            world.process_at_rank(from).receive_into(heard)?;
        }
        assert!(heard.into_iter().eq(0..ranks));
        rank.barrier()?;
        let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
        let share = rollup
            .lines()
            .find_map(|line| line.strip_prefix("Pss:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok());
        let bytes = world.all_reduce((share.unwrap() << 10) + memory("VmPTE"), Sum)?;
        (me == 0).then(|| println!("measured: {}", bytes >> 20));
        Ok(())
    });
    println!("{ranks} processes after all pairs have talked: {measured} MiB");
    assert!(measured.parse::<usize>().unwrap() < 2 * ranks);
}

/// It checks the answers, and prints the times.
#[test]
fn many_processes_start_and_send_to_random_ranks() {
    let (_guard, ranks, start) = (crate::beside_others(), size(70, 1024), Instant::now());
    as_processes(0, ranks, |rank| rank.barrier());
    println!("{ranks} processes start and end in {:.1?}", start.elapsed());
    for (job, ranks) in (1..).zip(size(&[8, 40][..], &[8, 256, 8, 256, 8, 256])) {
        let rates = as_processes(job, *ranks, |rank| {
            let (total, count) = (rank.state(0)?, size(1 << 18, 1 << 28) / ranks);
            let add = rank.handler(total, |total, one: usize, _| *total += one)?;
            let mut rates = Vec::new();
            for _ in 0..2 {
                let start = Instant::now();
                random_ranks(rank.id(), *ranks, count).try_for_each(|to| rank.send(add, to, 1))?;
                let received = rank.quiesce_with(total, std::mem::take)?;
                rates.push((count * ranks) as f64 / start.elapsed().as_secs_f64() / 1e6);
                assert_eq!(rank.world().allreduce_one(received, Sum)?, count * ranks);
            }
            (rank.id() == 0).then(|| println!("measured: {rates:.0?}"));
            Ok(())
        });
        println!(
            "{ranks} processes, millions of sends to random ranks a second, in a first and a second run: {rates}"
        );
    }
}
