//! Turning the traces of format 1 into intervals.
//!
//! They have each wait, and what was sent to each rank since the one before. They lack what was handled, so a message is taken
//! to have been handled when it was sent, and its reply by the end of the next wait that is no barrier.

use std::collections::BTreeMap;

use amlink_profile::files::{HANDLERS_LANE, Handled, Interval, Need, PROGRAM_LANE, Summary};
use serde::Deserialize;

/// A record's header, and a typical head.
const RECORD_BYTES: u64 = 16;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Wait { start: u64, end: u64, line: usize, what: String, meets: bool },
    Sent { at: u64, to: usize, count: u64, bytes: u64, reply_bytes: Option<u64> },
}

/// `None` if a trace names a rank that does not exist.
pub fn upgrade(summaries: &[Option<Summary>], traces: Vec<Vec<Event>>) -> Option<Vec<Vec<Interval>>> {
    let (mut all, mut deliveries) = (Vec::<Vec<Interval>>::new(), Vec::new());
    for (rank, events) in traces.into_iter().enumerate() {
        let origin = if let Some(Event::Wait { end, .. }) = events.first() { *end } else { 0 };
        let (mut intervals, mut next, mut replies) = (Vec::new(), Interval::default(), Vec::new());
        for event in events {
            match event {
                Event::Sent { at, to, count: records, bytes, reply_bytes } => {
                    let size = |bytes: u64| bytes.saturating_add(records.saturating_mul(RECORD_BYTES));
                    let handlers = summaries.get(to)?.iter().flat_map(|summary| &summary.handlers);
                    // Long records would swell the mean, and the model charges for their bytes already.
                    let each =
                        handlers.max_by_key(|handler| handler.runs()).map_or(0, |handler| handler.time_ns[0]);
                    let (time, sent) = (
                        records.saturating_mul(each),
                        Vec::from_iter(reply_bytes.map(|bytes| (rank, size(bytes)))),
                    );
                    let reply = |bytes| Handled {
                        from: to,
                        lane: HANDLERS_LANE,
                        records,
                        bytes: size(bytes),
                        ..Handled::default()
                    };
                    replies.extend(reply_bytes.map(reply));
                    next.sent.push((to, PROGRAM_LANE, size(bytes)));
                    next.operations = next.operations.saturating_add(records);
                    let handled = Handled {
                        from: rank,
                        lane: PROGRAM_LANE,
                        records,
                        batches: 1,
                        bytes: size(bytes),
                        time,
                        sent,
                    };
                    deliveries.push((to, at.saturating_sub(origin), handled));
                }
                Event::Wait { start, end, line, what, meets } => {
                    let [start, end] = [start, end].map(|time| time.saturating_sub(origin));
                    let mut wait =
                        Interval { start, end, line, what: what.into(), waits: 1, ..Interval::default() };
                    wait.waited = end.saturating_sub(start);
                    if meets {
                        wait.barriers.push((0, 1));
                    } else {
                        wait.handled = std::mem::take(&mut replies);
                        wait.needs =
                            wait.handled.iter().map(|one| need(one.from, one.lane, one.bytes)).collect();
                    }
                    let before = std::mem::replace(&mut next, Interval { start: end, ..Interval::default() });
                    let computed = start.saturating_sub(before.start);
                    intervals.extend([Interval { end: start, computed, ..before }, wait]);
                }
            }
        }
        all.push(intervals);
    }
    for (to, at, handled) in deliveries {
        let place =
            all[to].partition_point(|interval| interval.end < at).min(all[to].len().saturating_sub(1));
        all[to]
            .get_mut(place)
            .into_iter()
            .zip([handled])
            .for_each(|(interval, handled)| interval.handled.push(handled));
    }
    all.iter_mut().for_each(|intervals| need_messages(intervals));
    Some(all)
}

fn need(from: usize, lane: u8, bytes: u64) -> Need {
    Need { from, lane, rounds: 1, bytes }
}

/// A wait that is for no barrier and no reply needs the messages that had been sent to its rank by its end.
fn need_messages(intervals: &mut [Interval]) {
    let mut unclaimed = BTreeMap::<usize, u64>::new();
    for interval in intervals {
        for one in interval.handled.iter().filter(|one| one.lane == PROGRAM_LANE) {
            let sum = unclaimed.entry(one.from).or_default();
            *sum = sum.saturating_add(one.bytes);
        }
        if interval.waits > 0 && interval.barriers.is_empty() && interval.needs.is_empty() {
            let claimed = std::mem::take(&mut unclaimed).into_iter();
            interval.needs = claimed.map(|(from, bytes)| need(from, PROGRAM_LANE, bytes)).collect();
        }
    }
}
