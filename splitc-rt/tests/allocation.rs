//! The steps of a halo allocate nothing.

#[path = "../../am/tests/suite/counting.rs"]
mod counting;
#[path = "../../am/tests/suite/mod.rs"]
mod suite;

use counting::ALLOCATIONS;
use splitc_rt::{Layout, SplitC};

#[test]
fn the_steps_of_a_halo_allocate_nothing() {
    suite::suite(3).processes().both_routes().passes(|rank| {
        let sc = SplitC::attach(rank)?;
        let mut halo =
            sc.halo(sc.spread::<f64>(3000, Layout::Blocked)?, &Vec::from_iter((0..3000).step_by(7)))?;
        let (own, mut quiet_steps) = ([1.0; 1000], 0);
        for _ in 0..500 {
            let before = ALLOCATIONS.get();
            halo.start(&own)?;
            halo.wait()?;
            quiet_steps += usize::from(ALLOCATIONS.get() == before);
        }
        // The first steps open rings, and a thread allocates when it first sleeps on a lock.
        assert!(quiet_steps >= 490, "{quiet_steps}");
        Ok(())
    });
}
