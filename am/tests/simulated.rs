//! What is particular to the simulated network. The behaviour suites run on it too.

#[path = "suite/seccomp.rs"]
mod seccomp;

use amlink_am::internal::simulated;
use amlink_am::{ErrorKind, Job, Offload, Result, Sum};
use amlink_nic::net::sim::Plan;
use std::time::Duration;

/// Every rank sends to every other. The job may not make a socket.
fn all_to_all(plan: Plan) -> Result<Vec<u64>> {
    seccomp::deny(&[libc::SYS_socket, libc::SYS_socketpair]);
    let offload = [Offload::Off, Offload::Auto, Offload::On][plan.seed as usize % 3];
    simulated(Job::threads(5).offload(offload).timeout(Duration::from_secs(120)), plan).run(|rank| {
        assert!((0..5).any(|other| !rank.shares_memory_with(other)));
        let total = rank.state(0u64)?;
        let add = rank.handler(total, |total, x: u64, _| *total += x)?;
        (0..5000).try_for_each(|x| rank.send(add, x as usize % 5, x))?;
        rank.world().allreduce_one(rank.quiesce_with(total, |total| *total)?, Sum)
    })
}

#[test]
fn delays_and_short_writes_change_no_result() {
    for seed in 0..12 {
        let plan = Plan { seed, hosts: 3, cuts_links: false };
        assert_eq!(
            all_to_all(plan).map_err(|error| error.to_string()),
            Ok(vec![5 * 4999 * 2500; 5]),
            "{plan:?}"
        );
    }
}

#[test]
fn a_cut_link_ends_the_job_with_an_error_that_names_both_ends() {
    let mut cuts = 0;
    for seed in 0..24 {
        let plan = Plan { seed, hosts: 3, cuts_links: true };
        match all_to_all(plan) {
            Ok(totals) => assert_eq!(totals, [5 * 4999 * 2500; 5], "{plan:?}"),
            Err(error) => {
                let names_both = format!("at simulated endpoint {} from rank ", error.failed_rank().unwrap());
                assert!(
                    error.kind() == ErrorKind::Unreachable && error.to_string().contains(&names_both),
                    "{plan:?}: {error}"
                );
                cuts += 1;
            }
        }
    }
    assert!(cuts > 12, "only {cuts} seeds cut a link");
}
