//! Resource limits, as a user who is not root has them.

use crate::prepared;
use crate::suite::{memory, next, refused};
use amlink_am::{ErrorKind, Rank, Result, Sum, Transport};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

const MIB: u64 = 1 << 20;

/// It also gives up the capabilities that exempt root from limits.
fn limit(resource: Resource, soft: u64, hard: Option<u64>) {
    setrlimit(resource, Rlimit { current: Some(soft), maximum: hard.or(getrlimit(resource).maximum) })
        .unwrap();
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )
    .unwrap();
}

fn hard(resource: Resource, value: u64) -> impl Fn() {
    move || limit(resource, value, Some(value))
}

/// Uses the rings, the pools, the stages and a segment.
pub fn exercise(rank: &Rank) -> Result<()> {
    let sum = rank.slice_handler((), |(), (), bytes: &[u8], _| {
        bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>()
    })?;
    assert_eq!(rank.call_slice(sum, next(rank), (), &vec![3; 1 << 20][..])?.wait()?, 3 << 20);
    let mut ones = vec![1u64; 1 << 15];
    rank.world().allreduce(&mut ones, Sum)?;
    assert!(ones.iter().all(|&sum| sum == rank.ranks() as u64));
    rank.free(rank.segment::<u8>(1 << 20)?)
}

#[test]
fn a_job_runs_under_a_file_size_limit_that_is_less_than_its_queues() {
    prepared(16, hard(Resource::Fsize, 100 * MIB)).passes(exercise);
    prepared(2, hard(Resource::Fsize, 2 * MIB)).passes(exercise);
    prepared(2, hard(Resource::Fsize, 1024))
        .fails(&["needs files of", "limit is 1024 (ulimit -f)"], exercise);
}

#[test]
fn freed_memory_is_used_again_and_what_passes_the_file_size_limit_is_refused() {
    prepared(2, hard(Resource::Fsize, 8 * MIB)).passes(|rank| {
        let kept = rank.segment::<u8>(1)?;
        for len in (1..40).map(|step| (step % 13 + 1) << 18) {
            let segment = rank.segment::<u8>(len)?;
            assert_eq!(rank.read(segment.at(rank.id(), len / 2))?, 0);
            rank.with_part(&segment, |part| part.fill(7))?;
            rank.free(segment)?;
        }
        refused(rank.segment::<u8>(4 << 20), ErrorKind::Limit, "KiB, and the limit is 8192 (ulimit -f)");
        rank.read(kept.at(next(rank), 0)).map(|kept| assert_eq!(kept, 0))
    });
}

#[test]
fn soft_limits_give_way_and_the_one_on_files_still_holds_for_the_program() {
    let tight = || {
        limit(Resource::Fsize, 1024, None);
        limit(Resource::Nofile, 8, None);
        limit(Resource::As, memory("VmSize") as u64 + 4 * MIB, None);
    };
    prepared(4, tight)
        .passes(|rank| exercise(rank).map(|()| assert_eq!(getrlimit(Resource::Fsize).current, Some(1024))));
}

#[test]
fn the_limit_on_address_space_is_named_with_the_need() {
    let tight = |more| move || hard(Resource::As, memory("VmSize") as u64 + more)();
    let pieces = ["cannot map", "more bytes", "KiB of address space", "(ulimit -v)"];
    prepared(2, tight(4 * MIB)).fails(&pieces, |_| Ok(()));
    prepared(2, || ()).fails(&pieces, |rank| {
        tight(16 * MIB)();
        rank.segment::<u8>(32 << 20).map(drop)
    });
}

#[test]
fn the_limit_on_mappings_is_named() {
    let limit: usize = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    // Some systems set it so high that the kernel's memory would run out first.
    if limit > 1 << 21 {
        return eprintln!("SKIPPED: vm.max_map_count is {limit}");
    }
    prepared(1, || ()).fails(
        &["cannot map 4096 more bytes", &format!("the limit is {limit} (vm.max_map_count)")],
        |rank| {
            // Neighbours with different protections stay separate mappings.
            for protection in [libc::PROT_NONE, libc::PROT_READ].into_iter().cycle().take(limit - 1000) {
                // SAFETY: the kernel picks the address, and nothing touches it.
                unsafe {
                    libc::mmap(
                        std::ptr::null_mut(),
                        1,
                        protection,
                        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
                        -1,
                        0,
                    )
                };
            }
            (0..).try_for_each(|_| rank.segment::<[u8; 4096]>(1).map(drop))
        },
    );
}

#[test]
fn the_limit_on_threads_is_raised_or_named() {
    let one_thread = |hard| {
        move || {
            // The kernel exempts root's own user.
            // SAFETY: it takes an integer.
            unsafe { libc::setuid(65534) };
            limit(Resource::Nproc, 1, hard);
        }
    };
    prepared(1, one_thread(None)).passes(Rank::barrier);
    prepared(1, one_thread(Some(1)))
        .fails(&["one more thread", "1 processes and threads (ulimit -u)"], Rank::barrier);
}

#[test]
fn many_ranks_on_one_host_of_several_start_with_few_descriptors() {
    let job = prepared(65, || ()).with(|job| {
        hard(Resource::Nofile, 200)();
        job.transport(if std::env::var("PMI_RANK").unwrap() == "64" {
            Transport::Tcp
        } else {
            Transport::Auto
        })
    });
    job.passes(|rank| {
        assert_eq!((rank.shares_memory_with(0), rank.world().allreduce_one(1, Sum)?), (rank.id() < 64, 65));
        Ok(())
    });
}
