//! Every algorithm against a sequential answer and against its cost formula, by a pure interpreter.

use amlink_collective::Collective::*;
use amlink_collective::*;
use proptest::prelude::*;

#[allow(missing_docs, reason = "`Space` describes them")]
struct Buffers<'a> {
    input: &'a [u8],
    output: &'a mut [u8],
    scratch: &'a mut [u8],
    element_bytes: usize,
}

impl Buffers<'_> {
    fn range(&self, place: BufferRange) -> std::ops::Range<usize> {
        place.at * self.element_bytes..(place.at + place.len) * self.element_bytes
    }

    fn read(&self, place: BufferRange) -> &[u8] {
        let space = match place.space {
            Space::Input => self.input,
            Space::Output => self.output,
            Space::Scratch => self.scratch,
        };
        &space[self.range(place)]
    }

    fn write(&mut self, place: BufferRange) -> &mut [u8] {
        let range = self.range(place);
        if place.space == Space::Output { &mut self.output[range] } else { &mut self.scratch[range] }
    }

    fn pair(&mut self, from: BufferRange, into: BufferRange) -> (&[u8], &mut [u8]) {
        let (source, target) = (self.range(from), self.range(into));
        let (written, other) = match into.space {
            Space::Output => (&mut *self.output, &*self.scratch),
            Space::Scratch => (&mut *self.scratch, &*self.output),
            Space::Input => unreachable!("no step writes the input"),
        };
        if from.space == into.space {
            let [source, target] = written.get_disjoint_mut([source, target]).expect("the places are apart");
            return (source, target);
        }
        (&if from.space == Space::Input { self.input } else { other }[source], &mut written[target])
    }
}

/// An element is the map x → ax + b on bytes. Composing them is associative and does not commute.
type Element = [u8; 2];

fn apply(operation: Operation, [a, b]: Element, [c, d]: Element) -> Element {
    match operation {
        Operation::Ordered => [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)],
        _ => [a.wrapping_add(c), b.wrapping_add(d)],
    }
}

fn land(operation: Operation, into: &mut [u8], from: &[u8], side: Option<Side>) {
    assert_eq!(into.len(), from.len());
    for (ours, &theirs) in into.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
        *ours = match side {
            None => theirs,
            Some(Side::Left) => apply(operation, theirs, *ours),
            Some(Side::Right) => apply(operation, *ours, theirs),
        };
    }
}

#[derive(Default)]
struct Member {
    schedule: Schedule,
    next: usize,
    started: Vec<Step>,
    spaces: [Vec<u8>; 3],
}

impl Member {
    fn buffers(&mut self) -> Buffers<'_> {
        let [input, output, scratch] = &mut self.spaces;
        Buffers { input, output, scratch, element_bytes: 2 }
    }

    /// Takes steps up to a wait, and checks the promises that `Step` makes.
    fn advance(&mut self, operation: Operation) {
        let touches = |step: &Step| match *step {
            Step::Send { from, .. } => vec![(from, false)],
            Step::Receive { into, .. } => vec![(into, true)],
            Step::Local { from, into, .. } => vec![(from, false), (into, true)],
            Step::Wait => vec![],
        };
        while let Some(&step) =
            self.schedule.steps.get(self.next).filter(|&&step| step != Step::Wait || self.started.is_empty())
        {
            for ((a, writes), (b, written)) in touches(&step)
                .into_iter()
                .flat_map(|a| self.started.iter().flat_map(touches).map(move |b| (a, b)))
            {
                assert!(
                    !(writes || written)
                        || a.space != b.space
                        || a.at.max(b.at) >= (a.at + a.len).min(b.at + b.len)
                );
            }
            assert!(self.started.iter().all(|other| !matches!((step, *other),
                (Step::Send { peer: a, .. }, Step::Send { peer: b, .. }) | (Step::Receive { peer: a, .. }, Step::Receive { peer: b, .. }) if a == b)));
            match step {
                Step::Local { from, into, side } => {
                    let mut buffers = self.buffers();
                    let (from, into) = buffers.pair(from, into);
                    land(operation, into, from, side);
                }
                Step::Wait => {}
                _ => self.started.push(step),
            }
            self.next += 1;
        }
    }
}

