use super::*;

/// A machine as Linux numbers it: first one core of each physical core, and then their siblings.
fn machine(packages: usize, physical_cores: usize, smt: usize) -> Vec<Cpu> {
    let cpu = |id| {
        let physical = id % (packages * physical_cores);
        Cpu {
            package: physical / physical_cores,
            node: physical / physical_cores,
            cache: physical / 8,
            physical,
            id,
        }
    };
    let mut cpus = Vec::from_iter((0..packages * physical_cores * smt).map(cpu));
    cpus.sort_unstable();
    cpus
}

fn on(mask: Vec<Cpu>, ranks: usize) -> Request {
    Request {
        masks: vec![mask],
        ranks: vec![0; ranks],
        quota: usize::MAX,
        cores_per_rank: None,
        threads_per_rank: None,
        coprocessors: Some(CoprocessorCores::Chosen),
    }
}

fn request(cores: usize, ranks: usize) -> Request {
    on(machine(1, cores, 1), ranks)
}

/// Two ranks that a launcher has bound to `width` cores each.
fn bound(width: usize) -> Request {
    Request {
        masks: machine(1, 2 * width, 1).chunks(width).map(Vec::from).collect(),
        ranks: vec![0, 1],
        ..request(1, 2)
    }
}

/// Each binding as its cores, then the co-processor's; a star marks a thread that is alone.
fn bindings(request: Request) -> String {
    let star = |alone| if alone { "*" } else { "" };
    let show = |binding: &Binding| {
        let coprocessor = binding.coprocessor.map_or("-".into(), |core| core.to_string());
        format!(
            "{:?}{}{coprocessor}{}",
            binding.cores,
            star(binding.rank_alone),
            star(binding.coprocessor_alone)
        )
    };
    place(&request).iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn coprocessors_get_a_spare_core_then_a_shared_one_then_their_ranks() {
    assert_eq!(bindings(request(2, 1)), "[0, 1]*1*");
    assert_eq!(bindings(request(8, 2)), "[0, 1, 2, 3]*1* [4, 5, 6, 7]*5*");
    assert_eq!(bindings(request(6, 4)), "[0]*2 [1, 2]*2 [3]*5 [4, 5]*5");
    assert_eq!(bindings(request(2, 2)), "[0]*0 [1]*1");
    assert_eq!(bindings(request(2, 3)), "[0]0 [1]*1 [0]0");
}

#[test]
fn a_core_is_spare_if_no_rank_needs_it_and_the_quota_leaves_time_for_it() {
    let spare = |request| place(&request).iter().all(|binding| binding.coprocessor_on_spare_core);
    let with_threads = |threads| Request { threads_per_rank: Some(threads), ..request(8, 2) };
    assert!(spare(request(8, 2)) && spare(request(6, 4)) && spare(with_threads(3)));
    assert!(
        !spare(request(2, 2)) && !spare(Request { quota: 2, ..request(4, 2) }) && !spare(with_threads(4))
    );
}

#[test]
fn a_stated_width_is_kept_even_if_it_leaves_no_spare() {
    assert_eq!(bindings(Request { cores_per_rank: Some(2), ..request(8, 2) }), "[0, 1]*2* [4, 5]*6*");
    assert_eq!(bindings(Request { cores_per_rank: Some(2), ..request(4, 2) }), "[0, 1]*1 [2, 3]*3");
    assert_eq!(bindings(Request { cores_per_rank: Some(2), ..request(2, 2) }), "[0, 1]1 [0, 1]1");
    assert_eq!(bindings(Request { cores_per_rank: Some(9), ..request(2, 1) }), "[0, 1]*1");
}

#[test]
fn ranks_keep_off_listed_cores() {
    let coprocessors = Some(CoprocessorCores::Listed(vec![0]));
    assert_eq!(bindings(Request { coprocessors, ..request(3, 2) }), "[1]*0 [2]*0");
}

#[test]
fn a_binding_of_two_cores_gives_one_to_the_coprocessor_unless_the_rank_has_threads() {
    assert_eq!(bindings(bound(2)), "[0]*1* [2]*3*");
    assert_eq!(bindings(Request { threads_per_rank: Some(2), ..bound(2) }), "[0, 1]*1 [2, 3]*3");
    assert_eq!(bindings(Request { cores_per_rank: Some(2), ..bound(2) }), "[0, 1]*1 [2, 3]*3");
    assert_eq!(bindings(Request { coprocessors: None, ..bound(2) }), "[0, 1]*- [2, 3]*-");
}

#[test]
fn any_other_binding_stays_whole() {
    assert_eq!(bindings(bound(1)), "[0]*0 [1]*1");
    assert_eq!(bindings(bound(3)), "[0, 1, 2]*2 [3, 4, 5]*5");
    assert_eq!(bindings(Request { threads_per_rank: Some(2), ..bound(3) }), "[0, 1, 2]*2* [3, 4, 5]*5*");
}

#[test]
fn under_a_small_quota_nobody_is_alone() {
    assert_eq!(bindings(Request { quota: 1, ..request(4, 2) }), "[0, 1]1 [2, 3]3");
    assert_eq!(bindings(Request { quota: 2, ..request(4, 2) }), "[0, 1]*1 [2, 3]*3");
}

#[test]
fn with_smt_ranks_share_a_physical_core_only_if_they_must() {
    assert_eq!(bindings(on(machine(1, 4, 2), 4)), "[0, 4]*4* [1, 5]*5* [2, 6]*6* [3, 7]*7*");
    assert_eq!(bindings(on(machine(1, 4, 2), 3)), "[0, 4]*4* [1, 5]*5* [2, 3, 6, 7]*3*");
    assert_eq!(bindings(Request { cores_per_rank: Some(2), ..on(machine(1, 4, 2), 1) }), "[0, 1]*2*");
    assert_eq!(bindings(on(machine(1, 2, 2), 4)), "[0]*0 [2]*2 [1]*1 [3]*3");
}

#[test]
fn on_any_machine_the_shares_cover_every_core_once_and_keep_to_sockets() {
    for (packages, physical_cores, smt) in [(1, 2, 1), (1, 6, 2), (2, 12, 1), (2, 96, 2), (2, 16, 4)] {
        let cpus = machine(packages, physical_cores, smt);
        let package = |core: &usize| core % (packages * physical_cores) / physical_cores;
        for ranks in 1..=cpus.len() {
            let bindings = place(&on(cpus.clone(), ranks));
            let mut all: Vec<usize> = bindings.iter().flat_map(|binding| binding.cores.clone()).collect();
            all.sort_unstable();
            assert!(all.into_iter().eq(0..cpus.len()), "{ranks} ranks");
            for binding in &bindings {
                assert!(
                    binding.rank_alone && binding.coprocessor_on_spare_core == (ranks < cpus.len()),
                    "{ranks} ranks"
                );
                assert!(binding.coprocessor_alone || 2 * ranks > cpus.len(), "{ranks} ranks");
                let home = package(&binding.coprocessor.unwrap());
                assert!(
                    ranks % packages != 0 || binding.cores.iter().all(|core| package(core) == home),
                    "{ranks} ranks"
                );
            }
        }
    }
}

#[test]
fn pinned_threads_move_out_of_other_jobs_way_but_stay_in_their_share() {
    let beside = |request: Request, used: &[usize]| {
        let mut binding = place(&request).remove(0);
        binding.avoid_other_jobs(|_, cores| {
            *cores.iter().find(|core| !used.contains(core)).unwrap_or(&cores[0])
        });
        (binding.cores, binding.coprocessor.unwrap())
    };
    assert_eq!(beside(request(2, 1), &[]), (vec![0, 1], 1));
    assert_eq!(beside(request(2, 1), &[1]), (vec![0, 1], 0));
    assert_eq!(beside(Request { cores_per_rank: Some(1), ..request(8, 2) }, &[0, 1]), (vec![2], 3));
    assert_eq!(beside(Request { cores_per_rank: Some(1), ..request(4, 2) }, &[0, 1]), (vec![0], 1));
    assert_eq!(beside(request(2, 2), &[0]), (vec![0], 0));
}

#[test]
fn a_machine_that_names_no_cores_gives_none() {
    assert_eq!(bindings(on(Vec::new(), 2)), "[]*- []*-");
}
