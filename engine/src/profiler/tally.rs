//! Adding up what happens in a stretch of a rank's run.

use amlink_profile::files::{Handled, Interval, LANES, Need};
use rustc_hash::FxHashMap;

/// A rank times the number of lanes, plus a lane.
pub type Stream = u32;

#[inline(always)]
pub fn stream(rank: usize, lane: u8) -> Stream {
    rank as u32 * u32::from(LANES) + u32::from(lane)
}

#[inline(always)]
pub fn split(stream: Stream) -> (usize, u8) {
    (stream as usize / usize::from(LANES), (stream % u32::from(LANES)) as u8)
}

/// What a count is of. Each has a stream or a team, and up to four numbers.
#[derive(Clone, Copy)]
pub enum Count {
    /// The bytes that the program sent. The stream has the receiver.
    Sent,
    /// Bytes, records, time and batches.
    Handled,
    /// The bytes that those records made this rank send to another.
    Caused,
    /// Bytes and rounds.
    Need,
    Barriers,
}

const COUNTS: [Count; 5] = [Count::Sent, Count::Handled, Count::Caused, Count::Need, Count::Barriers];
const FIELD_BITS: u32 = 28;

#[derive(Default)]
pub struct Tally {
    /// Its lists stay empty until the interval ends.
    pub interval: Interval,
    pub longest_wait_ns: u64,
    /// From the high bits down, a key has what is counted, the stream or team, and the rank that was sent to.
    counts: FxHashMap<u64, [u64; 4]>,
}

impl Tally {
    #[inline(always)]
    pub fn add<const N: usize>(&mut self, count: Count, of: u32, to: usize, more: [u64; N]) {
        self.add_at(((count as u64) << FIELD_BITS | u64::from(of)) << FIELD_BITS | to as u64, &more);
    }

    #[inline(always)]
    fn add_at(&mut self, key: u64, more: &[u64]) {
        let add = |sums: &mut [u64; 4]| sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        match self.counts.get_mut(&key) {
            Some(sums) => add(sums),
            None => add(self.counts.entry(key).or_default()),
        }
    }

    /// Takes out a share of what the program has sent.
    pub fn split_off_sent(&mut self, share: f64) -> Self {
        let mut later = Self::default();
        for (&key, [bytes, ..]) in
            self.counts.iter_mut().filter(|&(key, _)| key >> (2 * FIELD_BITS) == Count::Sent as u64)
        {
            let part = (*bytes as f64 * share) as u64;
            *bytes -= part;
            later.add_at(key, &[part]);
        }
        later
    }

    /// Empties a `later` tally into this one.
    pub fn absorb(&mut self, later: &mut Self) {
        later.counts.drain().for_each(|(key, more)| self.add_at(key, &more));
        let (sum, more) = (&mut self.interval, std::mem::take(&mut later.interval));
        sum.after = if more.operations > 0 { more.after } else { sum.after + more.computed };
        sum.computed += more.computed;
        sum.waited += more.waited;
        sum.unexplained += more.unexplained;
        sum.operations += more.operations;
        sum.polls += more.polls;
        sum.waits += more.waits;
        sum.rounds += more.rounds;
        let longest = std::mem::take(&mut later.longest_wait_ns);
        if !more.what.is_empty() && longest >= self.longest_wait_ns {
            (self.longest_wait_ns, sum.line, sum.what) = (longest, more.line, more.what);
        }
    }

    pub fn take(&mut self) -> Interval {
        let mut counts = Vec::from_iter(self.counts.drain().filter(|(_, sums)| *sums != [0; 4]));
        counts.sort_unstable_by_key(|&(key, _)| key);
        let mut interval = std::mem::take(&mut self.interval);
        self.longest_wait_ns = 0;
        for (key, [bytes, number, time, batches]) in counts {
            let [of, to] = [key >> FIELD_BITS, key].map(|field| field as u32 % (1 << FIELD_BITS));
            let (from, lane) = split(of);
            match COUNTS[(key >> (2 * FIELD_BITS)) as usize] {
                Count::Sent => interval.sent.push((from, lane, bytes)),
                Count::Handled => {
                    interval.handled.push(Handled {
                        from,
                        lane,
                        records: number,
                        batches,
                        bytes,
                        time,
                        sent: Vec::new(),
                    });
                }
                Count::Caused => {
                    let cause = interval.handled.partition_point(|one| (one.from, one.lane) < (from, lane));
                    interval.handled[cause].sent.push((to as usize, bytes));
                }
                Count::Need => interval.needs.push(Need { from, lane, rounds: number, bytes }),
                Count::Barriers => interval.barriers.push((of as usize, bytes)),
            }
        }
        interval
    }
}
