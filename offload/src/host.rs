//! What the kernel lets this process use.

use amlink_nic::{CpuQuota, cpu_quotas};
use std::collections::HashMap;

/// The cores in the calling thread's affinity mask, with near ones next to each other.
pub fn allowed_cores() -> Vec<usize> {
    crate::describe(&crate::affinity()).iter().map(|cpu| cpu.id).collect()
}

/// How many whole cores' worth of time some ranks can use together, and at least one. Each has the quotas of its cgroups, and
/// the ranks in one group share that group's. `None` means that some rank has no quota.
pub fn joint_quota(ranks: &[Vec<CpuQuota>]) -> Option<usize> {
    let mut members = HashMap::<u64, f64>::new();
    ranks.iter().flatten().for_each(|quota| *members.entry(quota.group).or_default() += 1.0);
    let share = |quotas: &Vec<CpuQuota>| {
        quotas.iter().map(|quota| quota.cores / members[&quota.group]).reduce(f64::min)
    };
    // The shares of a whole quota may add up to a little less.
    Some(((ranks.iter().map(share).sum::<Option<f64>>()? + 1e-6) as usize).max(1))
}

/// The [`joint_quota`] of this process alone, if that is less than the `cores` of its mask.
pub fn cpu_quota(cores: usize) -> Option<usize> {
    joint_quota(&[cpu_quotas()]).filter(|&quota| quota < cores)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_the_quota_of_a_common_group_and_add_up_their_own() {
        let quota = |group, cores| CpuQuota { group, cores };
        let ten = |quotas: &dyn Fn(u64) -> Vec<CpuQuota>| joint_quota(&Vec::from_iter((0..10).map(quotas)));
        assert_eq!(ten(&|_| vec![quota(99, 3.0)]), Some(3));
        assert_eq!(ten(&|rank| vec![quota(rank, 1.0)]), Some(10));
        assert_eq!(ten(&|rank| vec![quota(rank, 1.0), quota(99, 2.5)]), Some(2));
        assert_eq!(ten(&|_| vec![quota(99, 0.5)]), Some(1));
        assert_eq!(ten(&|rank| Vec::from_iter((rank > 0).then(|| quota(99, 1.0)))), None);
    }
}
