//! Turning a profile's traces into GOAL.
//!
//! Time between waits becomes a calc. What a rank sent to one peer between two waits becomes one message, whose handler and
//! reply are on CPU 1. A barrier becomes a barrier. Any other wait needs the replies that its rank has asked for; or, with
//! none, the messages that had been sent to it by the wait's end. All of those lead forward in time, so there is no cycle.

use std::fmt::Write;

use amlink_profile::files::Event;

use super::Profile;

/// A record's header, and a typical head.
const RECORD_BYTES: u64 = 16;

struct Incoming {
    /// The barriers before it at its sender, and its time.
    when: (usize, u64),
    from: usize,
    tag: usize,
    count: u64,
    bytes: u64,
    reply_bytes: Option<u64>,
}

/// One rank's text.
struct Lines<'a> {
    text: &'a mut String,
    labels: usize,
    /// What the program's next operation requires.
    required: Vec<usize>,
}

impl Lines<'_> {
    fn add(&mut self, operation: std::fmt::Arguments<'_>, required: &[usize]) -> usize {
        self.labels += 1;
        let lines = required
            .iter()
            .map(|earlier| format!("l{} requires l{earlier}\n", self.labels))
            .collect::<String>();
        write!(self.text, "l{}: {operation}\n{lines}", self.labels).expect("a string takes any text");
        self.labels
    }

    fn then(&mut self, operation: std::fmt::Arguments<'_>) {
        let required = std::mem::take(&mut self.required);
        self.required = vec![self.add(operation, &required)];
    }
}

impl Profile {
    /// A schedule that does what the job did, for the simulator. It goes as far as every rank's trace does.
    pub fn to_goal(&self) -> String {
        let is_barrier = |event: &Event| matches!(event, Event::Wait { meets: true, .. });
        let traces: Vec<&[Event]> =
            self.ranks.iter().map(|rank| rank.as_ref().map_or(&[][..], |(_, events)| events)).collect();
        let barriers = traces
            .iter()
            .map(|events| events.iter().filter(|event| is_barrier(event)).count())
            .min()
            .unwrap_or(0);
        let (ranks, mut tag) = (traces.len(), 0);
        let (mut inboxes, mut tags): (Vec<Vec<Incoming>>, _) =
            (traces.iter().map(|_| Vec::new()).collect(), Vec::new());
        let until_unmet = |events: &[Event]| {
            let mut places = events.iter().enumerate().filter(|(_, event)| is_barrier(event));
            places.nth(barriers).map_or(events.len(), |(place, _)| place)
        };
        let traces: Vec<&[Event]> = traces.into_iter().map(|events| &events[..until_unmet(events)]).collect();
        for (from, events) in traces.iter().enumerate() {
            let mut met = 0;
            tags.push(tag);
            for event in *events {
                met += usize::from(is_barrier(event));
                if let Event::Sent { at, to, count, bytes, reply_bytes } = *event {
                    tag += 1;
                    inboxes[to].push(Incoming { when: (met, at), from, tag, count, bytes, reply_bytes });
                }
            }
        }
        let mut text = format!("num_ranks {ranks}\n");
        for (rank, mut inbox) in inboxes.into_iter().enumerate() {
            text += &format!("\nrank {rank} {{\n");
            let mut lines = Lines { text: &mut text, labels: 0, required: Vec::new() };
            inbox.sort_by_key(|message| message.when);
            let handled = self.handle(rank, &inbox, &mut lines);
            replay(traces[rank], [rank, ranks, tags[rank]], handled, &mut lines);
            text += "}\n";
        }
        text
    }

    /// Writes the handlers' work, and returns when each one-way message was sent with the label of its end.
    fn handle(&self, rank: usize, inbox: &[Incoming], lines: &mut Lines<'_>) -> Vec<((usize, u64), usize)> {
        let handlers = self.ranks[rank].iter().flat_map(|(summary, _)| &summary.handlers);
        // Long records would swell the mean, and the model charges for their bytes already.
        let each = handlers.max_by_key(|handler| handler.runs()).map_or(0, |handler| handler.time_ns[0]);
        let mut handled = Vec::new();
        for &Incoming { when, from, tag, count, bytes, reply_bytes } in inbox {
            let heads = count.saturating_mul(RECORD_BYTES);
            let arrived = lines
                .add(format_args!("recv {}b from {from} tag {tag} cpu 1", bytes.saturating_add(heads)), &[]);
            let run = lines
                .add(format_args!("calc {} cpu 1", count.saturating_sub(1).saturating_mul(each)), &[arrived]);
            match reply_bytes.map(|bytes| bytes.saturating_add(heads)) {
                Some(bytes) => _ = lines.add(format_args!("send {bytes}b to {from} tag {tag} cpu 1"), &[run]),
                None => handled.push((when, run)),
            }
        }
        handled
    }
}

/// Writes the program's own operations. Its messages' tags follow `tag`.
fn replay(
    events: &[Event],
    [rank, ranks, mut tag]: [usize; 3],
    handled: Vec<((usize, u64), usize)>,
    lines: &mut Lines<'_>,
) {
    let (mut handled, mut replies, mut now, mut met) = (handled.into_iter().peekable(), Vec::new(), 0, 0);
    for event in events {
        let (Event::Sent { at, .. } | Event::Wait { start: at, .. }) = *event;
        if at > now {
            lines.then(format_args!("calc {}", at - std::mem::replace(&mut now, at)));
        }
        match *event {
            Event::Sent { to, count, bytes, reply_bytes, .. } => {
                let heads = count.saturating_mul(RECORD_BYTES);
                tag += 1;
                lines.then(format_args!("send {}b to {to} tag {tag}", bytes.saturating_add(heads)));
                let reply = |bytes: u64| {
                    lines.add(format_args!("recv {}b from {to} tag {tag}", bytes.saturating_add(heads)), &[])
                };
                replies.extend(reply_bytes.map(reply));
            }
            Event::Wait { end, meets, .. } => {
                for distance in
                    (0..).map(|round| 1 << round).take_while(|&distance| meets && distance < ranks)
                {
                    lines.then(format_args!("send 8b to {} tag 0", (rank + distance) % ranks));
                    lines.then(format_args!("recv 8b from {} tag 0", (rank + ranks - distance) % ranks));
                }
                if !meets && replies.is_empty() {
                    replies.extend(
                        std::iter::from_fn(|| handled.next_if(|&(when, _)| when < (met, end)))
                            .map(|(_, label)| label),
                    );
                }
                lines.required.extend(replies.drain(..if meets { 0 } else { replies.len() }));
                (now, met) = (end.max(now), met + usize::from(meets));
            }
        }
    }
    lines.then(format_args!("calc 0"));
}
