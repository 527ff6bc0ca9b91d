//! Spreading what an interval counted over that interval, as steps of the program's.
//!
//! An interval says how often the program sent and then waited, and each such round becomes sends and a wait. If the whole
//! profile has more rounds than a schedule should, one round stands for several in a row.

use amlink_profile::files::{HANDLERS_LANE, Handled, Interval, STEP_LANE, THREADS_LANE};
use rustc_hash::FxHashMap;

use crate::Profile;

/// What an interval sends with no wait goes in at most this many parts.
const PARTS: u64 = 8;
/// All the parts that rounds cut sends and a step's own work into come to about this many budgets at most.
const BUDGETS_OF_PARTS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step<'p> {
    /// It has a poll each `poll_ns`, unless that is 0.
    Compute {
        time_ns: f64,
        poll_ns: f64,
    },
    Send {
        to: usize,
        lane: u8,
        bytes: f64,
        repeats: f32,
    },
    /// A share of the work that the rank's step did with no record to cause it.
    OwnWork {
        handled: &'p Handled,
        share: f64,
    },
    /// A wait for these further bytes. If it `is_spread`, the profile has only the total of several such waits.
    Need {
        from: usize,
        lane: u8,
        bytes: f64,
        is_spread: bool,
    },
    /// A barrier of the team with this number in the whole profile.
    Barrier {
        team: usize,
        repeats: f32,
    },
}

/// A rank's team, and which of its barriers are kept.
#[derive(Clone, Copy)]
pub struct Team {
    pub number: usize,
    /// One barrier in this many stands for them all. Every member keeps the same ones.
    pub stride: u64,
    pub passed: u64,
}

/// For each sender, receiver and lane, the most ranks that the receiver's handlers sent to in one interval. In a schedule, each
/// part of a send causes a message to every one of them.
pub struct FanOut(FxHashMap<(usize, usize, u8), u64>);

impl FanOut {
    pub fn of(profile: &Profile) -> Self {
        let mut most = FxHashMap::default();
        for (rank, interval) in intervals(profile) {
            // What the handlers' lane causes is sent once for each batch, however many parts come.
            for handled in
                interval.handled.iter().filter(|one| one.lane != HANDLERS_LANE && one.sent.len() > 1)
            {
                let most: &mut u64 = most.entry((handled.from, rank, handled.lane)).or_default();
                *most = (*most).max(handled.sent.len() as u64);
            }
        }
        Self(most)
    }

    /// What one part of a send counts for in a budget.
    fn weight(&self, from: usize, to: usize, lane: u8) -> u64 {
        self.0.get(&(from, to, lane)).copied().unwrap_or(1)
    }

    /// The same for one part of each of an interval's sends.
    pub fn weight_of_sends(&self, rank: usize, interval: &Interval) -> u64 {
        interval.sent.iter().map(|&(to, lane, _)| self.weight(rank, to, lane)).sum()
    }
}

fn intervals(profile: &Profile) -> impl Iterator<Item = (usize, &Interval)> {
    profile.ranks.iter().flatten().flat_map(|(summary, trace)| trace.iter().map(|one| (summary.rank, one)))
}

/// How finely a profile is replayed.
#[derive(Clone, Copy)]
pub struct Resolution {
    /// One round or batch in this many is kept.
    stride: u64,
    parts: u64,
}

impl Resolution {
    /// The finest that gives about so many rounds and batches, and as many parts of sends.
    pub fn within(budget: u64, profile: &Profile, fan_out: &FanOut) -> Self {
        let (mut turns, mut sends, mut all_parts) = (0u64, 0, 0u64);
        for (rank, interval) in intervals(profile) {
            let forwarded = interval.handled.iter().filter(|handled| handled.lane == HANDLERS_LANE);
            let batches = forwarded.map(|handled| handled.batches.saturating_mul(handled.sent.len() as u64));
            let rounds = interval
                .needs
                .iter()
                .map(|need| need.rounds)
                .fold(0, u64::saturating_add)
                .max(interval.rounds);
            // A round has a part of what goes to each rank, unless there are too few operations for that.
            let parts = interval.rounds.saturating_mul(interval.sent.len() as u64).min(interval.operations);
            turns = batches.chain([rounds.max(parts)]).fold(turns, u64::saturating_add);
            sends += fan_out.weight_of_sends(rank, interval);
            all_parts = all_parts.saturating_add(parts_in_rounds(rank, interval, fan_out));
        }
        let stride = turns.max(all_parts / BUDGETS_OF_PARTS).div_ceil(budget).max(1);
        Self { stride, parts: (budget / sends.max(1)).clamp(1, PARTS) }
    }

