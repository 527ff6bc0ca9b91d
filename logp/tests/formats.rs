//! Files as the first release of each format wrote them. They must open whole for good.

use amlink_logp::{Machine, Offload, Prediction, Profile, Schedule, Transport};
use amlink_profile::files::Interval;

const FIRST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1");
const SECOND: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/2");

fn replayed(profile: &Profile, folder: &str) -> Prediction {
    let scenario = profile.scenario(&Machine::read(format!("{folder}/machine.toml")).unwrap()).unwrap();
    profile.replay(&scenario.parameters).unwrap().simulate(&scenario).unwrap()
}

#[test]
fn a_machine_file_of_format_1_keeps_every_value() {
    let path = format!("{FIRST}/machine.toml");
    let machine = Machine::read(&path).unwrap();
    assert_eq!(machine.parameters(Transport::Shm, Offload::Auto).unwrap().wake, 15840.0);
    let costs = machine.parameters(Transport::Shm, Offload::Off).unwrap();
    assert_eq!([1e3, 1e6, 1e9].map(|bytes| costs.byte_cost(bytes)), [costs.byte_gap; 3]);
    let written = machine.to_toml();
    for line in std::fs::read_to_string(path).unwrap().lines().filter(|line| !line.starts_with(['#', 'f'])) {
        assert!(written.contains(line), "{line}");
    }
}

#[test]
fn a_profile_of_format_1_has_no_gap_and_replays() {
    let profile = Profile::read(format!("{FIRST}/profile")).unwrap();
    assert_eq!(profile.gaps(), [""; 0]);
    for (summary, intervals) in profile.ranks.iter().flatten() {
        let trace = std::fs::read_to_string(format!("{FIRST}/profile/rank-{}.trace", summary.rank)).unwrap();
        let count = |count: fn(&Interval) -> usize| intervals.iter().map(count).sum::<usize>();
        assert_eq!(count(|one| one.waits as usize), trace.matches("\"wait\"").count());
        assert_eq!(count(|one| one.sent.len()), trace.matches("\"sent\"").count());
    }
    assert!(replayed(&profile, FIRST).last_ns() > 0.0);
    assert_eq!(Schedule::from_goal(&profile.to_goal()).unwrap().ranks(), 2);
}

#[test]
fn a_machine_file_of_format_2_keeps_every_value() {
    let path = format!("{SECOND}/machine.toml");
    assert_eq!(Machine::read(&path).unwrap().to_toml(), std::fs::read_to_string(path).unwrap());
}

#[test]
fn a_profile_of_format_2_has_no_gap_and_replays_to_about_its_own_time() {
    let profile = Profile::read(format!("{SECOND}/profile")).unwrap();
    let (measured, replayed) = (profile.measured(), replayed(&profile, SECOND));
    assert_eq!(profile.gaps(), [""; 0]);
    assert_eq!(replayed.regions_ns[0].0, "steps");
    assert!(
        (replayed.regions_ns[0].1 / measured.regions_ns[0].1 - 1.0).abs() < 0.1,
        "{replayed:?} {measured:?}"
    );
}

#[test]
fn a_finished_rank_whose_trace_is_empty_is_a_gap() {
    let folder = tempfile::tempdir().unwrap();
    for file in std::fs::read_dir(format!("{SECOND}/profile")).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    std::fs::write(folder.path().join("rank-1.trace"), "").unwrap();
    let gaps = Profile::read(folder).unwrap().gaps();
    assert_eq!(gaps, ["The trace has been lost, so the timeline and any prediction are wrong, for rank 1."]);
}
