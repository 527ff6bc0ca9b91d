//! Joining the ranks' steps into one schedule.
//!
//! A *stream* is all that one rank sends to another in one lane. Both ends count its bytes alike, so a position in it ties a send
//! to the handler's time that it caused, to the replies and messages that the handler sent, and to the waits that needed it.
//!
//! The programs and the streams' handlers take turns in the order of the recorded times. An operation depends only on operations
//! that exist already, so the schedule has no cycle. Intervals blur the order of what they add up, and a killed job's traces end
//! at different points. So all may come to wait for each other, and then the earliest goes on without what it waits for.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use amlink_profile::files::{HANDLERS_LANE, Handled, Interval, STEP_LANE};
use rustc_hash::FxHashMap;

use super::steps::{self, FanOut, Resolution, Step, Team};
use super::{Replay, Span};
use crate::schedule::{Dependant, Detail, Kind, MAX_OPERATIONS, Operation, Schedule, too_large};
use crate::{Parameters, Profile, Result};

/// About as many rounds, batches, barriers or parts of sends as a schedule should have, of each. It is simulated in a second.
const BUDGET: u64 = 300_000;
/// A request whose reply lies further than this many replies ahead of a wait is not the one that is waited for.
const REPLIES_AHEAD: f64 = 4.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Actor {
    Stream(usize),
    Program(usize),
}

/// What the receiver handled of a stream in one interval.
struct Entry<'p> {
    interval: &'p Interval,
    handled: &'p Handled,
    /// Its place in the stream, and the stream's records before it.
    start: f64,
    records: f64,
}

#[derive(Clone, Copy)]
struct Message {
    /// Its receive is the next operation.
    send: u32,
    end: f64,
    time: u64,
}

#[derive(Default)]
struct Stream<'p> {
    from: usize,
    to: usize,
    lane: u8,
    entries: Vec<Entry<'p>>,
    messages: Vec<Message>,
    /// The entry and the message that the handlers are at, their position, and the share of that entry's output that is sent.
    entry: usize,
    message: usize,
    handled: f64,
    output: f64,
    /// The position that waits have needed, and the last message that was a reply.
    needed: f64,
    last_reply: Option<Message>,
}

impl Stream<'_> {
    fn sent(&self) -> f64 {
        self.messages.last().map_or(0.0, |message| message.end)
    }

    /// The records in the next so many bytes.
    fn records_in(&self, bytes: f64) -> f64 {
        let before = |position: f64| {
            let entry = self
                .entries
                .get(self.entries.partition_point(|entry| entry.start <= position).checked_sub(1)?)?;
            let share = ((position - entry.start) / entry.handled.bytes.max(1) as f64).min(1.0);
            Some(entry.records + share * entry.handled.records as f64)
        };
        before(self.sent() + bytes)
            .zip(before(self.sent()))
            .map_or(1.0, |(end, start)| (end - start).max(1.0))
    }
}

#[derive(Default)]
struct Program<'p> {
    /// The intervals to come, and the steps that are left of the current one with their recorded times.
    intervals: &'p [Interval],
    steps: VecDeque<(u64, Step<'p>)>,
    teams: Vec<Team>,
    /// What its next operation requires.
    required: Vec<u32>,
    /// Its last send in the handlers' lane, the last receive that its handlers took, and the last of its step's own work.
    anchors: [Option<u32>; 2],
    own_work: Option<u32>,
    /// Its last send to each rank that it has not since waited for, with that send's stream.
    requests: FxHashMap<usize, (u32, usize)>,
    /// The stream that it waits for.
    awaits: Option<usize>,
    /// The numbers in the whole profile of its regions, and the open ones with their spans.
    regions: Vec<usize>,
    open: Vec<(usize, usize)>,
    /// Its barriers so far in each team.
    barriers: FxHashMap<usize, usize>,
}

/// The barriers of one team.
#[derive(Default)]
struct Barriers {
    /// How many are complete, and the operations of the members that are in the next.
    passed: usize,
    posts: Vec<u32>,
}

