use crate::refused;
use crate::suite::suite;
use amlink_mpi::{Blocks, Communicator, ErrorClass, Max, Result, Sum};

/// Writes decimal digits one after the other, so it does not commute.
fn append(left: usize, right: usize) -> usize {
    left * 10usize.pow(right.ilog10() + 1) + right
}

fn every_collective(world: &Communicator) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let (root, is_root, digit) = (world.process_at_rank(size - 1), me == size - 1, me + 1);
    let (digits, counts) = (Vec::from_iter(1..=size), Vec::from_iter(0..size));
    let number = |ranks: usize| (1..=ranks).reduce(append).unwrap_or(0);
    let repeated: Vec<usize> = (0..size).flat_map(|rank| vec![rank + 1; rank]).collect();
    let (mut one, mut all, mut own, mut uneven) =
        (digit, vec![0; size], vec![digit; me], vec![0; repeated.len()]);

    root.broadcast_into(&mut one)?;
    assert_eq!(one, size);
    world.all_gather_into(&digit, &mut all)?;
    world.all_gather_varcount_into(&own, Blocks::new(&mut uneven[..], &counts))?;
    assert!(all == digits && uneven == repeated);
    world.all_to_all_in_place(&mut all)?;
    assert_eq!(all, vec![digit; size]);
    let (ones, reversed) = (vec![1; size], Vec::from_iter((0..size).rev()));
    let input = all.clone();
    world.all_to_all_varcount_into(
        Blocks::new(&input[..], &ones),
        Blocks::new(&mut all[..], &ones).at(&reversed),
    )?;
    assert!(all.iter().rev().eq(&digits));
    if is_root {
        root.gather_into_root(&digit, &mut all)?;
        uneven.fill(digit);
        root.gather_varcount_in_place(Blocks::new(&mut uneven[..], &counts))?;
        root.reduce_into_root(&digit, &mut one, append)?;
        assert!(all == digits && uneven == repeated && one == number(size));
        root.scatter_in_place(&digits)?;
        root.scatter_varcount_into_root(Blocks::new(&repeated[..], &counts), &mut own)?;
    } else {
        root.gather_into(&digit)?;
        root.gather_varcount_into(&own)?;
        root.reduce_into(&digit, append)?;
        root.scatter_into(&mut one)?;
        own.fill(0);
        root.scatter_varcount_into(&mut own)?;
        assert!(one == digit && own == vec![digit; me]);
    }
    let (input, mut results) = (vec![digit; repeated.len()], [digit, 0, 0]);
    let [scanned, before, reduced] = &mut results;
    world.scope(|scope| {
        amlink_mpi::wait_all(&mut [
            world.immediate_scan_in_place(scope, scanned, append)?,
            world.immediate_exclusive_scan_into(scope, &digit, before, append)?,
            world.immediate_barrier(scope)?,
            world.immediate_all_reduce_into(scope, &digit, reduced, append)?,
            world.immediate_reduce_scatter_into(scope, &input, &counts, &mut own, append)?,
        ])
    })?;
    assert!(results == [number(digit), number(me), number(size)] && own == vec![number(size); me]);
    Ok(())
}

#[test]
fn every_collective_is_right_on_the_world_a_split_and_in_two_phases() {
    suite(6).mpi(|world| {
        every_collective(world)?;
        every_collective(
            &world.split_by_color_with_key(world.rank().min(1), -(world.rank() as i64))?.unwrap(),
        )?;
        [[2, 3], [3, 2], [6, 1]]
            .iter()
            .try_for_each(|dims| every_collective(&world.create_grid(dims)?.two_phase()?))
    });
}

#[test]
fn two_phases_send_along_rows_and_among_their_first_ranks() {
    suite(9).threads().with(|job| job.algorithms("scatter=linear")).mpi(|world| {
        let grid = world.create_grid(&[3, 3])?;
        for (comm, most) in [(grid.two_phase()?, 4), (grid, 8)] {
            world.job_rank().reset_counts()?;
            match comm.rank() {
                0 => comm.this_process().scatter_in_place(&[0; 9])?,
                _ => comm.process_at_rank(0).scatter_into(&mut 0)?,
            }
            assert_eq!(world.all_reduce(world.job_rank().counts()?.messages, Max)?, most);
        }
        Ok(())
    });
}

