//! Why the modes differ, from one profiled run in each.

use std::fmt;

use amlink_profile::sources::LIBRARY;

use crate::failure::plain;
use crate::page::Section;
use crate::profile::changes::{Change, Changes, times};
use crate::profile::totals::{Handler, Totals};
use crate::profile::{ranks, time};
use crate::table::Table;

/// The rows of each table. Those that changed most come first.
const ROWS: usize = 8;

pub struct Explanation {
    pub sentences: Vec<String>,
    /// Each with its title and what it shows.
    tables: Vec<(&'static str, String, Table)>,
}

/// A few calls among many one-way messages can be the whole gain, so a small share is not rounded to none.
fn percent(part: u64, all: u64) -> String {
    let share = 100.0 * part as f64 / all.max(1) as f64;
    if part > 0 && share < 1.0 { "under 1%".into() } else { format!("{share:.0}%") }
}

impl Explanation {
    /// From the profiles with `off` and with `auto`.
    pub fn of(both @ [_, auto]: [&Totals; 2]) -> Self {
        let (changes, mut sentences, mut tables) = (Changes::between(both), Vec::new(), Vec::new());
        let waited =
            changes.lines.iter().filter(|line| line.name != LIBRARY).map(|Change { name, before, after }| {
                (plain(name), [before, after].map(|line| line.waited_ns / auto.ranks as u64))
            });
        let waited = Vec::from_iter(waited.filter(|(_, waited)| *waited != [0; 2]).take(ROWS));
        if let Some((place, waited_ns)) = waited.first() {
            let [off, with_auto] = waited_ns.map(time);
            sentences.push(format!(
                "Waiting changed most at {place}: from {off} with off to {with_auto} with auto."
            ));
            let mut table = Table::new(["off", "auto", "change", "line"]);
            waited
                .into_iter()
                .for_each(|(place, [off, auto])| table.push(times(off, auto).into_iter().chain([place])));
            let text = format!(
                "The time that the average rank waited, in one profiled run on {} in each mode.",
                ranks(auto.ranks)
            );
            tables.push(("Waiting, by source line", text, table));
        }

        let mut table = Table::new(["runs", "by co-processors", "queued with off", "with auto", "handler"]);
        for handler in auto.handlers.iter().take(ROWS) {
            let queued = |handler: Option<&Handler>| match handler.and_then(|handler| handler.queued_ns) {
                Some([median, tail]) => format!("{}, {}", time(median), time(tail)),
                None => "not timed".into(),
            };
            table.push([
                handler.runs().to_string(),
                percent(handler.runs_by_coprocessors, handler.runs()),
                queued(both[0].handlers.iter().find(|other| other.name == handler.name)),
                queued(Some(handler)),
                plain(&handler.name),
            ]);
        }
        if auto.handlers.is_empty() {
            sentences.push("No handler ran, so a co-processor had nothing to do.".into());
        } else {
            let sum = |of: fn(&Handler) -> u64| auto.handlers.iter().map(of).fold(0, u64::saturating_add);
            let share = percent(sum(|handler| handler.runs_by_coprocessors), sum(Handler::runs));
            sentences.push(format!("With auto, the co-processors ran {share} of the handlers."));
            let text = "Who ran the handlers with auto, and how long messages queued: the median and the 99th percentile.";
            tables.push(("Handlers", text.into(), table));
        }
        sentences.extend(auto.warnings.iter().cloned());
        Self { sentences, tables }
    }

    pub fn sections(&self) -> impl Iterator<Item = Section> {
        self.tables
            .iter()
            .map(|(title, text, table)| Section { table: Some(table.clone()), ..Section::new(title, text) })
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tables.iter().try_for_each(|(_, text, table)| writeln!(f, "{text}\n{table}"))?;
        f.write_str(&self.sentences.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::percent;

    #[test]
    fn only_none_is_shown_as_none() {
        assert_eq!([0, 1, 340, 1000].map(|part| percent(part, 1000)), ["0%", "under 1%", "34%", "100%"]);
    }
}
