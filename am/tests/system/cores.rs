//! Jobs that do not fill the machine.

use crate::suite::suite;
use amlink_am::{Job, Offload};
use amlink_offload::allowed_cores;

#[test]
fn a_lone_rank_and_its_threads_can_use_every_core() {
    let all = allowed_cores();
    let outer = Job::threads(1).pin(true).run(|rank| {
        assert!(rank.placement().pinned && rank.placement().coprocessor_core.is_some());
        Ok::<_, amlink_am::Error>(std::thread::spawn(allowed_cores).join().unwrap())
    });
    assert_eq!(outer.unwrap()[0], all);
    suite(1).processes().modes(&[Offload::On, Offload::Off]).passes(|rank| {
        assert_eq!((allowed_cores(), rank.placement().cores.len()), (all.clone(), all.len()));
        Ok(())
    });
}
