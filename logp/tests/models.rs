//! The two models against times worked out by hand.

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
        EXCHANGE.replace("65b", "65 b"),
        EXCHANGE.replace("tag 3", "tag -1"),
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

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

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
        // The caller idles for 1 µs before it counts as blocked, and a new account has credit for 70 µs.
        (Offload::Auto, 0.0, 2, 70_000.0 - 100.0 + 500.0, 100_030.0),
        (Offload::Auto, 4000.0, 2, 4000.0 - 1110.0, 100_030.0),
        (Offload::Auto, 0.0, 4, 0.0, 100_000.0),
        (Offload::On, 0.0, 2, 500.0, 100_030.0),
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

fn run(offload: Offload, costs: Parameters, text: &str) -> Vec<f64> {
    Scenario::new(offload, costs).simulate(&Schedule::from_goal(text).unwrap()).unwrap().finish_ns
}

#[test]
fn with_auto_a_message_that_nobody_waits_for_wakes_no_co_processor() {
    let text = "num_ranks 2 rank 0 { s: send 0b to 1  c: calc 900000  c requires s } rank 1 { calc 800000  recv 0b from 0 }";
    let mut costs = costs();
    costs.interrupt = 3000.0;
    assert_eq!(run(Offload::Auto, costs, text)[1], 800_020.0);
    assert_eq!(run(Offload::On, costs, text)[1], 803_020.0);
    // The first tick that has seen no call for a whole tick serves it.
    let forwarded = "num_ranks 3 rank 0 { s: send 0b to 1  c: calc 90000000  c requires s }
        rank 1 { calc 90000000  r: recv 0b from 0 cpu 1  s: send 0b to 2 cpu 1  s requires r }
        rank 2 { recv 0b from 1 }";
    assert_eq!(run(Offload::Auto, costs, forwarded)[2], 4e6 + 20.0 + 130.0);
}

#[test]
fn a_sender_waits_for_room_at_a_rank_that_computes() {
    let text = |bytes: u64| {
        format!("num_ranks 2 rank 0 {{ send {bytes}b to 1 }} rank 1 {{ calc 1000000  recv {bytes}b from 0 }}")
    };
    assert!(run(Offload::Off, costs(), &text(1 << 20))[0] < 100.0);
    assert!(run(Offload::Off, costs(), &text(2 << 20))[0] > 1e6);
    assert!(run(Offload::Auto, costs(), &text(2 << 20))[0] < 1e5);
    let flood = |count: usize| {
        let (sends, receives) = ("send 1024b to 1\n".repeat(count), "recv 1024b from 0\n".repeat(count));
        run(
            Offload::Off,
            costs(),
            &format!("num_ranks 2 rank 0 {{ {sends} }} rank 1 {{ calc 1000000 {receives} }}"),
        )[0]
    };
    assert!(flood(64) == 640.0 && flood(65) > 1e6);
}

#[test]
fn a_byte_costs_what_was_measured_at_its_size() {
    let mut costs = Parameters::default();
    (costs.byte_gap, costs.factor_2k, costs.factor_32k, costs.factor_32m) = (0.5, 4.0, 2.0, 3.0);
    let sizes = [0, 2 << 10, 8 << 10, 32 << 10, 4 << 20, 32 << 20, 1 << 30];
    assert_eq!(sizes.map(|bytes: u32| costs.byte_cost(bytes.into())), [2.0, 2.0, 1.5, 1.0, 0.5, 1.5, 1.5]);
    assert_eq!(costs.one_way(8 << 10), 1.5 * 8192.0);
}

#[test]
fn a_shared_allreduce_is_a_copy_a_round_of_flags_and_a_pass_over_the_others_data() {
    use amlink_collective::{Call, Collective, Counts};
    let mut costs = costs();
    (costs.round, costs.stage_start, costs.stage) = (100.0, 9.0, 0.5);
    let schedule =
        Schedule::of_collectives(&[(Call::new(Collective::Allreduce, 4, Counts::Each(8), 8), None)]).unwrap();
    let outcome = Scenario::new(Offload::Off, costs).simulate(&schedule).unwrap();
    assert_eq!(outcome.finish_ns, [2.0 * 9.0 + 64.0 * 0.5 + 2.0 * 100.0 + 3.0 * 64.0 * 0.5; 4]);
    assert!(LogGops::default().simulate(&schedule).unwrap_err().to_string().contains("shared memory"));
}

#[test]
fn ranks_on_one_core_take_turns() {
    let mut scenario = Scenario::new(Offload::Off, costs());
    scenario.cores = 1;
    let schedule = Schedule::from_goal("num_ranks 2 rank 0 { calc 100 } rank 1 { calc 100 }").unwrap();
    assert_eq!(scenario.simulate(&schedule).unwrap().finish_ns, [100.0, 207.0]);
    // A switch that is longer than a slice.
    scenario.parameters.switch = 4294967296.0;
    let schedule =
        Schedule::from_goal("num_ranks 2 rank 0 { calc 9000000 } rank 1 { calc 9000000 }").unwrap();
    assert!(scenario.simulate(&schedule).unwrap().last_ns() < 20.0 * scenario.parameters.switch);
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
        ("format = 2", "format = 3", "format 3"),
        ("wake = 500.0\n", "", "missing field `wake`"),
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