#[test]
fn between_groups_each_gets_what_the_other_gives() {
    suite(5).mpi(|world| {
        let is_low = world.rank() < 2;
        let half = world.split_by_color(usize::from(is_low))?.unwrap();
        let inter = half.create_inter(0, Some(world), if is_low { 2 } else { 0 }, 0)?;
        let (mut sum, mut theirs) = (0, vec![0; if is_low { 3 } else { 2 }]);
        inter.all_reduce_into(&world.rank(), &mut sum, Sum)?;
        inter.all_gather_into(&world.rank(), &mut theirs)?;
        assert_eq!((sum, theirs), if is_low { (9, vec![2, 3, 4]) } else { (1, vec![0, 1]) });
        let root = [inter.process_at_rank(None), inter.this_process(), inter.process_at_rank(1)]
            [world.rank().min(2)];
        let mut value = world.rank();
        root.broadcast_into(&mut value)?;
        assert_eq!(value, world.rank().min(1));
        refused(inter.all_reduce_in_place(&mut sum, Sum), ErrorClass::Buffer, "in place");
        refused(inter.scan_into(&value, &mut sum, Sum), ErrorClass::Comm, "no scans");
        assert_eq!(inter.merge(is_low)?.rank(), (world.rank() + 3) % 5);
        Ok(())
    });
}

#[test]
fn wrong_arguments_are_refused_before_anything_is_sent() {
    suite(2).threads().mpi(|world| {
        refused(world.process_at_rank(2).broadcast_into(&mut 0), ErrorClass::Root, "no rank 2");
        refused(world.this_process().gather_into(&0), ErrorClass::Root, "`_root` form");
        refused(world.all_gather_into(&0, &mut [0; 3]), ErrorClass::Count, "needs an output");
        refused(
            world.all_gather_varcount_in_place(Blocks::new(&mut [0; 3][..], &[2, 2])),
            ErrorClass::Buffer,
            "outside",
        );
        refused(
            world.all_gather_varcount_in_place(Blocks::new(&mut [0; 3][..], &[3])),
            ErrorClass::Count,
            "2 counts",
        );
        world.barrier()
    });
}

#[test]
fn persistent_collectives_take_new_data_at_each_start_in_any_order() {
    suite(3).mpi(|world| {
        let (rank, root) = (world.rank(), world.process_at_rank(1));
        let (mut own, mut sums, mut all, mut word) = (vec![0; 50_000], vec![0; 50_000], [9; 5], [0]);
        let sum = world.all_reduce_init(&own, &mut sums, Sum)?;
        let gather =
            world.all_gather_varcount_init(&own[..1], Blocks::new(&mut all[..], &[1; 3]).at(&[4, 2, 0]))?;
        let broadcast = root.broadcast_init(&mut word)?;
        for step in 0..3 {
            own.fill(rank + step);
            word[0] = rank * step;
            world.scope(|scope| {
                let first = (rank == 0).then(|| broadcast.start(scope, &[], &mut [][..]).map(drop));
                first
                    .into_iter()
                    .for_each(|short| refused(short, ErrorClass::Buffer, "outside a buffer of 0"));
                let mut requests = match rank {
                    0 => [sum.start(scope, &own, &mut sums)?, gather.start(scope, &own, &mut all)?],
                    _ => [gather.start(scope, &own, &mut all)?, sum.start(scope, &own, &mut sums)?],
                };
                broadcast.start(scope, &[], &mut word)?.wait()?;
                amlink_mpi::wait_all(&mut requests)
            })?;
            assert!(sums.iter().all(|&sum| sum == 3 + 3 * step));
            assert_eq!((all, word), ([step + 2, 9, step + 1, 9, step], [step]));
        }
        Ok(())
    });
}

