//! LogGOPS against LogGOPSim's times, and against a plain model of its rules that queues every waiting event anew.

use amlink_logp::{LogGops, Schedule};
use proptest::prelude::*;
use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Kind {
    Send,
    Receive,
    Calc,
}

#[derive(Clone, Debug)]
struct Operation {
    rank: usize,
    kind: Kind,
    /// `None` matches any.
    peer: Option<usize>,
    tag: Option<u8>,
    size: u64,
    cpu: u8,
    nic: u8,
    /// Earlier operations of the rank, each with whether its start is enough.
    required: Vec<(usize, bool)>,
}

const RANKS: usize = 4;

fn goal(operations: &[Operation]) -> String {
    let line = |(index, Operation { kind, peer, tag, size, cpu, nic, required, .. }): (usize, &Operation)| {
        let (peer, tag) = (peer.map_or(-1, |peer| peer as i32), tag.map_or(-1, i32::from));
        let mut text = match kind {
            Kind::Send => format!("l{index}: send {size}b to {peer} tag {tag} cpu {cpu} nic {nic}\n"),
            Kind::Receive => format!("l{index}: recv {size}b from {peer} tag {tag} cpu {cpu} nic {nic}\n"),
            Kind::Calc => format!("l{index}: calc {size} cpu {cpu}\n"),
        };
        for (other, on_start) in required {
            text += &format!("l{index} {} l{other}\n", if *on_start { "irequires" } else { "requires" });
        }
        text
    };
    let block = |rank| {
        let own = operations.iter().enumerate().filter(|(_, operation)| operation.rank == rank);
        format!("rank {rank} {{\n{}}}\n", own.map(line).collect::<String>())
    };
    format!("num_ranks {RANKS}\n{}", (0..RANKS).map(block).collect::<String>())
}

/// When each rank finishes, unless something is left over.
fn by_the_letter(model: LogGops, operations: &[Operation]) -> Option<Vec<f64>> {
    // By rank; then 0 for a CPU, 1 for a sending NIC and 2 for a receiving one; and then which.
    let mut clocks = HashMap::<(usize, u8, u8), f64>::new();
    let [mut queued, mut started, mut done] = [0; 3].map(|_| vec![false; operations.len()]);
    let (mut events, mut numbers) = (Vec::<(f64, u32, usize, bool)>::new(), 0..);
    let (mut posted, mut kept) = (Vec::<usize>::new(), Vec::<usize>::new());
    let needs = |index: usize, arrives: bool| match &operations[index] {
        Operation { peer: Some(to), cpu, nic, .. } if arrives => [(*to, 0, *cpu), (*to, 2, *nic)],
        Operation { kind: Kind::Send, rank, cpu, nic, .. } => [(*rank, 0, *cpu), (*rank, 1, *nic)],
        Operation { rank, cpu, .. } => [(*rank, 0, *cpu); 2],
    };
    let fits = |send: usize, receive: usize| {
        let (send, receive) = (&operations[send], &operations[receive]);
        send.peer == Some(receive.rank)
            && receive.peer.is_none_or(|peer| peer == send.rank)
            && (receive.tag.is_none() || receive.tag == send.tag)
    };
    loop {
        let free = |index, arrives| needs(index, arrives).map(|clock| *clocks.get(&clock).unwrap_or(&0.0));
        let is_met = |&(other, on_start): &(usize, bool)| if on_start { started[other] } else { done[other] };
        let mut ready = Vec::from_iter(
            (0..operations.len()).filter(|&one| !queued[one] && operations[one].required.iter().all(is_met)),
        );
        ready.sort_by_key(|&index| (operations[index].rank, operations[index].kind as u8));
        for index in ready {
            queued[index] = true;
            events.push((free(index, false)[0].max(free(index, false)[1]), numbers.next()?, index, false));
        }
        let Some(first) = (0..events.len()).min_by(|&a, &b| events[a].partial_cmp(&events[b]).unwrap())
        else {
            break;
        };
        let (time, number, index, arrives) = events.swap_remove(first);
        let (Operation { kind, size, .. }, [cpu, nic]) = (&operations[index], needs(index, arrives));
        let (free, bytes) =
            (free(index, arrives)[0].max(free(index, arrives)[1]), size.saturating_sub(1) as f64);
        if *kind != Kind::Receive && free > time {
            events.push((free, number, index, arrives));
            continue;
        }
        started[index] = true;
        let matched = match kind {
            Kind::Calc => {
                clocks.insert(cpu, time + *size as f64);
                done[index] = true;
                None
            }
            Kind::Receive => {
                let send = kept.iter().position(|&send| fits(send, index)).map(|place| kept.remove(place));
                posted.extend(send.is_none().then_some(index));
                send.map(|send| (send, index))
            }
            Kind::Send => {
                let each =
                    if arrives { model.byte_overhead.max(model.byte_gap) } else { model.byte_overhead };
                clocks.insert(cpu, time + model.overhead + bytes * each);
                clocks.insert(nic, time + model.gap + bytes * model.byte_gap);
                if !arrives {
                    done[index] = *size as f64 <= model.eager_bytes;
                    events.push((time + model.overhead + model.latency, numbers.next()?, index, true));
                    continue;
                }
                let receive =
                    posted.iter().position(|&receive| fits(index, receive)).map(|place| posted.remove(place));
                kept.extend(receive.is_none().then_some(index));
                receive.map(|receive| (index, receive))
            }
        };
        if let Some((send, receive)) = matched {
            (done[send], done[receive]) = (true, true);
            for clock in
                needs(send, false).into_iter().filter(|_| operations[send].size as f64 > model.eager_bytes)
            {
                clocks.insert(clock, clocks[&clock].max(time));
            }
        }
    }
    let finish = |rank| {
        clocks
            .iter()
            .filter(|(clock, _)| (clock.0, clock.1) == (rank, 0))
            .map(|(_, &time)| time)
            .fold(0.0, f64::max)
    };
    (done.iter().all(|&done| done) && kept.is_empty()).then(|| (0..RANKS).map(finish).collect())
}