/// Runs with no buffering at all: a send ends only with its receive.
fn interpret(members: &mut [Member], operation: Operation) {
    let mut moved = true;
    while std::mem::take(&mut moved) {
        members.iter_mut().for_each(|member| member.advance(operation));
        for sender in 0..members.len() {
            for send in members[sender].started.clone() {
                let Step::Send { peer, from } = send else { continue };
                let found = members[peer]
                    .started
                    .iter()
                    .position(|step| matches!(step, Step::Receive { peer, .. } if *peer == sender));
                let Some(Step::Receive { into, side, .. }) =
                    found.map(|index| members[peer].started.remove(index))
                else {
                    continue;
                };
                let data = members[sender].buffers().read(from).to_vec();
                land(operation, members[peer].buffers().write(into), &data, side);
                members[sender].started.retain(|step| *step != send);
                moved = true;
            }
        }
    }
    assert!(
        members.iter().all(|member| member.started.is_empty() && member.next == member.schedule.steps.len()),
        "stuck"
    );
}

fn check(base: Call<'_>, algorithm: Algorithm, count: usize, seed: usize) {
    let (p, root, collective) = (base.ranks, base.root, base.collective);
    let noise = |a: usize, b: usize| ((seed ^ a << 20 ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u16;
    let offsets =
        |of: &dyn Fn(usize) -> usize| (0..=p).map(|end| (0..end).map(of).sum()).collect::<Vec<usize>>();
    let pair = |from: usize, to: usize| usize::from(noise(from + 99, to)) % (count + 1);
    let tables: Vec<_> =
        (0..p).map(|me| [offsets(&|to| pair(me, to)), offsets(&|from| pair(from, me))]).collect();
    let call = |me: usize| match collective {
        Scatterv | Gatherv if me != root => Call { counts: Counts::Each(pair(0, me)), ..base },
        Scatterv | Gatherv | Allgatherv | ReduceScatter => {
            Call { counts: Counts::Offsets(&tables[0][0]), ..base }
        }
        Alltoallv => Call {
            counts: Counts::Offsets(&tables[me][0]),
            receives: Some(Counts::Offsets(&tables[me][1])),
            ..base
        },
        _ => Call { counts: Counts::Each(if collective == Barrier { 0 } else { count }), ..base },
    };
    let input = |me: usize| -> Vec<Element> {
        let len = Call { in_place: false, ..call(me) }.buffer_lens(me)[usize::from(collective == Bcast)];
        (0..len).map(|i| (noise(me, i) | 1).to_le_bytes()).collect()
    };
    let inputs: Vec<_> = (0..p).map(input).collect();
    let block = |all: &[Element], of: usize, to: usize| {
        all[call(of).counts.offset(to)..call(of).counts.offset(to + 1)].to_vec()
    };
    let sum = |ranks: usize| {
        inputs[..ranks]
            .iter()
            .cloned()
            .reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| apply(base.operation, a, b)).collect())
    };
    let own_at = |me: usize, holds_all: bool| {
        if base.in_place && holds_all { 2 * call(me).counts.offset(me) } else { 0 }
    };

    let mut members: Vec<Member> = (0..p).map(|_| Member::default()).collect();
    for (me, member) in members.iter_mut().enumerate() {
        member.schedule.build(&call(me), algorithm, me);
        let (scratch, [input, output]) = (member.schedule.scratch_len, call(me).buffer_lens(me));
        assert!(scratch <= 2 * call(me).len());
        member.spaces = [input, output, scratch].map(|len| vec![0xee; 2 * len]);
        let at = own_at(
            me,
            matches!(collective, Allgather | Allgatherv)
                || (matches!(collective, Gather | Gatherv) && me == root),
        );
        let bytes = inputs[me].as_flattened();
        member.spaces[usize::from(base.in_place || collective == Bcast)][at..][..bytes.len()]
            .copy_from_slice(bytes);
    }
    interpret(&mut members, base.operation);
    for (me, member) in members.iter().enumerate() {
        let expected = match collective {
            Barrier | Bcast => inputs[root].clone(),
            Scatter | Scatterv => block(&inputs[root], root, me),
            Gather | Gatherv | Reduce if me != root => vec![],
            Gather | Gatherv | Allgather | Allgatherv => inputs.concat(),
            Alltoall | Alltoallv => (0..p).flat_map(|from| block(&inputs[from], from, me)).collect(),
            Reduce | Allreduce => sum(p).unwrap(),
            ReduceScatter => block(&sum(p).unwrap(), me, me),
            Scan | Exscan => sum(me + usize::from(collective == Scan)).unwrap_or_default(),
        };
        let result = &member.spaces[1][own_at(me, matches!(collective, Scatter | Scatterv) && me == root)..];
        assert!(result.starts_with(expected.as_flattened()), "{algorithm:?} at rank {me}: {:?}", call(me));
    }
}

