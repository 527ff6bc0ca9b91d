//! The two models against times worked out by hand, and LogGOPS against its rules followed to the letter.

use amlink_logp::{LogGops, Machine, Offload, Parameters, Scenario, Schedule, Transport};
use proptest::prelude::*;

fn finish(model: LogGops, text: &str) -> Vec<f64> {
    model.simulate(&Schedule::from_goal(text).unwrap()).unwrap().finish_ns
}

fn refusal(text: &str) -> String {
    Schedule::from_goal(text)
        .and_then(|schedule| LogGops::default().simulate(&schedule))
        .unwrap_err()
        .to_string()
}

const EXCHANGE: &str = "num_ranks 2\nrank 0 {\n a: calc 1000\n b: send 65b to 1 tag 3\n b requires a\n}\nrank 1 {\n recv 65b from -1 tag -1\n}\n";

#[test]
fn a_message_costs_two_overheads_a_latency_and_its_bytes() {
    assert_eq!(
        finish(LogGops::default(), EXCHANGE),
        [2500.0, 1000.0 + 1500.0 + 2500.0 + 1500.0 + 64.0 * 6.0]
    );
    assert_eq!(finish(LogGops::default(), &EXCHANGE.replace("65b", "0b")), [2500.0, 6500.0]);
    let late = EXCHANGE.replace(" recv", " w: calc 90000\n r requires w\n r: recv");
    assert_eq!(finish(LogGops { eager_bytes: 64.0, ..LogGops::default() }, &late)[0], 90_000.0);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let forms = [
        EXCHANGE.replace('\n', "\r\n"),
        EXCHANGE.replace('\n', "\r"),
        EXCHANGE.replace(' ', "\t").trim_end().into(),
        EXCHANGE.replace('\n', " // tag 7 }\n"),
        EXCHANGE.replace(": ", " /* a\n b */:").replace("\n}", "}"),
        EXCHANGE.replace(" b:", " tag:").replace("b requires", "tag requires"),
    ];
    forms.iter().for_each(|form| assert_eq!(finish(LogGops::default(), form), [2500.0, 6884.0], "{form}"));
}

#[test]
fn a_fault_is_named_by_rank_label_and_line() {
    for (from, to, expected) in [
        ("b requires a", "b requires a\n a irequires b", ": it is in a cycle"),
        (
            "tag -1",
            "tag 4",
            "rank 1, line 8: no message matches the receive from -1 with tag 4; rank 0, label b, line 4: no receive",
        ),
        ("to 1", "to 2", "rank 0, label b, line 4: expected a rank from 0 to 1, and found `2`"),
        ("65b to", "65 to", "rank 0, label b, line 4: expected a size from 0b"),
        ("calc", "clac", "rank 0, label a, line 3: expected `send`"),
        ("requires a", "requires z", "rank 0, line 5: the rank has no label `z`"),
        (" b:", " a:", "rank 0, label a, line 4: the rank has this label already"),
        ("rank 1", "rank 0", "rank 0, line 7: the rank has a block already"),
        ("-1\n}\n", "-1 /* }", "a comment that does not end"),
        ("-1\n}\n", "-1", "the end of the file"),
        ("num_ranks 2", "num_ranks 99999999", "line 1: there can be 1 to 4194304 ranks"),
    ] {
        let message = refusal(&EXCHANGE.replace(from, to));
        assert!(message.contains(expected), "{message}");
    }
}