/// A message with its receive, or a calc. Each may wait for earlier operations of its rank, so most schedules finish.
fn schedule() -> impl Strategy<Value = Vec<Operation>> {
    let rarely = || prop_oneof![5 => Just(0u8), 1 => Just(1)];
    let required = || proptest::collection::vec((any::<proptest::sample::Index>(), any::<bool>()), 0..3);
    let step =
        (0..RANKS, 0..=RANKS, 0..6u64, [rarely(), rarely(), rarely()], 0..24, [required(), required()]);
    proptest::collection::vec(step, 0..50).prop_map(|steps| {
        let mut all: Vec<Operation> = Vec::new();
        for (rank, to, size, [cpu, nic, tag], wildcard, required) in steps {
            let first = Operation {
                rank,
                kind: Kind::Send,
                peer: Some(to),
                tag: Some(tag),
                size,
                cpu,
                nic,
                required: Vec::new(),
            };
            let (peer, tag) = (Some(rank).filter(|_| wildcard != 0), first.tag.filter(|_| wildcard != 1));
            let new = match to {
                RANKS => vec![Operation { kind: Kind::Calc, ..first }],
                _ => vec![
                    Operation { tag, ..first.clone() },
                    Operation { rank: to, kind: Kind::Receive, peer, tag, ..first },
                ],
            };
            let before = all.len();
            for (mut operation, required) in new.into_iter().zip(required) {
                let own = Vec::from_iter((0..before).filter(|&index| all[index].rank == operation.rank));
                let picks = required.iter().filter(|_| !own.is_empty());
                operation.required = picks.map(|(pick, on_start)| (*pick.get(&own), *on_start)).collect();
                all.push(operation);
            }
        }
        all
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_random_schedule_finishes_when_the_rules_say(operations in schedule(), times in [0..4u8, 0..4, 0..6, 0..3, 0..3, 2..7]) {
        let [latency, overhead, gap, byte_gap, byte_overhead, eager_bytes] = times.map(f64::from);
        let model = LogGops { latency, overhead, gap, byte_gap, byte_overhead, eager_bytes };
        let outcome = model.simulate(&Schedule::from_goal(&goal(&operations)).unwrap());
        prop_assert_eq!(outcome.ok().map(|outcome| outcome.finish_ns), by_the_letter(model, &operations));
    }
}

#[test]
fn a_pipeline_finishes_when_it_does_in_loggopsim() {
    let relay =
        (0..4).map(|n| format!("in{n}: recv 1024b from 0\nout{n}: send 1024b to 2\nout{n} requires in{n}\n"));
    let (source, sink) = ("send 1024b to 1\n".repeat(4), "recv 1024b from 1\n".repeat(4));
    let text = format!(
        "num_ranks 3 rank 0 {{ {source} }} rank 1 {{ {} }} rank 2 {{ {sink} }}",
        relay.collect::<String>()
    );
    let outcome = LogGops::default().simulate(&Schedule::from_goal(&text).unwrap()).unwrap();
    assert_eq!(outcome.finish_ns, [22914.0, 46190.0, 56828.0]);
}