struct Graph<'p> {
    costs: &'p Parameters,
    resolution: Resolution,
    replay: Replay,
    edges: Vec<(u32, Dependant)>,
    programs: Vec<Program<'p>>,
    streams: Vec<Stream<'p>>,
    stream_numbers: FxHashMap<(usize, usize, u8), usize>,
    barriers: Vec<Barriers>,
    /// Those that can go on, and those that wait. An entry counts only if it has the actor's latest turn.
    ready: BinaryHeap<Reverse<(u64, Actor, u64)>>,
    blocked: BinaryHeap<Reverse<(u64, Actor, u64)>>,
    turns: FxHashMap<(bool, usize), u64>,
}

impl<'p> Graph<'p> {
    fn stream(&mut self, from: usize, to: usize, lane: u8) -> usize {
        *self.stream_numbers.entry((from, to, lane)).or_insert_with(|| {
            self.streams.push(Stream { from, to, lane, ..Stream::default() });
            self.streams.len() - 1
        })
    }

    fn turn(&mut self, actor: Actor) -> &mut u64 {
        let (Actor::Stream(number) | Actor::Program(number)) = actor;
        self.turns.entry((matches!(actor, Actor::Stream(_)), number)).or_default()
    }

    fn queue(&mut self, actor: Actor, time: u64, is_blocked: bool) {
        *self.turn(actor) += 1;
        let entry = Reverse((time, actor, *self.turn(actor)));
        if is_blocked { &mut self.blocked } else { &mut self.ready }.push(entry);
    }

    fn wake_program(&mut self, rank: usize) {
        let time = self.programs[rank].steps.front().map_or(0, |&(time, _)| time);
        self.programs[rank].awaits = None;
        self.queue(Actor::Program(rank), time, false);
    }

    fn add(&mut self, operation: Operation, detail: Detail, required: impl IntoIterator<Item = u32>) -> u32 {
        let schedule = &mut self.replay.schedule;
        let index = schedule.operations.len() as u32;
        schedule.operations.push(operation);
        schedule.details.push(detail);
        self.edges.extend(required.into_iter().map(|earlier| (earlier, Dependant::new(index, false))));
        index
    }

    /// Adds the program's next operation.
    fn then(&mut self, operation: Operation, detail: Detail) -> u32 {
        let required = std::mem::take(&mut self.programs[operation.rank as usize].required);
        let index = self.add(operation, detail, required);
        self.programs[operation.rank as usize].required.push(index);
        index
    }

    /// What the model charges the sender to copy the next so many bytes of a stream.
    fn copying_ns(&self, stream: usize, bytes: f64) -> f64 {
        bytes * self.costs.byte_cost(bytes / self.streams[stream].records_in(bytes))
    }

    /// Adds a message, whose send is the program's next operation unless it has its own `required` ones.
    fn send(
        &mut self,
        number: usize,
        bytes: f64,
        repeats: f32,
        time: u64,
        required: Option<&[Option<u32>]>,
    ) -> Message {
        let (stream, tag) = (&self.streams[number], self.replay.schedule.operations.len() as u32);
        let (from, to, end) = (stream.from as u32, stream.to as u32, stream.sent() + bytes);
        let detail = Detail { records: stream.records_in(bytes) as f32, repeats, ..Detail::PLAIN };
        let operation = Operation { peer: to, tag, ..Operation::new(Kind::Send, from, bytes.round() as u64) };
        let send = match required {
            Some(required) => {
                self.add(Operation { cpu: 1, ..operation }, detail, required.iter().flatten().copied())
            }
            None => self.then(operation, detail),
        };
        let receive = Operation { kind: Kind::Receive, rank: to, peer: from, cpu: 1, ..operation };
        let receive = self.add(receive, Detail::PLAIN, []);
        // It is posted just in time, which keeps the simulator's queues short.
        self.edges.push((send, Dependant::new(receive, true)));
        let (message, stream) = (Message { send, end, time }, &mut self.streams[number]);
        stream.messages.push(message);
        if stream.message + 1 == stream.messages.len() {
            self.queue_stream(number);
        }
        if self.programs[to as usize].awaits == Some(number) {
            self.wake_program(to as usize);
        }
        message
    }

