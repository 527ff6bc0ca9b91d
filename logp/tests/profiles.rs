//! Profiles of real jobs.

use amlink_am::{Handler, Items, Job, Offload, Rank, Result, Transport};
use amlink_logp::{LogGops, Parameters, Profile, Scenario, Schedule};
use amlink_profile::files::{HANDLERS_LANE, Handled, Interval, Need, PROGRAM_LANE, STEP_LANE, THREADS_LANE};
use std::collections::BTreeMap;
use std::time::Duration;

fn profile(name: &str, job: Job, body: impl Fn(&Rank) -> Result<()> + Sync) -> Profile {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    job.profile(&folder).timeout(Duration::from_secs(120)).run(body).unwrap();
    let profile = Profile::read(&folder).unwrap();
    let schedule = Schedule::from_goal(&profile.to_goal()).unwrap();
    LogGops::default().simulate(&schedule).unwrap();
    Scenario::new(Offload::Auto, Parameters::default()).simulate(&schedule).unwrap();
    let [sent, handled] = traffic(&profile);
    assert_eq!(sent, handled, "both ends count a stream alike");
    for line in profile.summaries().flat_map(|summary| &summary.lines) {
        assert!(line.place.starts_with(file!()) || line.place == "(amlink itself)", "{}", line.place);
    }
    profile
}

/// The bytes from each rank to each other in each lane, as senders and as receivers counted them.
fn traffic(profile: &Profile) -> [BTreeMap<(usize, usize, u8), u64>; 2] {
    let [mut sent, mut handled] = [BTreeMap::new(), BTreeMap::new()];
    for (rank, interval) in
        (0..profile.ranks.len()).flat_map(|rank| intervals(profile, rank).iter().map(move |one| (rank, one)))
    {
        interval
            .sent
            .iter()
            .for_each(|&(to, lane, bytes)| *sent.entry((rank, to, lane)).or_default() += bytes);
        for one in &interval.handled {
            one.sent
                .iter()
                .for_each(|&(to, bytes)| *sent.entry((rank, to, HANDLERS_LANE)).or_default() += bytes);
            if one.lane != STEP_LANE {
                *handled.entry((one.from, rank, one.lane)).or_default() += one.bytes;
            }
        }
    }
    [sent, handled]
}

fn intervals(profile: &Profile, rank: usize) -> &[Interval] {
    &profile.ranks[rank].as_ref().unwrap().1
}

