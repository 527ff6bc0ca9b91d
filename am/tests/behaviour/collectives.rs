use crate::suite::{memory, next, refused, suite};
use amlink_am::{Commutative, ErrorKind, Max, Offload, Result, Rules, Sum, Team};
use amlink_collective::Collective;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Three bytes, so that pieces end within elements. The first two are the map x → ax + b, which does not commute.
type Item = [u8; 3];

fn compose([a, b, n]: Item, [c, d, m]: Item) -> Item {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d), n.wrapping_add(m)]
}

fn add(a: Item, b: Item) -> Item {
    [0, 1, 2].map(|i| a[i].wrapping_add(b[i]))
}

fn items(owner: usize, len: usize) -> Vec<Item> {
    (0..len).map(|i| [(2 * (i + owner) + 1) as u8, (i / 7 + 31 * owner) as u8, (i >> 8) as u8]).collect()
}

fn folded(ranks: usize, len: usize, operation: fn(Item, Item) -> Item) -> Vec<Item> {
    let pairwise = |a: Vec<Item>, b: Vec<Item>| a.into_iter().zip(b).map(|(a, b)| operation(a, b)).collect();
    (0..ranks).map(|owner| items(owner, len)).reduce(pairwise).unwrap_or(vec![[0; 3]; len])
}

/// Runs a collective in its blocking and its non-blocking form, and checks both.
fn check(team: &Team, collective: Collective, len: usize) -> Result<()> {
    use Collective::*;
    let (me, p, root) = (team.id(), team.ranks(), len % team.ranks());
    let uneven = matches!(collective, Scatterv | Gatherv | Allgatherv | Alltoallv | ReduceScatter);
    let table = |from: usize| {
        (0..p).map(|to| if uneven { len * ((from + to) % 3) / 2 } else { len }).collect::<Vec<_>>()
    };
    let block = |all: &[Item], counts: &[usize]| all[counts[..me].iter().sum()..][..counts[me]].to_vec();
    let (counts, mine) = (table(0), table(me));
    let (total, gathered) =
        (counts.iter().sum(), (0..p).flat_map(|owner| items(owner, counts[owner])).collect::<Vec<_>>());
    let (input, expected) = match collective {
        Barrier => return team.start_barrier()?.wait().and(team.barrier()),
        Bcast => (items(me, len), items(root, len)),
        Scatter | Scatterv => {
            (items(me, if me == root { total } else { 0 }), block(&items(root, total), &counts))
        }
        Gather | Gatherv if me != root => (items(me, counts[me]), vec![]),
        Gather | Gatherv | Allgather | Allgatherv => (items(me, counts[me]), gathered),
        Alltoall | Alltoallv => {
            let from = |from: usize| block(&items(from, table(from).iter().sum()), &table(from));
            (items(me, mine.iter().sum()), (0..p).flat_map(from).collect())
        }
        Reduce if me != root => (items(me, len), items(me, len)),
        Reduce | Allreduce => (items(me, len), folded(p, len, compose)),
        ReduceScatter => (items(me, total), block(&folded(p, total, add), &counts)),
        Scan | Exscan => (items(me, len), folded(me + usize::from(collective == Scan), len, compose)),
    };
    let in_place = matches!(collective, Bcast | Reduce | Scan);
    let (mut output, data) =
        (if in_place { input.clone() } else { vec![[0; 3]; expected.len()] }, input.clone());
    let (out, own) = (&mut output[..], expected.len());
    let (started, blocked) = match collective {
        Barrier | Bcast => (team.start_broadcast(root, data), team.broadcast(root, out)),
        Scatter => (team.start_scatter(root, data, own), team.scatter(root, &input, out)),
        Scatterv => {
            (team.start_scatterv(root, data, &counts, own), team.scatterv(root, &input, &counts, out))
        }
        Gather => (team.start_gather(root, data), team.gather(root, &input, out)),
        Gatherv => (team.start_gatherv(root, data, &counts), team.gatherv(root, &input, out, &counts)),
        Allgather => (team.start_allgather(data), team.allgather(&input, out)),
        Allgatherv => (team.start_allgatherv(data, &counts), team.allgatherv(&input, out, &counts)),
        Alltoall => (team.start_alltoall(data), team.alltoall(&input, out)),
        Alltoallv => (team.start_alltoallv(data, &mine, &mine), team.alltoallv(&input, &mine, out, &mine)),
        Reduce => (team.start_reduce(root, data, compose), team.reduce(root, out, compose)),
        Allreduce => (team.start_allreduce(data, compose), team.allreduce_into(&input, out, compose)),
        ReduceScatter => (
            team.start_reduce_scatter(data, &counts, Commutative(add)),
            team.reduce_scatter(&input, &counts, out, Commutative(add)),
        ),
        Scan => (team.start_scan(data, compose), team.scan(out, compose)),
        Exscan => (team.start_exscan(data, compose), team.exscan(&input, out, compose)),
    };
    blocked?;
    assert!(output == expected && started?.wait()? == expected, "{collective:?} of {len} at {me} of {p}");
    Ok(())
}