    fn queue_stream(&mut self, number: usize) {
        let stream = &self.streams[number];
        match (stream.entries.get(stream.entry), stream.messages.get(stream.message)) {
            (entry, Some(message)) => {
                let time = message.time.max(entry.map_or(0, |entry| entry.interval.start));
                self.queue(Actor::Stream(number), time, false);
            }
            (Some(entry), None) if stream.output < 1.0 && !entry.handled.sent.is_empty() => {
                self.queue(Actor::Stream(number), steps::time_at(entry.interval, stream.output), true);
            }
            _ => *self.turn(Actor::Stream(number)) += 1,
        }
    }

    /// Lets a stream's handlers take the part of its next message that lies in their current entry.
    fn handle(&mut self, number: usize, time: u64) {
        let stream = &mut self.streams[number];
        let (message, (from, to, lane)) =
            (stream.messages[stream.message], (stream.from, stream.to, stream.lane));
        self.programs[to].anchors[1] = Some(message.send + 1);
        let entry = stream.entries.get(stream.entry).map(|entry| (entry.start, entry.handled));
        let entry_end = entry.map_or(f64::INFINITY, |(start, handled)| start + handled.bytes as f64);
        // Positions are sums of fractions, so ends that are within half a byte of each other are the same.
        let (ends_entry, ends_message) = (message.end >= entry_end - 0.5, message.end <= entry_end + 0.5);
        let before = std::mem::replace(&mut stream.handled, message.end.min(entry_end));
        stream.message += usize::from(ends_message);
        if let Some((start, handled)) = entry {
            let (bytes, whole) = (stream.handled - before, handled.bytes.max(1) as f64);
            let Schedule { operations, details, .. } = &self.replay.schedule;
            let (size, records) =
                (operations[message.send as usize].size as f64, details[message.send as usize].records);
            let beyond_ns = handled.time as f64 / whole - self.costs.byte_cost(size / f64::from(records));
            self.replay.schedule.details[message.send as usize].handlers_ns += (bytes * beyond_ns) as f32;
            // Handlers that feed each other send once for each batch, or their messages would be cut ever finer.
            let (share, batches) = ((stream.handled - start) / whole, self.resolution.batches(handled));
            let share = if lane == HANDLERS_LANE { (share * batches).round() / batches } else { share };
            self.send_output(number, if ends_entry { 1.0 } else { share }, Some(message.send), time);
        }
        if ends_entry {
            (self.streams[number].entry, self.streams[number].output) = (self.streams[number].entry + 1, 0.0);
        }
        if self.programs[from].awaits == Some(number) {
            self.wake_program(from);
        }
    }

    /// Sends the replies and forwarded messages of a stream's current entry, up to a `share` of them.
    fn send_output(&mut self, number: usize, share: f64, cause: Option<u32>, time: u64) {
        let stream = &mut self.streams[number];
        let (more, handled, rank) = (share - stream.output, stream.entries[stream.entry].handled, stream.to);
        stream.output = stream.output.max(share);
        let repeats = match cause {
            Some(cause) if stream.lane != HANDLERS_LANE => {
                self.replay.schedule.details[cause as usize].repeats
            }
            _ => (handled.batches.max(1) as f64 / self.resolution.batches(handled)) as f32,
        };
        for &(to, bytes) in handled.sent.iter().filter(|_| more > 0.0) {
            let (output, bytes) = (self.stream(rank, to, HANDLERS_LANE), more * bytes as f64);
            let sending_ns = self.copying_ns(output, bytes) as f32;
            cause.inspect(|&cause| self.replay.schedule.details[cause as usize].handlers_ns -= sending_ns);
            let message = self.send(output, bytes, repeats, time, Some(&[cause.map(|send| send + 1)]));
            if to == handled.from {
                self.streams[output].last_reply = Some(message);
            }
        }
    }

    fn force_output(&mut self, number: usize, time: u64) {
        let stream = &self.streams[number];
        let batches = self.resolution.batches(stream.entries[stream.entry].handled);
        let share = if stream.lane == HANDLERS_LANE { stream.output + 1.0 / batches } else { 1.0 };
        self.send_output(number, share.min(1.0), stream.messages.last().map(|message| message.send), time);
    }