#[test]
fn neighbours_exchange_blocks_in_every_form_and_an_edge_leaves_its_block_alone() {
    suite(3).mpi(|world| {
        let (line, rank) = (world.create_grid(&[3])?, world.rank());
        let expected = |before, after| [if rank > 0 { before } else { 9 }, if rank < 2 { after } else { 9 }];
        let (mut ranks, mut halo, mut turned) = ([9; 2], [9; 2], [9; 2]);
        line.neighbour_all_gather_into(&[rank], &mut ranks)?;
        assert_eq!(ranks, expected(rank.wrapping_sub(1), rank + 1));
        let exchange = line.neighbour_all_to_all_init(&ranks, &mut halo)?;
        for step in [100, 200] {
            let (own, long, mut got) =
                ([step + 2 * rank, step + 2 * rank + 1], vec![rank; 40_000], vec![9; 80_000]);
            line.scope(|scope| {
                let turned = Blocks::new(&mut turned[..], &[1, 1]).at(&[1, 0]);
                amlink_mpi::wait_all(&mut [
                    exchange.start(scope, &own, &mut halo)?,
                    line.immediate_neighbour_all_gather_into(scope, &long, &mut got)?,
                    line.immediate_neighbour_all_to_all_varcount_into(
                        scope,
                        Blocks::new(&own[..], &[1, 1]),
                        turned,
                    )?,
                ])
            })?;
            assert_eq!([halo, [turned[1], turned[0]]], [expected(own[0] - 1, own[1] + 1); 2]);
            assert_eq!([got[39_999], got[40_000]], ranks);
        }
        let twice = Blocks::new(&mut halo[..], &[1, 1]).at(&[0, 0]);
        refused(line.neighbour_all_gather_varcount_into(&[0], twice), ErrorClass::Buffer, "overlaps another");
        refused(line.neighbour_all_to_all_into(&[0; 3], &mut halo), ErrorClass::Count, "2 equal blocks");
        refused(world.neighbour_all_gather_into(&[0], &mut halo), ErrorClass::Topology, "no topology");
        Ok(())
    });
}

#[test]
fn short_persistent_collectives_end_in_waits_tests_and_futures() {
    suite(3).mpi(|world| {
        let (rank, mut sum, mut turned) = (world.rank(), [0], vec![0; 3000]);
        let (reduce, exchange) = (
            world.all_reduce_init(&[0], &mut sum, Sum)?,
            world.all_to_all_init(&vec![0; 3000], &mut turned)?,
        );
        for step in 0..30 {
            let (own, blocks) = ([rank + step], Vec::from_iter((0..3000).map(|at| step + rank * 3000 + at)));
            world.scope(|scope| {
                let mut first = reduce.start(scope, &own, &mut sum)?;
                exchange.start(scope, &blocks, &mut turned)?.wait()?;
                match (rank + step) % 3 {
                    0 => first.wait().map(drop),
                    1 => world.job_rank().block_on(async { Ok(first.await) })?.map(drop),
                    _ => {
                        std::iter::repeat_with(|| first.test()).find_map(Result::transpose).unwrap().map(drop)
                    }
                }
            })?;
            assert_eq!(sum, [3 + 3 * step]);
            assert!((0..3000).all(|at| turned[at] == step + at / 1000 * 3000 + rank * 1000 + at % 1000));
        }
        Ok(())
    });
}

#[test]
fn there_can_be_more_persistent_collectives_than_a_node_has_flags() {
    suite(2).mpi(|world| {
        let all = (0..600)
            .map(|_| world.all_reduce_in_place_init(&mut [0usize], Sum))
            .collect::<Result<Vec<_>, _>>()?;
        for (number, sum) in all.iter().enumerate() {
            let mut word = [number];
            world.scope(|scope| sum.start(scope, &[], &mut word)?.wait())?;
            assert_eq!(word, [2 * number]);
        }
        if !crate::suite::over_network() {
            let (mut word, mut other) = ([1], [1]);
            world.scope(|scope| {
                let mut first = all[0].start(scope, &[], &mut word)?;
                refused(
                    all[0].start(scope, &[], &mut other),
                    ErrorClass::Other,
                    "before its request had ended",
                );
                first.wait()
            })?;
            assert_eq!((word, other), ([2], [1]));
        }
        Ok(())
    });
}

/// The standard forbids this, but other libraries allow it, and mpi4py's own tests do it.
#[test]
fn a_started_collective_needs_no_order_with_blocking_ones() {
    suite(3).mpi(|world| {
        let (own, mut sum, mut word) = ([1], [0], world.rank());
        world.scope(|scope| {
            let mut start = Some((scope, &own, &mut sum));
            let mut begin = || {
                start.take().map(|(scope, own, sum)| world.immediate_all_reduce_into(scope, own, sum, Sum))
            };
            let early = if world.rank() == 0 { begin() } else { None };
            world.barrier()?;
            world.process_at_rank(1).broadcast_into(&mut word)?;
            early.or_else(begin).unwrap()?.wait()
        })?;
        assert_eq!((sum, word), ([3], 1));
        Ok(())
    });
}