#[test]
fn every_algorithm_gives_the_right_answer_on_real_jobs() {
    for turn in 0..4 {
        let force = |one: &Collective| {
            format!("{}={}", one.name(), one.algorithms()[turn % one.algorithms().len()].name())
        };
        let forced = Collective::ALL.iter().map(force).collect::<Vec<_>>().join(",");
        suite(5).with(move |job| job.algorithms(&forced).ring_bytes(256 << (2 * turn))).passes(|rank| {
            let cases = Collective::ALL
                .iter()
                .flat_map(|&collective| [0, 1, 13, 50_002].map(|len| (collective, len)));
            cases.into_iter().try_for_each(|(collective, len)| check(&rank.world(), collective, len))
        });
    }
}

#[test]
fn the_default_rules_give_the_right_answer_on_the_world_and_on_splits() {
    suite(5).passes(|rank| {
        let half = rank.world().split(rank.id() % 2, 9 - rank.id())?;
        assert_eq!(half.members(), [&[4, 2, 0][..], &[3, 1]][rank.id() % 2]);
        for team in [rank.world(), half.duplicate()?, half.split(rank.id(), 0)?] {
            Collective::ALL.iter().try_for_each(|&collective| {
                [0, 3, 700, 11_001].iter().try_for_each(|&len| check(&team, collective, len))
            })?;
        }
        [Collective::Bcast, Collective::Allreduce]
            .iter()
            .try_for_each(|&collective| check(&rank.world(), collective, 800_001))
    });
}

#[test]
fn a_floating_point_sum_has_the_same_bits_on_every_rank() {
    for rules in [Rules::Default, Rules::Mpich] {
        suite(6).with(move |job| job.rules(rules)).passes(|rank| {
            for len in [1, 100, 100_000] {
                let mut sums: Vec<f64> =
                    (0..len).map(|i| (f64::from(i) + 0.1).powi(rank.id() as i32 - 3).sin()).collect();
                rank.world().allreduce(&mut sums, Sum)?;
                let mut first = sums.clone();
                rank.world().broadcast(0, &mut first)?;
                assert!(sums.iter().zip(first).all(|(ours, first)| ours.to_bits() == first.to_bits()));
            }
            Ok(())
        });
    }
}

#[test]
fn collectives_in_flight_on_two_teams_need_no_order_and_may_be_dropped() {
    suite(3).passes(|rank| {
        let mut teams = [rank.world(), rank.world().duplicate()?];
        teams.rotate_left(rank.id() % 2);
        let mut started = Vec::new();
        for (team, i) in teams.iter().flat_map(|team| (0..1000u32).map(move |i| (team, i))) {
            drop(team.start_barrier()?);
            started.push((i, team.start_allreduce(vec![i + rank.id() as u32; 300], Max)?));
        }
        started
            .into_iter()
            .rev()
            .try_for_each(|(i, one)| one.wait().map(|most| assert_eq!(most, [i + 2; 300])))
    });
}

#[test]
fn a_started_collective_finishes_while_every_rank_computes() {
    const LEN: usize = 200_000;
    // The rules would choose another algorithm for some placements on hosts, in which not every rank combines.
    suite(4).with(|job| job.algorithms("allreduce=recursive-doubling")).offloaded().passes(|rank| {
        // The last of its two combinations at each rank follows every message that the rank needs.
        let combined = Arc::new(AtomicUsize::new(0));
        let counter = combined.clone();
        let started = rank.world().start_allreduce(vec![1u64; LEN], move |a: u64, b: u64| {
            counter.store(counter.load(Relaxed) + 1, Relaxed);
            a + b
        })?;
        while combined.load(Relaxed) < 2 * LEN {}
        assert!(started.test()?);
        assert_eq!(started.wait()?, vec![4; LEN]);
        Ok(())
    });
}

