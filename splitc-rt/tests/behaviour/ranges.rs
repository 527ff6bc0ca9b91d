use crate::on;
use crate::suite::refused;
use splitc_rt::{Array, ErrorKind, GlobalPtr, Layout, Result, SplitC, Team};

/// Each member in turn writes a seeded range, and all read others and compare them with a plain vector.
fn check<'r>(
    sc: &SplitC<'r>,
    team: &Team<'r>,
    array: impl Array<'r, u32> + Copy,
    len: usize,
    at: impl Fn(usize) -> GlobalPtr<u32>,
) -> Result<()> {
    let (mut random, mut model) = (fastrand::Rng::with_seed(len as u64), vec![0; len]);
    for turn in 0..4 {
        let mut range = || {
            let start = random.usize(..=len);
            start..random.usize(start..=len)
        };
        let (written, read) = (if turn == 0 { 0..len } else { range() }, range());
        model[written.clone()].fill_with(|| random.u32(..));
        if turn % team.ranks() == team.id() {
            sc.write_range(array, written.start, &model[written])?;
        }
        team.barrier()?;
        let mut values = vec![0; read.len()];
        sc.read_range(array, read.start, &mut values)?;
        assert_eq!(values, model[read.clone()]);
        assert_eq!(sc.read_indexed(array, &Vec::from_iter(read.clone()))?, values);
        read.take(3).try_for_each(|index| sc.read(at(index)).map(|value| assert_eq!(value, model[index])))?;
        team.barrier()?;
    }
    refused(sc.put_range(array, len, &[1]), ErrorKind::OutOfRange, "outside an array of");
    refused(sc.read_range(array, usize::MAX, &mut [0; 2]), ErrorKind::OutOfRange, "2 indices from");
    sc.free(array)
}

#[test]
fn ranges_of_indices_cross_owners_in_every_layout() {
    on(3, |sc| {
        let team = sc.world().split(sc.id() / 2, 3 - sc.id())?;
        for (layout, len) in [
            (Layout::Cyclic, 1001),
            (Layout::Blocked, 20_000),
            (Layout::BlockCyclic(100), 950),
            (Layout::Blocked, 0),
        ] {
            let array = sc.spread(len, layout)?;
            check(sc, &sc.world(), array, len, |index| array.at(index))?;
            let array = sc.spread_over(&team, len, layout)?;
            check(sc, &team, &array, len, |index| array.at(index))?;
        }
        Ok(())
    });
}

#[test]
fn parts_can_have_any_lengths() {
    on(4, |sc| {
        let array = sc.spread_parts::<u32>(&sc.world(), [0, 700, 0, 5][sc.id()])?;
        assert_eq!(
            (array.len(), array.at(699).rank(), array.at(700).rank(), array.at(700).index()),
            (705, 1, 3, 0)
        );
        assert!(array.mine().eq([0..0, 0..700, 0..0, 700..705][sc.id()].clone()));
        sc.with_local(&array, |part| {
            part.iter_mut().zip(array.mine()).for_each(|(value, index)| *value = index as u32)
        })?;
        assert_eq!((sc.read(array.at(704))?, sc.local(&array).len()), (704, array.part_len(sc.id())));
        refused(
            sc.read(array.at(705)),
            ErrorKind::OutOfRange,
            concat!("of the array of uneven parts from ", file!()),
        );
        sc.barrier()?;
        check(sc, &sc.world(), &array, 705, |index| array.at(index))
    });
}