/// The replay's time on a machine whose costs dwarf all that was measured.
fn replayed_s(profile: &Profile, set: impl FnOnce(&mut Parameters)) -> f64 {
    let mut scenario = Scenario::new(Offload::Off, Parameters::default());
    set(&mut scenario.parameters);
    profile.replay(&Parameters::default()).unwrap().simulate(&scenario).unwrap().last_ns() / 1e9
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
fn replies_keep_their_sizes_in_the_replay_and_in_goal() {
    for (offload, transport) in
        [(Offload::Off, Transport::Shm), (Offload::On, Transport::Shm), (Offload::Auto, Transport::Tcp)]
    {
        let profile = profile("replies", Job::threads(2).offload(offload).transport(transport), |rank| {
            let fetch = rank.handler((), |(), (), _| Items(vec![0u8; 1_000_000]))?;
            (0..20 * rank.id()).try_for_each(|_| rank.call(fetch, 0, ())?.wait().map(drop))
        });
        // At a millisecond for each byte, the replies take 20,000 s at each end, and the two ends overlap.
        let seconds = replayed_s(&profile, |costs| costs.byte_gap = 1e6);
        assert!((20_000.0..41_000.0).contains(&seconds), "{offload} {transport}: {seconds}");
        let goal = Schedule::from_goal(&profile.to_goal()).unwrap();
        assert!(LogGops { byte_gap: 1e6, ..LogGops::default() }.simulate(&goal).unwrap().last_ns() > 19e12);
    }
}

#[test]
fn round_trips_stay_one_after_another_however_many_are_added_up() {
    let profile = profile("trips", Job::threads(2).offload(Offload::Off), |rank| {
        let echo = rank.handler((), |(), x: u64, _| x)?;
        (0..5000 * rank.id() as u64).try_for_each(|x| rank.call(echo, 0, x)?.wait().map(drop))
    });
    let seconds = replayed_s(&profile, |costs| costs.latency = 1e9);
    assert!((9000.0..10_500.0).contains(&seconds), "{seconds}");
}

#[test]
fn a_chain_of_handlers_that_forward_is_a_chain_in_the_replay() {
    let mut profile = profile("chain", Job::threads(3).offload(Offload::Off), |rank| {
        let (pass, next) = (rank.declare::<Handler<u64, ()>>()?, (rank.id() + 1) % 3);
        rank.define(pass, (), move |(), left, cx| {
            left.checked_sub(1).map_or((), |left| cx.send(pass, next, left))
        })?;
        (0..1).filter(|_| rank.id() == 0).try_for_each(|_| rank.send(pass, 1, 600))
    });
    assert_eq!(
        [(0, 1), (1, 2), (2, 0)].map(|(from, to)| traffic(&profile)[0][&(from, to, HANDLERS_LANE)]),
        [200 * 16; 3]
    );
    // A rank that loses its core in mid-batch may find the next hop there when it returns. With cores enough, each is a batch.
    let intervals = profile.ranks.iter_mut().flatten().flat_map(|(_, intervals)| intervals);
    intervals
        .flat_map(|interval| &mut interval.handled)
        .for_each(|handled| handled.batches = handled.records);
    let seconds = replayed_s(&profile, |costs| costs.latency = 1e9);
    assert!((590.0..660.0).contains(&seconds), "{seconds}");
}

#[test]
fn calls_whose_handler_sends_to_many_ranks_do_not_multiply_the_schedule() {
    const RANKS: usize = 32;
    const CALLS: u64 = 300_000;
    let mut profile = profile("directory", Job::threads(RANKS).offload(Offload::Off), |_| Ok(()));
    // Rank 1 calls rank 0, whose handler replies and tells one of the other ranks.
    let (bytes, forwarded) = (16 * CALLS, (2..RANKS).map(|to| (to, 16 * CALLS / (RANKS as u64 - 2))));
    let sent = forwarded.chain([(1, bytes)]).collect();
    let handled = Handled { from: 1, records: CALLS, batches: CALLS, bytes, sent, ..Handled::default() };
    let caller = Interval {
        operations: CALLS,
        rounds: CALLS,
        sent: vec![(0, PROGRAM_LANE, bytes)],
        needs: vec![Need { from: 0, lane: HANDLERS_LANE, rounds: CALLS, bytes }],
        ..Interval::default()
    };
    let mut busy = [Interval { handled: vec![handled], ..Interval::default() }, caller].into_iter();
    profile.ranks.iter_mut().flatten().for_each(|(_, trace)| *trace = Vec::from_iter(busy.next()));
    let mut scenario = Scenario::new(Offload::Off, Parameters::default());
    scenario.parameters.latency = 1e9;
    let predicted = profile.replay(&Parameters::default()).unwrap().simulate(&scenario).unwrap();
    assert!((0.99..1.01).contains(&(predicted.last_ns() / 2e9 / CALLS as f64)), "{predicted:?}");
    assert!(predicted.events < 5_000_000, "{}", predicted.events);
}

#[test]
fn other_threads_sends_regions_and_teams_are_in_the_trace() {
    let profile = profile("threads", Job::threads(4), |rank| {
        let (drop_it, handle) = (rank.handler((), |(), _: u64, _| ())?, rank.thread_handle());
        let team = rank.world().split(rank.id() % 2, 0)?;
        let _region = rank.region("inner")?;
        std::thread::spawn(move || (0..100).try_for_each(|x| handle.send(drop_it, 0, x))).join().unwrap()?;
        (0..10 + 90 * (rank.id() % 2)).try_for_each(|_| team.barrier())
    });
    assert_eq!(traffic(&profile)[0][&(3, 0, THREADS_LANE)], 100 * 16);
    assert!(profile.ranks[3].as_ref().unwrap().0.run.teams.contains(&vec![1, 3]));
    let mut scenario = Scenario::new(Offload::Off, Parameters::default());
    scenario.parameters.round = 1e12;
    let regions = profile.replay(&Parameters::default()).unwrap().simulate(&scenario).unwrap().regions_ns;
    assert!(regions[0].0 == "inner" && (99e12..110e12).contains(&regions[0].1), "{regions:?}");
}

#[test]
fn a_dense_stream_is_sampled_by_line_and_its_total_is_exact() {
    let first = line!() + 4;
    let profile = profile("dense", Job::threads(2), |rank| {
        let drop_it = rank.handler((), |(), _: u64, _| ())?;
        (0..500_000).try_for_each(|x| {
            rank.send(drop_it, 0, x)?;
            rank.send(drop_it, 1, x)
        })
    });
    let lines = &profile.ranks[0].as_ref().unwrap().0.lines;
    let line = |number| lines.iter().find(|one| one.place == format!("{}:{number}", file!())).unwrap();
    let (local, remote) = (line(first).local, line(first + 1).remote);
    assert_eq!([local[0] + remote[0], local[1] + remote[1]], [1_000_000, 8_000_000]);
    assert!(local[0].abs_diff(remote[0]) < 50_000, "{local:?} {remote:?}");
}

#[test]
fn a_long_run_of_short_waits_is_added_up_and_never_cut() {
    let profile = profile("long", Job::threads(1), |rank| (0..110_000).try_for_each(|_| rank.barrier()));
    let (summary, intervals) = profile.ranks[0].as_ref().unwrap();
    assert!(summary.lines.iter().any(|line| line.waits[0] == 110_000) && profile.gaps().is_empty());
    let barriers: u64 = intervals.iter().flat_map(|one| &one.barriers).map(|&(_, count)| count).sum();
    assert!(barriers >= 110_000 && intervals.len() < 100_000);
}

#[test]
fn a_long_computation_between_short_waits_is_an_interval_of_its_own() {
    let profile = profile("gap", Job::threads(1), |rank| {
        (0..1000).try_for_each(|_| rank.barrier())?;
        let start = std::time::Instant::now();
        while start.elapsed() < Duration::from_millis(20) {}
        (0..1000).try_for_each(|_| rank.barrier())
    });
    let mut barriers = 0;
    let is_gap = |one: &&Interval| {
        barriers += one.barriers.iter().map(|&(_, count)| count).sum::<u64>();
        // One more barrier starts the job.
        barriers == 1001 && one.waits + one.polls == 0 && one.end - one.start >= 19_000_000
    };
    assert!(intervals(&profile, 0).iter().filter(is_gap).count() > 0);
}