#[test]
fn a_root_that_runs_ahead_does_not_swell_the_others() {
    suite(2).processes().passes(|rank| {
        let (before, team) = (memory("VmHWM"), rank.world());
        let (sent, data) = (rank.state(false)?, [7u8; 8 << 10]);
        let all_sent = rank.handler(sent, |sent, (), _| *sent = true)?;
        if rank.id() == 0 {
            let started =
                (0..8000).map(|_| team.start_broadcast(0, data.to_vec())).collect::<Result<Vec<_>>>()?;
            rank.with((), |()| rank.send(all_sent, 1, ()))??;
            return started.into_iter().try_for_each(|one| one.wait().map(drop));
        }
        rank.wait_until(sent, |sent| *sent)?;
        (0..8000).try_for_each(|_| team.start_broadcast(0, data.to_vec())?.wait().map(drop))?;
        assert!(memory("VmHWM") < before + (16 << 20));
        Ok(())
    });
}

#[test]
fn serde_values_are_broadcast_gathered_and_reduced() {
    suite(3).passes(|rank| {
        let (world, mut text) = (rank.world(), "é".repeat(rank.id()));
        let lists = world.gather_values(1, &vec![text.clone()])?;
        let joined = world.reduce_values(2, &rank.id().to_string(), |a, b| a + &b)?;
        world.broadcast_value(2, &mut text)?;
        assert_eq!(lists.concat(), [&[][..], &["", "é", "éé"], &[]][rank.id()]);
        assert_eq!((joined.as_deref(), &*text), ((rank.id() == 2).then_some("012"), "éé"));
        Ok(())
    });
}

#[test]
fn bad_arguments_are_refused_before_anything_starts() {
    suite(2).threads().passes(|rank| {
        let world = rank.world();
        refused(world.broadcast(2, &mut [0u8]), ErrorKind::OutOfRange, "no root 2");
        refused(
            world.allgather(&[0u8], &mut [0; 3]),
            ErrorKind::OutOfRange,
            "output of 2 elements here, not 3",
        );
        refused(world.alltoall(&[0u8; 3], &mut [0; 3]), ErrorKind::OutOfRange, "input of 2");
        refused(world.allgatherv(&[0u8], &mut [0], &[1]), ErrorKind::OutOfRange, "2 counts");
        refused(
            world.allgatherv(&[0u8], &mut [0], &[usize::MAX, 2]),
            ErrorKind::OutOfRange,
            "no memory could hold",
        );
        let to_itself = "sends 2 elements from this rank to itself, and receives 1";
        refused(world.alltoallv(&[1u64; 4], &[2, 2], &mut [0; 2], &[1, 1]), ErrorKind::OutOfRange, to_itself);
        refused(world.start_alltoallv(vec![1u64; 4], &[2, 2], &[1, 1]), ErrorKind::OutOfRange, to_itself);
        assert_eq!(world.allreduce_one(next(rank), Sum)?, 1);
        Ok(())
    });
}

#[test]
fn ranks_that_call_different_collectives_are_told_how() {
    for rules in [Rules::Default, Rules::Mpich] {
        let two = suite(2).modes(&[Offload::Auto]).with(move |job| job.rules(rules));
        two.fails(&["allreduce of 8 bytes", "allreduce of 16 bytes"], |rank| {
            rank.world().allreduce(&mut [0u64; 2][rank.id()..], Sum)
        });
        two.fails(&["by Sum", "by Max"], |rank| match rank.id() {
            0 => rank.world().allreduce(&mut [0], Sum),
            _ => rank.world().allreduce(&mut [0], Max),
        });
        two.fails(&["disagree", "bcast of 4 bytes with root"], |rank| {
            rank.world().broadcast(rank.id(), &mut [0u32])
        });
        two.fails(&["with root 0", "with root 1"], |rank| rank.world().broadcast(next(rank), &mut [0u32]));
        two.fails(&["barrier", "allgather of 1 bytes a rank"], |rank| match rank.id() {
            0 => rank.world().barrier(),
            _ => rank.world().allgather(&[0u8], &mut [0; 2]),
        });
        two.fails(&["rank 1 sends 1 bytes where rank 0 expects 2"], |rank| {
            rank.world().gatherv(0, &[0u8], &mut [0; 3], &[1, 2])
        });
        two.fails(&["calls barrier", "does not"], |rank| {
            if rank.id() == 0 { rank.world().start_barrier().map(drop) } else { Ok(()) }
        });
    }
}