    /// Makes the steps of a program's next interval. False if it has none.
    fn next_interval(&mut self, rank: usize) -> bool {
        let interval = self.programs[rank].intervals.split_off_first();
        self.set_regions(rank, interval.map_or(&[], |interval| &interval.regions));
        let Some(interval) = interval else { return false };
        let mut sending_ns = 0.0;
        for &(to, lane, bytes) in &interval.sent {
            let stream = self.stream(rank, to, lane);
            sending_ns += self.copying_ns(stream, bytes as f64);
        }
        let program = &mut self.programs[rank];
        program.steps.extend(steps::steps(interval, sending_ns, self.resolution, &mut program.teams));
        true
    }

    fn set_regions(&mut self, rank: usize, regions: &[usize]) {
        let program = &self.programs[rank];
        let regions =
            Vec::from_iter(regions.iter().filter_map(|&region| program.regions.get(region).copied()));
        if !program.intervals.is_empty()
            && program.open.iter().map(|&(region, _)| region).eq(regions.iter().copied())
        {
            return;
        }
        let boundary = Some(self.then(Operation::new(Kind::Calc, rank as u32, 0), Detail::PLAIN));
        let (open, spans) = (&mut self.programs[rank].open, &mut self.replay.spans);
        open.drain(..).for_each(|(_, span)| spans[span].until = boundary);
        for region in regions {
            open.push((region, spans.len()));
            spans.push(Span { rank, region, after: boundary, until: boundary });
        }
    }

    /// Makes a program's next operation require a message of a stream. False if that has yet to be made.
    fn need(&mut self, rank: usize, number: usize, bytes: f64, is_spread: bool, is_forced: bool) -> bool {
        let (program, stream) = (&mut self.programs[rank], &self.streams[number]);
        let target = stream.needed + if is_spread { bytes / 2.0 } else { bytes - 1.0 };
        let mut message =
            stream.messages.get(stream.messages.partition_point(|message| message.end < target));
        // A round is a request and its reply, even if the sizes of replies vary and so the positions do not agree.
        if let Some(&(request, outgoing)) = program.requests.get(&stream.from).filter(|_| is_spread) {
            if !is_forced && self.streams[outgoing].message < self.streams[outgoing].messages.len() {
                program.awaits = Some(outgoing);
                return false;
            }
            let is_answer =
                |reply: &&Message| reply.send > request && reply.end < target + REPLIES_AHEAD * bytes;
            message = stream.last_reply.as_ref().filter(is_answer).or(message);
        }
        if message.is_none() && !is_forced {
            program.awaits = Some(number);
            return false;
        }
        program.required.extend(message.or(stream.messages.last()).map(|message| message.send + 1));
        (stream.lane == HANDLERS_LANE).then(|| program.requests.remove(&stream.from));
        self.streams[number].needed += bytes;
        true
    }

    /// False if the program must wait for other members.
    fn enter_barrier(&mut self, rank: usize, team: usize, repeats: f32, is_forced: bool) -> bool {
        let entered = self.programs[rank].barriers.entry(team).or_default();
        // One that the others have left without it is left out.
        if *entered < self.barriers[team].passed {
            *entered += 1;
            return true;
        }
        if !is_forced {
            let post =
                self.then(Operation::new(Kind::Barrier, rank as u32, 0), Detail { repeats, ..Detail::PLAIN });
            self.barriers[team].posts.push(post);
            if self.barriers[team].posts.len() < self.replay.teams[team].len() {
                return false;
            }
        }
        let (posts, round) =
            (std::mem::take(&mut self.barriers[team].posts), self.replay.rounds.len() as u32);
        let mut members = Vec::new();
        for &post in &posts {
            let operation = &mut self.replay.schedule.operations[post as usize];
            (operation.peer, operation.tag) = (posts.len() as u32, round);
            members.push(operation.rank as usize);
        }
        members.iter().for_each(|&member| self.wake_program(member));
        self.barriers[team].passed += 1;
        self.replay.rounds.push(if is_forced { self.replay.teams.len() } else { team });
        members.sort_unstable();
        self.replay.teams.extend(is_forced.then_some(members));
        self.enter_barrier(rank, team, repeats, false)
    }

