//! A profile's traces in Chrome's trace event format, which Perfetto opens. Its times are in microseconds.

use amlink_logp::Profile;
use amlink_profile::files::Event;
use serde_json::json;

pub fn trace(profile: &Profile) -> String {
    let mut text = String::from("{\"traceEvents\":[");
    for (summary, events) in profile.ranks.iter().flatten() {
        let rank = summary.rank;
        let name = json!({ "ph": "M", "pid": 1, "tid": rank + 1, "name": "thread_name", "args": { "name": format!("rank {rank}") } });
        let entry = |event: &Event| match event {
            Event::Wait { start, end, line, what, .. } => json!({
                "ph": "X", "pid": 1, "tid": rank + 1, "ts": *start as f64 / 1e3, "dur": end.saturating_sub(*start) as f64 / 1e3,
                "name": what, "args": { "line": summary.lines.get(*line).map(|line| &line.place) },
            }),
            Event::Sent { at, to, count, bytes, .. } => json!({
                "ph": "i", "s": "t", "pid": 1, "tid": rank + 1, "ts": *at as f64 / 1e3,
                "name": "sent", "args": { "to": to, "records": count, "bytes": bytes },
            }),
        };
        text.extend([name].into_iter().chain(events.iter().map(entry)).map(|entry| format!("\n{entry},")));
    }
    text.trim_end_matches(',').to_owned() + "\n]}\n"
}