    /// The batches that are kept of those in which some records were handled.
    pub fn batches(self, handled: &Handled) -> f64 {
        handled.batches.div_ceil(self.stride).max(1) as f64
    }
}

/// If a round sends to only some ranks, what goes to a rank that is waited for goes just before each wait of this need.
fn leader(interval: &Interval, to: usize, lane: u8) -> Option<usize> {
    let takes_turns = interval.rounds > 1
        && interval.operations < interval.rounds.saturating_mul(interval.sent.len() as u64);
    let needs =
        interval.needs.iter().enumerate().filter(|(_, need)| need.from == to && need.lane != STEP_LANE);
    (takes_turns && lane != THREADS_LANE)
        .then(|| needs.max_by_key(|(_, need)| need.rounds))?
        .map(|(index, _)| index)
}

/// The parts of an interval's sends and own work, if every round is kept.
fn parts_in_rounds(rank: usize, interval: &Interval, fan_out: &FanOut) -> u64 {
    let rounds = if interval.needs.is_empty() { 0 } else { interval.rounds };
    let sent = interval.sent.iter().filter(|sent| sent.1 != THREADS_LANE).map(|&(to, lane, bytes)| {
        let most = leader(interval, to, lane).map_or(bytes.div_ceil(8), |index| interval.needs[index].rounds);
        rounds.min(most).saturating_mul(fan_out.weight(rank, to, lane))
    });
    let own = interval.handled.iter().filter(|handled| handled.lane == STEP_LANE);
    sent.chain(own.map(|handled| rounds.saturating_mul(1 + handled.sent.len() as u64)))
        .fold(0, u64::saturating_add)
}

/// The recorded time at a share of an interval.
pub fn time_at(interval: &Interval, share: f64) -> u64 {
    interval.start.saturating_add((share * interval.end.saturating_sub(interval.start) as f64) as u64)
}