    /// What the step did unasked follows the program's last message and the handlers' last.
    fn add_own_work(&mut self, rank: usize, handled: &Handled, share: f64, time: u64) {
        let sent = handled
            .sent
            .iter()
            .map(|&(to, bytes)| (self.stream(rank, to, HANDLERS_LANE), share * bytes as f64));
        let sent = Vec::from_iter(sent);
        let sending_ns: f64 = sent.iter().map(|&(stream, bytes)| self.copying_ns(stream, bytes)).sum();
        let work = Operation::new(Kind::Calc, rank as u32, (share * handled.time as f64 - sending_ns) as u64);
        let mut last = self.add(
            Operation { cpu: 1, ..work },
            Detail::PLAIN,
            self.programs[rank].anchors.into_iter().flatten(),
        );
        for (stream, bytes) in sent {
            last = self.send(stream, bytes, 1.0, time, Some(&[Some(last)])).send;
        }
        self.programs[rank].own_work = Some(last);
    }

    /// Takes a program's next step. False if it must wait.
    fn take_step(&mut self, rank: usize, (time, step): (u64, Step<'_>), is_forced: bool) -> bool {
        match step {
            Step::Compute { time_ns, poll_ns } => {
                let detail = Detail { poll_ns: poll_ns as f32, ..Detail::PLAIN };
                self.then(Operation::new(Kind::Calc, rank as u32, time_ns.round() as u64), detail);
            }
            Step::Send { to, lane, bytes, repeats } => {
                let stream = self.stream(rank, to, lane);
                let (send, program) =
                    (self.send(stream, bytes, repeats, time, None).send, &mut self.programs[rank]);
                program.requests.insert(to, (send, stream));
                program.anchors[0] = if lane == HANDLERS_LANE { Some(send) } else { program.anchors[0] };
            }
            Step::OwnWork { handled, share } => self.add_own_work(rank, handled, share, time),
            Step::Need { lane: STEP_LANE, .. } => {
                let program = &mut self.programs[rank];
                program.required.extend(program.own_work);
            }
            Step::Need { from, lane, bytes, is_spread } => {
                let stream = self.stream(from, rank, lane);
                return self.need(rank, stream, bytes, is_spread, is_forced);
            }
            Step::Barrier { team, repeats } => return self.enter_barrier(rank, team, repeats, is_forced),
        }
        true
    }

    fn run_program(&mut self, rank: usize, is_forced: bool) {
        self.programs[rank].awaits = None;
        if let Some(&step) = self.programs[rank].steps.front() {
            if !self.take_step(rank, step, is_forced) {
                // A barrier is given up only when nothing else is left to give up.
                let is_barrier = matches!(step.1, Step::Barrier { .. });
                return self.queue(
                    Actor::Program(rank),
                    if is_barrier { step.0 | 1 << 63 } else { step.0 },
                    true,
                );
            }
            self.programs[rank].steps.pop_front();
        }
        while self.programs[rank].steps.is_empty() {
            if !self.next_interval(rank) {
                return *self.turn(Actor::Program(rank)) += 1;
            }
        }
        self.wake_program(rank);
    }

    fn run(&mut self) -> Result<()> {
        (0..self.programs.len()).for_each(|rank| self.wake_program(rank));
        (0..self.streams.len()).for_each(|stream| self.queue_stream(stream));
        while self.replay.schedule.operations.len() <= MAX_OPERATIONS {
            let is_forced = self.ready.is_empty();
            let Some(Reverse((time, actor, turn))) = self.ready.pop().or_else(|| self.blocked.pop()) else {
                return Ok(());
            };
            match actor {
                _ if turn != *self.turn(actor) => {}
                Actor::Program(rank) => self.run_program(rank, is_forced),
                Actor::Stream(number) => {
                    if is_forced {
                        self.force_output(number, time)
                    } else {
                        self.handle(number, time)
                    }
                    self.queue_stream(number);
                }
            }
        }
        Err(too_large())
    }
}

/// The members of each team in the profile, and each rank's teams.
fn teams(profile: &Profile, fan_out: &FanOut) -> (Vec<Vec<usize>>, Vec<Vec<Team>>) {
    let (mut members, mut numbers, mut posts) =
        (Vec::<Vec<usize>>::new(), FxHashMap::default(), Vec::<u64>::new());
    let mut of_ranks = vec![Vec::new(); profile.ranks.len()];
    for (summary, trace) in profile.ranks.iter().flatten() {
        for team in &summary.run.teams {
            let number = *numbers.entry(team).or_insert(members.len());
            (number == members.len()).then(|| (members.push(Vec::new()), posts.push(0)));
            // Only those whose files are here can take part.
            members[number].push(summary.rank);
            of_ranks[summary.rank].push(Team { number, stride: 1, passed: 0 });
        }
        // Each barrier that is kept comes with a part of what its interval sends.
        let barriers = trace.iter().flat_map(|one| {
            let sends = fan_out.weight_of_sends(summary.rank, one);
            one.barriers.iter().map(move |&barriers| (barriers, sends))
        });
        for ((team, count), sends) in barriers {
            let sum = &mut posts[of_ranks[summary.rank][team].number];
            *sum = sum.saturating_add(count.saturating_mul(1 + sends));
        }
    }
    let share = (BUDGET / members.len().max(1) as u64).max(1);
    of_ranks.iter_mut().flatten().for_each(|team| team.stride = posts[team.number].div_ceil(share).max(1));
    (members, of_ranks)
}

pub fn build(profile: &Profile, costs: &Parameters) -> Result<Replay> {
    let fan_out = FanOut::of(profile);
    let ((teams, of_ranks), regions) = (teams(profile, &fan_out), profile.region_names());
    let region_numbers: FxHashMap<&str, usize> = regions.iter().map(String::as_str).zip(0..).collect();
    let program = |(rank, teams): (&'_ Option<(amlink_profile::files::Summary, Vec<Interval>)>, _)| {
        let regions = rank.iter().flat_map(|(summary, _)| &summary.run.regions);
        Program {
            teams,
            regions: regions.map(|region| region_numbers[&*region.name]).collect(),
            ..Program::default()
        }
    };
    let programs = profile.ranks.iter().zip(of_ranks).map(program).collect();
    let (schedule, barriers) =
        (Schedule::new(profile.ranks.len() as u64)?, teams.iter().map(|_| Barriers::default()).collect());
    let (rounds, spans, edges, streams, stream_numbers, ready, blocked, turns) = Default::default();
    // Over TCP, a send's share of a system call is mostly spent in a wait, and so is not among the times that are kept.
    let send = if profile.transport().is_network() { costs.send.min(costs.occupancy) } else { costs.send };
    let included_ns = [send, costs.occupancy];
    let mut graph = Graph {
        costs,
        resolution: Resolution::within(BUDGET, profile, &fan_out),
        replay: Replay { schedule, teams, rounds, regions, spans, included_ns },
        edges,
        programs,
        streams,
        stream_numbers,
        barriers,
        ready,
        blocked,
        turns,
    };
    for (summary, trace) in profile.ranks.iter().flatten() {
        graph.programs[summary.rank].intervals = trace;
        for interval in trace {
            for handled in interval.handled.iter().filter(|handled| handled.lane != STEP_LANE) {
                let stream = graph.stream(handled.from, summary.rank, handled.lane);
                let entries = &mut graph.streams[stream].entries;
                let (start, records) = entries.last().map_or((0.0, 0.0), |last| {
                    (last.start + last.handled.bytes as f64, last.records + last.handled.records as f64)
                });
                entries.push(Entry { interval, handled, start, records });
            }
        }
    }
    graph.run()?;
    let Graph { mut replay, mut edges, .. } = graph;
    replay.schedule.details.iter_mut().for_each(|detail| detail.handlers_ns = detail.handlers_ns.max(0.0));
    replay.schedule.barriers = replay.rounds.len() as u32;
    replay.schedule.close(&mut edges)?;
    replay.spans.sort_by_key(|span| (span.region, span.rank));
    Ok(replay)
}