fn every_algorithm() -> impl Iterator<Item = (Collective, Algorithm)> {
    Collective::ALL
        .iter()
        .flat_map(|&collective| collective.algorithms().iter().map(move |&algorithm| (collective, algorithm)))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 12, ..Default::default() })]

    #[test]
    fn every_algorithm_gives_the_sequential_answer_for_1_to_33_ranks(seed: usize, in_place: bool, ordered: bool) {
        for (p, (collective, algorithm)) in (1..=33).flat_map(|p| every_algorithm().map(move |both| (p, both))) {
            let seed = seed.wrapping_mul(2 * p + 1) >> 8;
            let ordered = ordered && (collective != ReduceScatter || algorithm == Algorithm::RecursiveDoubling);
            let call = Call {
                root: if collective.has_root() { seed % p } else { 0 },
                in_place,
                operation: if ordered { Operation::Ordered } else { Operation::BuiltIn },
                row_ranks: 1 + (seed >> 10) % p,
                ..Call::new(collective, p, Counts::Each(0), 2)
            };
            let counts = if collective.has_blocks() { [0, 1, 2, 5] } else { [0, 1, p + 1, 97] };
            check(call, algorithm, counts[(seed >> 20) % 4], seed);
        }
    }

    #[test]
    fn two_phases_follow_any_placement_and_cross_between_hosts_only_at_leaders(seed: usize, in_place: bool, ordered: bool) {
        let two_phase = every_algorithm().filter(|(_, algorithm)| *algorithm == Algorithm::TwoPhase);
        for ((collective, algorithm), p) in two_phase.flat_map(|both| (3..=33).map(move |p| (both, p))) {
            let seed = seed.wrapping_mul(2 * p + 1) >> 8;
            let host = |rank: usize| [rank / 3, rank % 3, rank.isqrt(), (seed >> rank) % 2 + rank % 11][(seed >> 30) % 4];
            let hosts = Some(Hosts::new((0..p).map(host))).filter(Hosts::has_two_levels);
            let call = Call {
                root: if collective.has_root() { seed % p } else { 0 },
                in_place,
                operation: if ordered { Operation::Ordered } else { Operation::BuiltIn },
                hosts: hosts.as_ref(),
                ..Call::new(collective, p, Counts::Each(0), 2)
            };
            check(call, algorithm, if collective.has_blocks() { 2 } else { [1, 7000][(seed >> 20) % 2] }, seed);
            let call = Call { counts: Counts::Each(1), ..call };
            if choose(&call, &Policy { shared_memory: true, ..Policy::default() }).algorithm == algorithm {
                let crosses = |&rank: &usize| {
                    let mut schedule = Schedule::default();
                    schedule.build(&call, algorithm, rank);
                    schedule.steps.iter().any(|step| matches!(*step, Step::Send { peer, .. } if host(peer) != host(rank)))
                };
                let crossing: Vec<usize> = (0..p).filter(crosses).map(host).collect();
                prop_assert!(crossing.iter().all(|one| crossing.iter().filter(|other| *other == one).count() == 1));
            }
        }
    }
}

