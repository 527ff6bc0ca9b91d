//! Whether other programs are using this process's cores.

use core_affinity::CoreId;
use rustix::time::{ClockId, clock_gettime};
use std::time::{Duration, Instant};

/// Several of the scheduler's slices.
const PROBE: Duration = Duration::from_millis(100);
/// A core is busy if a thread that spins on it gets less than this share.
const FREE_SHARE: f64 = 0.75;

fn share_of(core: usize) -> f64 {
    core_affinity::set_for_current(CoreId { id: core });
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (start, before) = (Instant::now(), used());
    while start.elapsed() < PROBE {}
    (used() - before).div_duration_f64(start.elapsed())
}

/// The cores that something else is using now. It takes a tenth of a second, and as long again for a core that seems busy, because
/// the other programs of a shell's pipeline start at the same time as this one.
pub fn busy_cores() -> Vec<usize> {
    let mut cores = Vec::from_iter(core_affinity::get_core_ids().into_iter().flatten().map(|core| core.id));
    // More threads than a CPU quota allows would slow each other.
    cores.truncate(std::thread::available_parallelism().map_or(usize::MAX, usize::from));
    let mut busy: Vec<usize> = std::thread::scope(|scope| {
        let is_busy = |core| (0..2).all(|_| share_of(core) < FREE_SHARE);
        let probe = |core| scope.spawn(move || is_busy(core).then_some(core));
        let probes: Vec<_> = cores.into_iter().map(probe).collect();
        probes.into_iter().filter_map(|probe| probe.join().expect("a probe does not panic")).collect()
    });
    busy.sort_unstable();
    busy
}
