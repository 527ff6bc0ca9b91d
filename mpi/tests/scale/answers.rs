//! Programs of each kind on many hosts.

use amlink_am::{AtomicOp, Offload, Rank, Result, Sum};
use amlink_mpi::{Communicator, Op};
use splitc_rt::{Layout, SplitC};

use crate::suite::memory;
use crate::{RANKS_PER_HOST, beside_others, on_hosts, random_ranks, size};

const DRAWS: usize = 32;

/// How often each rank is drawn by all together.
fn draws(ranks: usize) -> Vec<u64> {
    let mut counts = vec![0; ranks];
    (0..ranks).flat_map(|rank| random_ranks(rank, ranks, DRAWS)).for_each(|to| counts[to] += 1);
    counts
}

fn messages(rank: &Rank, drawn: u64) -> Result<()> {
    let (me, ranks, total) = (rank.id(), rank.ranks(), rank.state(0u64)?);
    let add = rank.handler(total, |total, x: u64, _| *total += x)?;
    (0..100).try_for_each(|_| rank.send(add, 0, me as u64))?;
    let expected = if me == 0 { 100 * ranks * (ranks - 1) / 2 } else { 0 };
    assert_eq!(rank.quiesce_with(total, std::mem::take)?, expected as u64, "many to one");

    random_ranks(me, ranks, DRAWS).try_for_each(|to| rank.send(add, to, 1))?;
    assert_eq!(rank.quiesce_with(total, std::mem::take)?, drawn, "random ranks");

    let hop = rank.declare()?;
    rank.define(hop, total, move |total, left: u64, cx| match left {
        0 => *total += 1,
        _ => cx.send(hop, (cx.id() + 17) % cx.ranks(), left - 1),
    })?;
    rank.send(hop, me, 5)?;
    assert_eq!(rank.quiesce_with(total, std::mem::take)?, 1, "quiescence after forwarding");
    Ok(())
}

fn histogram(rank: &Rank, drawn: u64) -> Result<()> {
    let (sc, me, ranks) = (SplitC::attach(rank)?, rank.id(), rank.ranks());
    let (bins, stored) = (sc.spread::<u64>(ranks, Layout::Cyclic)?, sc.spread::<u64>(ranks, Layout::Cyclic)?);
    random_ranks(me, ranks, DRAWS).try_for_each(|bin| sc.update(bins.at(bin), AtomicOp::Add, 1))?;
    sc.sync()?;
    sc.barrier()?;
    assert_eq!(sc.read(bins.at(me))?, drawn);

    random_ranks(me, ranks, DRAWS).try_for_each(|to| sc.store(stored.at(to), 7))?;
    sc.store_sync(8 * drawn as usize)?;
    sc.barrier()?;
    assert_eq!(sc.stored_bytes(None)?, 0);

    let block = sc.alloc::<u64>(1)?;
    sc.write(block, me as u64)?;
    let mut last = [block];
    rank.world().broadcast(ranks - 1, &mut last)?;
    assert_eq!(sc.read(last[0])?, ranks as u64 - 1, "a block of the last rank's heap");
    Ok(())
}

fn mpi(rank: &Rank) -> amlink_mpi::Result<()> {
    let (world, me, ranks) = (Communicator::attach(rank)?, rank.id(), rank.ranks());
    assert_eq!(world.all_reduce(me, Sum)?, ranks * (ranks - 1) / 2);
    for colour_of in [|rank| rank % 4, |rank: usize| rank.count_ones() as usize % 3] {
        let part = world.split_by_color(colour_of(me))?.unwrap();
        let members = || (0..ranks).filter(|&other| colour_of(other) == colour_of(me));
        assert_eq!((part.size(), part.all_reduce(me, Sum)?), (members().count(), members().sum()));
    }
    let (mut heard, before) = (0, (me + ranks - 1) % ranks);
    let status =
        world.process_at_rank((me + 1) % ranks).send_receive_into(&me, world.any_process(), &mut heard)?;
    assert_eq!((heard, status.source_rank()), (before, before));

    let window = world.allocate_window::<u64>(1)?;
    window.lock_all()?;
    window.at((me + ranks / 2) % ranks, 0).accumulate(&(me as u64), Op::Sum)?;
    window.unlock_all()?;
    assert_eq!(window.free()?, [((me + ranks - ranks / 2) % ranks) as u64]);
    Ok(())
}

fn all_programs(ranks: usize, hosts: usize, seed: u64, offload: Offload) {
    let (_guard, drawn) = (beside_others(), draws(ranks));
    let programs = |rank: &Rank| {
        messages(rank, drawn[rank.id()])?;
        histogram(rank, drawn[rank.id()])?;
        Ok::<_, amlink_am::Error>(mpi(rank)?)
    };
    on_hosts(ranks, hosts, seed).offload(offload).connections(size(4, 64)).run(programs).unwrap();
}

#[test]
fn many_hosts_give_right_answers() {
    let ranks = size(10 * RANKS_PER_HOST, 4096);
    for (seed, offload) in size(&[(1, Offload::Off), (2, Offload::Auto)][..], &[(1, Offload::Auto)]) {
        all_programs(ranks, ranks / RANKS_PER_HOST, *seed, *offload);
    }
    let peak = memory("VmHWM") + memory("VmPTE");
    println!("{ranks} ranks on {} simulated hosts: {} MiB at most", ranks / RANKS_PER_HOST, peak >> 20);
    assert!(peak < 12 << 30);
}

#[test]
fn hosts_whose_barriers_are_trees_give_right_answers() {
    all_programs(70, 1, 0, Offload::On);
    all_programs(140, 2, 3, Offload::Off);
}
