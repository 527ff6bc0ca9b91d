//! A profile's traces in Chrome's trace event format, which Perfetto opens. Its times are in microseconds.

use amlink_logp::Profile;
use amlink_profile::files::{Interval, Summary};
use serde_json::{Value, json};

/// Each rank is a process, with one track for its intervals and one for each of its regions.
fn slice(rank: usize, track: usize, name: &str, [start, end]: [u64; 2], args: Value) -> Value {
    let (start, duration) = (start as f64 / 1e3, end.saturating_sub(start) as f64 / 1e3);
    json!({ "ph": "X", "pid": rank + 1, "tid": track + 1, "ts": start, "dur": duration, "name": name, "args": args })
}

fn of_interval(summary: &Summary, interval: &Interval) -> Value {
    let Interval { start, end, computed, waited, waits, what, operations, polls, .. } = interval;
    let name = match waits {
        _ if computed >= waited => "computing".into(),
        0 | 1 => format!("waiting for {what}"),
        _ => "short waits".into(),
    };
    let line = summary.lines.get(interval.line).filter(|_| !what.is_empty()).map(|line| &line.place);
    let sum = |values: &mut dyn Iterator<Item = u64>| values.fold(0, u64::saturating_add);
    let args = json!({
        "computed_ns": computed, "waited_ns": waited, "waits": waits, "longest_wait": line, "operations": operations, "polls": polls,
        "sent_bytes": sum(&mut interval.sent.iter().map(|sent| sent.2)),
        "handled_records": sum(&mut interval.handled.iter().map(|handled| handled.records)),
        "handlers_ns": sum(&mut interval.handled.iter().map(|handled| handled.time)),
    });
    slice(summary.rank, 0, &name, [*start, *end], args)
}

pub fn trace(profile: &Profile) -> String {
    let mut text = String::from("{\"traceEvents\":[");
    for (summary, intervals) in profile.ranks.iter().flatten() {
        let (rank, mut add) = (summary.rank, |entry: Value| text += &format!("\n{entry},"));
        let name = |kind: &str, track: usize, name: &str| json!({ "ph": "M", "pid": rank + 1, "tid": track + 1, "name": kind, "args": { "name": name } });
        add(name("process_name", 0, &format!("rank {rank}")));
        add(name("thread_name", 0, "program"));
        intervals
            .iter()
            .filter(|interval| interval.end > interval.start)
            .for_each(|one| add(of_interval(summary, one)));
        for (index, region) in summary.run.regions.iter().enumerate() {
            add(name("thread_name", index + 1, &region.name));
            let is_inside = |interval: &Interval| interval.regions.contains(&index);
            for stay in
                intervals.chunk_by(|a, b| is_inside(a) == is_inside(b)).filter(|stay| is_inside(&stay[0]))
            {
                add(slice(
                    rank,
                    index + 1,
                    &region.name,
                    [stay[0].start, stay[stay.len() - 1].end],
                    json!({}),
                ));
            }
        }
    }
    text.trim_end_matches(',').to_owned() + "\n]}\n"
}