/// The messages and elements that a rank sends and receives, and the elements that it combines.
fn tally(call: &Call<'_>, algorithm: Algorithm, rank: usize) -> [usize; 3] {
    let (mut schedule, mut sent, mut received, mut combined) = (Schedule::default(), [0, 0], [0, 0], 0);
    schedule.build(call, algorithm, rank);
    for step in schedule.steps {
        match step {
            Step::Send { from, .. } => sent = [sent[0] + 1, sent[1] + from.len],
            Step::Receive { into, .. } => received = [received[0] + 1, received[1] + into.len],
            _ => {}
        }
        if let Step::Receive { into, side: Some(_), .. } | Step::Local { into, side: Some(_), .. } = step {
            combined += into.len;
        }
    }
    [sent[0].max(received[0]), sent[1].max(received[1]), combined]
}

#[test]
fn the_busiest_rank_does_what_the_cost_formula_says() {
    for (p, (collective, algorithm)) in
        [1, 2, 4, 8, 16, 32].into_iter().flat_map(|p| every_algorithm().map(move |both| (p, both)))
    {
        let call = Call::new(collective, p, Counts::Each(if collective == Barrier { 0 } else { 64 }), 1);
        let call = Call { row_ranks: p.min(4), ..call };
        let Cost { formula, messages, bytes_sent, bytes_combined } = cost(&call, algorithm);
        for (index, stated) in [messages, bytes_sent, bytes_combined].into_iter().enumerate() {
            let most = (0..p).map(|rank| tally(&call, algorithm, rank)[index]).max().unwrap() as f64;
            assert!(
                most == stated || (formula.starts_with('≤') && most < stated),
                "{call:?} {algorithm:?}: {most}, {stated}"
            );
        }
    }
}

#[test]
fn a_long_broadcast_cuts_97_bytes_for_16_ranks_into_sevens_a_six_and_two_empty_pieces() {
    let (call, mut schedule) = (Call::new(Bcast, 16, Counts::Each(97), 1), Schedule::default());
    schedule.build(&call, Algorithm::ScatterRing, 0);
    let pieces = schedule
        .steps
        .iter()
        .filter_map(|step| if let Step::Receive { into, .. } = step { Some(into.len) } else { None });
    assert!(pieces.eq([0, 0, 6].into_iter().chain([7; 12])));
}

#[test]
fn one_rank_of_a_million_builds_only_its_own_part() {
    assert_eq!(
        tally(&Call::new(Allreduce, 1 << 20, Counts::Each(1), 8), Algorithm::RecursiveDoubling, 77),
        [20; 3]
    );
}

#[test]
fn the_mpich_rules_change_at_their_thresholds() {
    let policy = Policy::default();
    for (collective, p, last, names) in [
        (Bcast, 8, 12_288, ["binomial", "scatter-recursive-doubling"]),
        (Bcast, 9, 12_288, ["binomial", "scatter-ring"]),
        (Bcast, 8, 524_288, ["scatter-recursive-doubling", "scatter-ring"]),
        (Bcast, 7, 1 << 30, ["binomial", "binomial"]),
        (Allgather, 8, 65_535, ["recursive-doubling", "ring"]),
        (Allgather, 5, 16_383, ["bruck", "ring"]),
        (Alltoall, 8, 256, ["bruck", "scattered"]),
        (Alltoall, 7, 32_768, ["scattered", "pairwise"]),
        (Reduce, 4, 2048, ["binomial", "rabenseifner"]),
        (Allreduce, 5000, 4095, ["recursive-doubling", "rabenseifner"]),
        (ReduceScatter, 4, 131_071, ["recursive-halving", "pairwise"]),
    ] {
        let chosen =
            [last, last + 1].map(|count| choose(&Call::new(collective, p, Counts::Each(count), 1), &policy));
        assert_eq!(chosen.map(|choice| choice.algorithm.name()), names, "{collective:?}");
    }
}
