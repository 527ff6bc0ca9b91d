//! The results of a comparison, as text and as a page.

use crate::failure::Result;
use crate::page::chart::{Chart, legend};
use crate::page::{Page, Section};
use crate::table::Table;
use amlink_am::internal::show_cores;
use amlink_benches::{Case, Metric, Record, Spread, Summary, Sweep, Threads, verdict};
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

    fn section(&self, sweep: &Sweep) -> Result<Section> {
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
        let draw = |metric: Metric| {
            let line = |mode| {
                sweep.points.iter().filter_map(|(_, case)| self.summary.spread(*case, mode, metric)).collect()
            };
            let points = sweep.points.iter().map(|(name, _)| name.clone()).collect();
            Chart {
                caption: metric.label(),
                metric,
                axis: sweep.axis,
                points,
                series: MODES.map(line).into(),
            }
            .draw()
        };
        let pictures = [bench.metrics()[0]].into_iter().chain(tail).map(draw).collect::<Result<_>>()?;
        Ok(Section {
            legend: legend(&MODES),
            pictures,
            table: Some(table),
            ..Section::new(sweep.title, format!("{}.", bench.describe().1))
        })
    }

    pub fn page(&self) -> Result<String> {
        let modes = "With off, a rank runs its handlers when it calls the library. With on, its co-processor thread runs them \
                     all. With auto, the co-processor runs them only while the rank computes.";
        let (machine, method) = (self.machine(), method(self.repeat));
        let method = format!(
            "{machine} {method} A win or a loss needs a factor of 1.2 and ranges that do not overlap."
        );
        let mut sections = self.sweeps.iter().map(|sweep| self.section(sweep)).collect::<Result<Vec<_>>>()?;
        let threads = Section::new("Where the threads ran", "Cores are listed rank by rank.");
        sections.push(Section { table: Some(placement(self.summary)), ..threads });
        Page {
            title: "With and without offload".into(),
            findings: self.verdicts(),
            paragraphs: vec![modes.into(), method],
            sections,
        }
        .render()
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
