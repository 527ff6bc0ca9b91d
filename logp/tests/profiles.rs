//! Profiles of real jobs.

use amlink_am::{Job, Offload, Rank, Result};
use amlink_logp::{LogGops, Parameters, Profile, Scenario, Schedule};
use std::time::Duration;

fn profile(name: &str, job: Job, body: impl Fn(&Rank) -> Result<()> + Sync) -> Profile {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    job.profile(&folder).timeout(Duration::from_secs(120)).run(body).unwrap();
    let profile = Profile::read(&folder).unwrap();
    let schedule = Schedule::from_goal(&profile.to_goal()).unwrap();
    LogGops::default().simulate(&schedule).unwrap();
    Scenario::new(Offload::Auto, Parameters::default()).simulate(&schedule).unwrap();
    profile
}

#[test]
fn every_operation_counts_at_its_line_and_every_handler_with_its_thread() {
    for (offload, direct) in [(Offload::Off, true), (Offload::On, false)] {
        let first = line!() + 3;
        let profile = profile("counts", Job::threads(3).offload(offload).direct(direct), |rank| {
            let (words, echo) = (rank.segment::<u32>(4)?, rank.handler((), |(), x: u64, _| x)?);
            (0..300).try_for_each(|i| rank.send(echo, i % 3, 7))?;
            rank.call(echo, 0, 7)?.wait()?;
            (0..3).try_for_each(|to| rank.put_slice(words.at(to, 0), &[1; 4]))?;
            rank.read(words.at(2, 0))?;
            rank.world().scan(&mut [1u8; 5], amlink_am::Sum)
        });
        let (summary, _) = profile.ranks[1].as_ref().unwrap();
        let counts = |line| {
            let found = summary.lines.iter().filter(|one| one.place == format!("{}:{line}", file!()));
            found.map(|one| [one.local, one.remote].concat()).max().unwrap()
        };
        let expected = [[100, 800, 200, 1600], [0, 0, 1, 8], [1, 16, 2, 32], [0, 0, 1, 4]];
        assert_eq!([0, 1, 2, 3].map(|offset| counts(first + offset)), expected);
        let echo = summary.handlers.iter().find(|handler| handler.name.contains(file!())).unwrap();
        assert_eq!([echo.runs_by_rank, echo.runs_by_coprocessor], if direct { [300, 0] } else { [0, 300] });
        assert_eq!(summary.direct[2], if direct { [2, 20] } else { [0, 0] });
        let mut handlers = profile.ranks.iter().flatten().flat_map(|(summary, _)| &summary.handlers);
        assert!(handlers.any(|handler| handler.delay_ns.is_some()) && summary.received[0][0] >= 100);
        assert!(profile.gaps().is_empty());
    }
}

#[test]
fn a_long_trace_is_cut_and_says_so_while_the_counts_go_on() {
    let profile = profile("cut", Job::threads(1), |rank| (0..110_000).try_for_each(|_| rank.barrier()));
    let (summary, events) = profile.ranks[0].as_ref().unwrap();
    assert!(events.len() <= 100_000 && summary.lines.iter().any(|line| line.waits[0] == 110_000));
    assert!(profile.gaps()[0].contains("cut"));
}