/// The rules for eager sends to receives that are all posted at once, with every waiting event queued anew.
fn by_the_letter(model: LogGops, ranks: usize, sends: &[(usize, usize, u64)]) -> Vec<f64> {
    let (mut cpu, mut nics) = (vec![0f64; ranks], vec![[0f64; 2]; ranks]);
    let mut events: Vec<(f64, usize, bool)> = (0..sends.len()).map(|number| (0.0, number, false)).collect();
    while let Some(first) = (0..events.len()).min_by(|&a, &b| events[a].partial_cmp(&events[b]).unwrap()) {
        let (time, number, arrives) = events.swap_remove(first);
        let ((from, to, size), side) = (sends[number], usize::from(arrives));
        let (rank, bytes) = ([from, to][side], size.saturating_sub(1) as f64);
        if cpu[rank].max(nics[rank][side]) > time {
            events.push((cpu[rank].max(nics[rank][side]), number, arrives));
            continue;
        }
        cpu[rank] = time
            + model.overhead
            + bytes * [model.byte_overhead, model.byte_overhead.max(model.byte_gap)][side];
        nics[rank][side] = time + model.gap + bytes * model.byte_gap;
        events.extend((!arrives).then_some((time + model.overhead + model.latency, number, true)));
    }
    cpu
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn queueing_only_the_first_that_waits_changes_no_time(
        mut sends in proptest::collection::vec((0..5usize, 0..5usize, 0..4u64), 0..80),
        times in [0..4u8, 0..4, 0..6, 0..3, 0..3],
    ) {
        let [latency, overhead, gap, byte_gap, byte_overhead] = times.map(f64::from);
        let model = LogGops { latency, overhead, gap, byte_gap, byte_overhead, ..LogGops::default() };
        sends.sort_by_key(|send| send.0);
        let block = |rank: usize| {
            let out = sends.iter().filter(|send| send.0 == rank).map(|(_, to, size)| format!("send {size}b to {to}\n"));
            let back = sends.iter().filter(|send| send.1 == rank).map(|(from, ..)| format!("recv 9b from {from}\n"));
            format!("rank {rank} {{ {} }}", out.chain(back).collect::<String>())
        };
        let text = format!("num_ranks 5 {}", (0..5).map(block).collect::<String>());
        prop_assert_eq!(finish(model, &text), by_the_letter(model, 5, &sends));
    }

    #[test]
    fn no_text_makes_the_reader_panic(cut in 0..EXCHANGE.len(), noise in "[ -~é\\n]{0,6}") {
        let text = format!("{}{noise}{}", &EXCHANGE[..cut], &EXCHANGE[cut..]);
        let outcome = Schedule::from_goal(&text).and_then(|schedule| LogGops::default().simulate(&schedule));
        prop_assert!(outcome.map_or_else(|error| error.to_string().contains("line "), |outcome| outcome.events > 0));
    }
}

fn costs() -> Parameters {
    let mut costs = Parameters::default();
    (costs.send, costs.occupancy, costs.latency, costs.wake, costs.switch) = (10.0, 20.0, 100.0, 500.0, 7.0);
    costs
}

#[test]
fn a_busy_rank_answers_at_its_poll_or_once_its_co_processor_is_awake() {
    let text = "num_ranks 2 rank 0 { c: calc 1000  s: send 0b to 1  recv 0b from 1  s requires c }
                rank 1 { calc 100000  r: recv 0b from 0 cpu 1  s: send 0b to 0 cpu 1  s requires r }";
    let (schedule, trip) = (Schedule::from_goal(text).unwrap(), 2.0 * costs().one_way(0));
    for (offload, poll_ns, cores, delay, target) in [
        (Offload::Off, 0.0, 2, 100_000.0 - 1110.0, 100_030.0),
        (Offload::Off, 4000.0, 2, 4000.0 - 1110.0, 100_030.0),
        (Offload::Auto, 0.0, 2, 500.0, 100_030.0),
        (Offload::Auto, 0.0, 4, 500.0, 100_000.0),
        (Offload::On, 0.0, 4, 0.0, 100_000.0),
    ] {
        let mut scenario = Scenario::new(offload, costs());
        (scenario.poll_ns, scenario.cores) = (poll_ns, cores);
        assert_eq!(
            scenario.simulate(&schedule).unwrap().finish_ns,
            [1000.0 + trip + delay, target],
            "{scenario:?}"
        );
    }
}

#[test]
fn ranks_on_one_core_take_turns() {
    let mut scenario = Scenario::new(Offload::Off, costs());
    scenario.cores = 1;
    let schedule = Schedule::from_goal("num_ranks 2 rank 0 { calc 100 } rank 1 { calc 100 }").unwrap();
    assert_eq!(scenario.simulate(&schedule).unwrap().finish_ns, [100.0, 207.0]);
}

#[test]
fn a_machine_file_comes_back_whole_and_a_bad_edit_is_named() {
    let mut machine = Machine::default();
    machine.set(Transport::Tcp, Offload::On, &[costs(), Parameters::default(), costs()]);
    let text = machine.to_toml();
    assert_eq!(Machine::from_toml(&text).unwrap(), machine);
    let edited =
        Machine::from_toml(&text.replacen("wake = 500.0", "wake = 9", 1).replace('\n', "\r\n")).unwrap();
    assert_eq!(edited.parameters(Transport::Tcp, Offload::On).unwrap().wake, 9.0);
    assert!(
        edited
            .parameters(Transport::Shm, Offload::On)
            .unwrap_err()
            .to_string()
            .contains("[parameters.shm.on]")
    );
    for (from, to, expected) in [
        ("format = 1", "format = 2", "format 2"),
        ("wake = 500.0", "woke = 500.0", "woke"),
        ("wake = 500.0", "wake = -1", "wake must be"),
        ("tcp.on", "tcp.always", "off, auto or on"),
    ] {
        assert!(
            Machine::from_toml(&text.replacen(from, to, 1)).unwrap_err().to_string().contains(expected),
            "{to}"
        );
    }
}