/// The steps of an interval in order, each with its recorded time. `sending_ns` of its computing were the sends' own.
pub fn steps<'p>(
    interval: &'p Interval,
    sending_ns: f64,
    Resolution { stride, parts }: Resolution,
    teams: &mut [Team],
) -> Vec<(u64, Step<'p>)> {
    let (real, mut placed) = (if interval.needs.is_empty() { 0 } else { interval.rounds.max(1) }, Vec::new());
    let kept = real.div_ceil(stride);
    let (repeats, at) =
        (real as f32 / kept.max(1) as f32, |round: u64, of: u64| (round + 1) as f64 / of as f64);

    // Each need is in some of the rounds. Those of different ranks take turns, so that each round has its share.
    let count = |rounds: u64| rounds.div_ceil(stride).clamp(1, kept);
    let turns = interval.needs.iter().enumerate().flat_map(|(index, need)| {
        (0..count(need.rounds)).map(move |turn| ((turn as f64 + 0.5) / count(need.rounds) as f64, index))
    });
    let mut turns = Vec::from_iter(turns);
    turns.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut led, mut others) = (vec![Vec::new(); interval.needs.len()], Vec::new());
    for &sent in &interval.sent {
        leader(interval, sent.0, sent.1).map_or(&mut others, |index| &mut led[index]).push(sent);
    }
    for (turn, &(_, index)) in turns.iter().enumerate() {
        let (need, round) = (&interval.needs[index], ((turn as u64 + 1) * kept - 1) / turns.len() as u64);
        let (parts, share) = (count(need.rounds) as f64, at(round, kept));
        let send = |&(to, lane, bytes): &(usize, u8, u64)| Step::Send {
            to,
            lane,
            bytes: bytes as f64 / parts,
            repeats,
        };
        placed.extend(led[index].iter().map(|sent| (share, send(sent))));
        let (from, lane, bytes) = (need.from, need.lane, need.bytes as f64 / parts);
        placed.push((share, Step::Need { from, lane, bytes, is_spread: real > 1 }));
    }

    let mut barriers = 0;
    for &(team, count) in &interval.barriers {
        let Team { number, stride, passed } = &mut teams[team];
        let before = std::mem::replace(passed, passed.saturating_add(count));
        let step = Step::Barrier { team: *number, repeats: *stride as f32 };
        let kept = before.div_ceil(*stride)..passed.div_ceil(*stride);
        barriers = barriers.max(kept.end - kept.start);
        placed.extend(kept.map(|nth| (at(nth * *stride - before, count), step)));
    }

    // With no wait among them, the last of the other sends is where it was seen to be.
    let (most_parts, parts) =
        (parts, interval.operations.clamp(1, parts).next_multiple_of(kept.max(barriers).max(1)));
    let is_alone = kept.max(barriers) <= 1 && interval.computed > 0;
    let span = if is_alone { 1.0 - (interval.after as f64 / interval.computed as f64).min(1.0) } else { 1.0 };
    for (to, lane, bytes) in others {
        // Other threads' sends are not counted as operations, and no record is shorter than a word.
        let parts = if lane == THREADS_LANE { most_parts } else { parts }.min(bytes.div_ceil(8));
        let step = Step::Send { to, lane, bytes: bytes as f64 / parts as f64, repeats: repeats.max(1.0) };
        placed.extend((0..parts).map(|part| (span * at(part, parts), step)));
    }

    for handled in interval.handled.iter().filter(|handled| handled.lane == STEP_LANE) {
        let parts = if kept <= 1 && interval.computed > 0 {
            handled.batches.clamp(1, most_parts)
        } else {
            kept.max(1)
        };
        placed.extend(
            (0..parts).map(|part| (at(part, parts), Step::OwnWork { handled, share: 1.0 / parts as f64 })),
        );
    }

    let order = |step: &Step<'_>| match step {
        Step::Compute { .. } | Step::Send { .. } => 0,
        Step::OwnWork { .. } => 1,
        Step::Need { .. } => 2,
        Step::Barrier { .. } => 3,
    };
    placed.sort_by(|a, b| a.0.total_cmp(&b.0).then(order(&a.1).cmp(&order(&b.1))));
    with_computing(interval, sending_ns, placed)
}

fn with_computing<'p>(
    interval: &Interval,
    sending_ns: f64,
    placed: Vec<(f64, Step<'p>)>,
) -> Vec<(u64, Step<'p>)> {
    // A wait that nothing explains keeps its time, during which the rank runs handlers at once.
    const CONTINUAL_NS: f64 = 100.0;
    let (computed, unexplained) = (interval.computed as f64 - sending_ns, interval.unexplained as f64);
    let poll_ns = if interval.polls > 0 { (computed / interval.polls as f64).max(CONTINUAL_NS) } else { 0.0 };
    let (mut steps, mut reached) = (Vec::with_capacity(2 * placed.len() + 2), 0.0);
    for (share, step) in placed.into_iter().map(|(share, step)| (share, Some(step))).chain([(1.0, None)]) {
        if share > reached {
            for (time_ns, poll_ns) in [(computed, poll_ns), (unexplained, CONTINUAL_NS)] {
                let compute = Step::Compute { time_ns: time_ns * (share - reached), poll_ns };
                steps.extend((time_ns > 0.0).then_some((time_at(interval, reached), compute)));
            }
            reached = share;
        }
        steps.extend(step.map(|step| (time_at(interval, share), step)));
    }
    steps
}
