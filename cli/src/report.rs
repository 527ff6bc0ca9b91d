//! The results of a comparison, as text and as a page.

mod chart;

use crate::failure::{Failure, Result};
use crate::table::Table;
use amlink_am::internal::show_cores;
use amlink_benches::{Case, Metric, Record, Spread, Summary, Sweep, Threads, verdict};
use chart::Chart;
use std::fmt;

pub const MODES: [&str; 3] = ["off", "auto", "on"];
/// The ranks whose cores are listed. The rest are in the JSON.
const RANKS_SHOWN: usize = 8;

pub struct Report<'a> {
    pub sweeps: &'a [Sweep],
    pub floor: Case,
    pub summary: &'a Summary,
    pub repeat: usize,
}

pub fn method(repeat: usize) -> String {
    match repeat {
        1 => "One run after a warm-up.".into(),
        _ => format!("Median of {repeat} runs after a warm-up, with their range."),
    }
}

/// Where the threads ran, for each size of job and mode.
pub fn placement(summary: &Summary) -> Table {
    let mut table = Table::new([
        "ranks",
        "offload",
        "cores of the ranks",
        "of their co-processors",
        "threads shared cores",
    ]);
    let jobs: std::collections::BTreeMap<_, &Record> =
        summary.0.iter().rev().map(|record| ((record.case.ranks, &record.offload), record)).collect();
    for ((ranks, offload), record) in jobs {
        let list = |cores: &dyn Fn(&Threads) -> Option<String>| {
            let shown = record.threads.iter().take(RANKS_SHOWN).map(|one| cores(one).unwrap_or("any".into()));
            shown.chain((ranks > RANKS_SHOWN).then(|| "…".into())).collect::<Vec<_>>().join(" ")
        };
        table.push([
            ranks.to_string(),
            offload.clone(),
            list(&|one| one.pinned.then(|| show_cores(&one.cores))),
            if offload == "off" {
                "none".into()
            } else {
                list(&|one| Some(one.coprocessor_core?.to_string()))
            },
            if record.shared_cores { "yes" } else { "no" }.into(),
        ]);
    }
    table
}

impl Report<'_> {
    fn machine(&self) -> String {
        let record = &self.summary.0[0];
        let floor = |metric| {
            self.summary.spread(self.floor, "off", metric).map(|all| Spread::show_one(all.median, metric))
        };
        format!(
            "amlink {} on {} ({}), over {}. Without amlink, a cache line goes from one core to another in {}, and a \
             bare ring carries {}.",
            record.version,
            record.hosts.join(", "),
            record.cpu_model,
            record
                .tcp_backend
                .as_ref()
                .map_or(record.transport.clone(), |backend| format!("tcp with {backend}")),
            floor(Metric::MeanNs).unwrap_or_default(),
            floor(Metric::MsgsPerS).unwrap_or_default(),
        )
    }

    fn verdicts(&self) -> Vec<String> {
        let mut sentences: Vec<String> =
            MODES[1..].iter().map(|mode| verdict(self.sweeps, self.summary, mode)).collect();
        let crowded = self.summary.0.iter().filter(|record| record.offload != "off" && record.shared_cores);
        sentences.extend(crowded.map(|record| record.case.ranks).min().map(|ranks| {
            format!(
                "From {ranks} ranks up, threads had to share cores, so those figures include their competition. \
                 Offload has cores of its own with two for each rank."
            )
        }));
        sentences
    }

    fn cells(&self, case: Case, metric: Metric) -> [String; 3] {
        MODES.map(|mode| {
            self.summary.spread(case, mode, metric).map(|spread| spread.show(metric)).unwrap_or_default()
        })
    }

    fn section(&self, sweep: &Sweep) -> Result<minijinja::Value> {
        let bench = sweep.points[0].1.bench;
        let mut table = Table::new([sweep.axis, "figure"].into_iter().chain(MODES));
        for (name, case) in &sweep.points {
            for (index, &metric) in bench.metrics().iter().enumerate() {
                let name = if index == 0 { name.clone() } else { String::new() };
                table.push([name, metric.label().into()].into_iter().chain(self.cells(*case, metric)));
            }
        }
        let tail =
            [Metric::P50Ns, Metric::P99Ns].into_iter().filter(|metric| bench.metrics().contains(metric));
        let draw =
            |metric| Chart::of(sweep, self.summary, metric).draw().map(minijinja::Value::from_safe_string);
        let charts = [bench.metrics()[0]].into_iter().chain(tail).map(draw).collect::<Result<Vec<_>>>()?;
        Ok(minijinja::context! { title => sweep.title, work => bench.describe().1, table, charts })
    }

    /// One file, with no outside resource. Every text but our own charts is escaped.
    pub fn page(&self) -> Result<String> {
        let context = minijinja::context! {
            machine => self.machine(),
            method => method(self.repeat),
            verdicts => self.verdicts(),
            legend => chart::legend(),
            sections => self.sweeps.iter().map(|sweep| self.section(sweep)).collect::<Result<Vec<_>>>()?,
            placement => placement(self.summary),
        };
        let template = include_str!("report/page.html");
        minijinja::Environment::new().render_named_str("page.html", template, context).map_err(Failure::new)
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["workload", "at"].into_iter().chain(MODES));
        for sweep in self.sweeps {
            for (index, (name, case)) in sweep.points.iter().enumerate() {
                let title = if index == 0 { sweep.title } else { "" };
                table.push(
                    [title.into(), name.clone()]
                        .into_iter()
                        .chain(self.cells(*case, case.bench.metrics()[0])),
                );
            }
        }
        let (machine, method, placement) = (self.machine(), method(self.repeat), placement(self.summary));
        write!(f, "{machine}\n{method}\n\n{table}\n{placement}\n{}", self.verdicts().join("\n"))
    }
}
