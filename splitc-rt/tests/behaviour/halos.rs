use crate::on;
use crate::suite::refused;
use splitc_rt::{ErrorKind, Layout};

#[test]
fn a_halo_gives_each_step_its_own_values_even_if_an_owner_needs_nothing_and_runs_ahead() {
    on(4, |sc| {
        let (array, mut random) =
            (sc.spread::<u64>(5000, Layout::BlockCyclic(7))?, fastrand::Rng::with_seed(sc.id() as u64));
        let indices = Vec::from_iter((0..[0, 3, 4000, 50][sc.id()]).map(|_| random.usize(..5000)));
        let mut halo = sc.halo(array, &indices)?;
        refused(halo.wait(), ErrorKind::Stale, "has not been started");
        refused(halo.start(&[]), ErrorKind::OutOfRange, "is given 0 elements");
        for step in 0..30 {
            let value = |index: usize| (step * 10_000 + index) as u64;
            let own = Vec::from_iter(array.mine().map(value));
            halo.start(&own)?;
            refused(halo.start(&own), ErrorKind::Stale, "not yet waited for");
            assert!(halo.wait()?.iter().copied().eq(indices.iter().map(|&index| value(index))));
        }
        halo.free()?;
        refused(sc.halo(array, &[if sc.id() == 2 { 5000 } else { 0 }]), ErrorKind::OutOfRange, "outside");
        Ok(())
    });
}

#[test]
fn teams_exchange_halos_of_their_own_arrays() {
    on(5, |sc| {
        let team = sc.world().split(sc.id() % 2, 0)?;
        let array = sc.spread_parts::<u8>(&team, 1 + team.id())?;
        let mut halo = sc.halo(&array, &[array.len() - 1, 0])?;
        for step in 0..3 + sc.id() as u8 % 2 {
            halo.start(&vec![step + sc.id() as u8; 1 + team.id()])?;
            assert_eq!(halo.wait()?, if sc.id() % 2 == 0 { [step + 4, step] } else { [step + 3, step + 1] });
        }
        Ok(())
    });
}