#[test]
fn every_team_uses_shared_memory_among_its_members_on_each_host() {
    suite(6).passes(|rank| {
        let world = rank.world();
        let halves = world.split(rank.id() % 2, usize::MAX - rank.id())?;
        for team in [world.clone(), world.duplicate()?, halves.duplicate()?, halves] {
            let near = Vec::from_iter(
                team.members().iter().copied().filter(|&member| rank.shares_memory_with(member)),
            );
            let (ranks, sum) = (team.ranks(), team.members().iter().sum::<usize>());
            for is_set_up in [false, true] {
                rank.quiesce()?;
                rank.reset_counts()?;
                for len in [1, 300, 200_000] {
                    let mut data = vec![rank.id(); len];
                    team.allreduce(&mut data, Sum)?;
                    assert_eq!(data, vec![sum; len]);
                }
                for root in 0..ranks {
                    let mut data = vec![team.id(); 10_000];
                    team.broadcast(root, &mut data)?;
                    assert_eq!(data, vec![root; 10_000]);
                }
                team.barrier()?;
                // Only a host's first member sends messages, and only if there are other hosts.
                let sends = near[0] == rank.id() && near.len() < ranks;
                assert!(!is_set_up || sends || rank.counts()?.messages == 0, "{team:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn teams_beyond_the_shared_flags_go_by_messages_and_flags_come_back_when_teams_are_dropped() {
    suite(3).modes(&[Offload::Auto]).passes(|rank| {
        let team = |_| {
            let team = rank.world().duplicate()?;
            assert_eq!(team.allreduce_one(1, Sum)?, 3);
            Ok(team)
        };
        let is_shared = |team: &Team| {
            rank.reset_counts()?;
            assert_eq!(team.allreduce_one(2, Sum)?, 6);
            rank.counts().map(|counts| counts.messages == 0)
        };
        let teams = (0..520).map(team).collect::<Result<Vec<_>>>()?;
        let before = [is_shared(&teams[0])?, is_shared(&teams[519])?];
        drop(teams);
        rank.barrier()?;
        let after = is_shared(&team(0)?)?;
        assert!(crate::suite::over_network() || (before, after) == ([true, false], true));
        Ok(())
    });
}

#[test]
fn a_mismatch_in_a_team_is_reported_before_and_after_it_has_its_shared_memory() {
    for is_set_up in [false, true] {
        suite(3).fails(&["ranks disagree", "allreduce of 8 bytes", "allreduce of 16 bytes"], |rank| {
            let team = rank.world().split(0, usize::MAX - rank.id())?;
            is_set_up.then(|| team.barrier()).transpose()?;
            team.allreduce(&mut vec![0u64; 1 + usize::from(rank.id() == 1)], Sum)
        });
    }
}

#[test]
fn a_repeated_call_is_not_mistaken_for_one_that_differs_in_its_team_root_counts_or_buffers() {
    suite(3).passes(|rank| {
        let (world, reversed) = (rank.world(), rank.world().split(0, 2 - rank.id())?);
        for (team, root, counts) in (0..3).flat_map(|_| {
            [
                (&world, 0, [1, 2, 3]),
                (&reversed, 0, [1, 2, 3]),
                (&world, 1, [1, 2, 3]),
                (&world, 0, [3, 2, 1]),
            ]
        }) {
            let (mine, mut all) = (vec![rank.id(); counts[team.id()]], [9; 6]);
            team.gatherv(root, &mine, &mut all, &counts)?;
            let expected = (0..3).flat_map(|member| vec![team.members()[member]; counts[member]]);
            assert!(team.id() != root || expected.eq(all));
            if team.id() == root {
                refused(team.gatherv(root, &mine, &mut all[..5], &counts), ErrorKind::OutOfRange, "not 5");
            }
        }
        Ok(())
    });
}
