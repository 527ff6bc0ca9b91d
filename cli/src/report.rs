//! The results of the built-in workloads, as text and as a page.

use std::fmt;

use amlink_am::Offload;
use amlink_benches::{Case, MODES, Metric, Ratio, Record, Spread, Summary, Sweep, Threads, verdict};
use amlink_profile::show_cores;

use crate::failure::Result;
use crate::page::chart::{Chart, colour, exact, stack};
use crate::page::ratios::Row;
use crate::page::{Page, Picture, Section, ratios};
use crate::table::Table;

/// The ranks whose cores are listed. The rest are in the JSON.
const RANKS_SHOWN: usize = 8;

pub struct Report<'a> {
    pub sweeps: &'a [Sweep],
    pub modes: &'a [Offload],
    pub floor: Option<Case>,
    pub summary: &'a Summary,
    pub repeat: usize,
    pub warning: Option<String>,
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
        let Record { version, hosts, cpu_model, transport, tcp_backend, .. } = &self.summary.0[0];
        let transport =
            tcp_backend.as_ref().map_or(transport.clone(), |backend| format!("tcp with {backend}"));
        let floor =
            |metric| Some(Spread::show_one(self.summary.spread(self.floor?, "off", metric)?.median, metric));
        let floor = floor(Metric::MeanNs).zip(floor(Metric::MsgsPerS)).map(|(time, rate)| {
            format!(" Without amlink, a cache line goes from one core to another in {time}, and a bare ring carries {rate}.")
        });
        let mut applications = self.summary.0.iter().filter(|record| record.case.bench.is_application());
        let route = applications.find(|record| record.settings["AMLINK_DIRECT"] == "0").map(|record| {
            format!(
                " The applications ran on {} ranks, and reached remote memory through handlers.",
                record.case.ranks
            )
        });
        let (hosts, floor, route) = (hosts.join(", "), floor.unwrap_or_default(), route.unwrap_or_default());
        format!("amlink {version} on {hosts} ({cpu_model}), over {transport}.{floor}{route}")
    }

    /// The modes that can be compared with `off`.
    fn offloaded(&self) -> impl Iterator<Item = Offload> {
        self.modes.iter().copied().filter(|&mode| mode != Offload::Off && self.modes.contains(&Offload::Off))
    }

    fn ratios(&self, case: Case) -> Vec<(Offload, Ratio)> {
        self.offloaded()
            .filter_map(|mode| Some((mode, self.summary.ratio(case, &mode.to_string())?)))
            .collect()
    }

    /// A sentence for each mode that can be compared with `off`.
    pub fn winners(&self) -> impl Iterator<Item = String> {
        self.offloaded().map(|mode| verdict(self.sweeps, self.summary, &mode.to_string()))
    }

    fn verdicts(&self) -> Vec<String> {
        let mut sentences: Vec<String> = self.winners().collect();
        let crowded = self.summary.0.iter().filter(|record| record.offload != "off" && record.shared_cores);
        sentences.extend(crowded.map(|record| record.case.ranks).min().map(|ranks| {
            format!(
                "From {ranks} ranks up, threads had to share cores, so those figures include their competition. \
                 Offload has cores of its own with two for each rank."
            )
        }));
        sentences
    }

    fn spread(&self, case: Case, mode: Offload, metric: Metric) -> Option<Spread> {
        self.summary.spread(case, &mode.to_string(), metric)
    }

    fn cells(&self, case: Case, metric: Metric) -> impl Iterator<Item = String> {
        let cell = move |&mode| self.spread(case, mode, metric).map(|spread| spread.show(metric));
        self.modes.iter().map(cell).map(Option::unwrap_or_default)
    }

    fn heading(&self, first: [&str; 2]) -> impl Iterator<Item = String> {
        first.map(String::from).into_iter().chain(self.modes.iter().map(Offload::to_string))
    }

    /// A chart with a line for each mode that has figures.
    fn chart(
        sweep: &Sweep,
        (caption, metric): (&str, Metric),
        figure: impl Fn(Case, Offload) -> Option<Spread>,
    ) -> Result<Picture> {
        let line = |mode| sweep.points.iter().filter_map(|(_, case)| figure(*case, mode)).collect();
        let points = sweep.points.iter().map(|(name, _)| name.clone()).collect();
        Chart { caption, metric, axis: sweep.axis, points, series: MODES.map(line).into() }.draw()
    }

    fn section(&self, sweep: &Sweep) -> Result<Section> {
        let mut table = Table::new(self.heading([sweep.axis, "figure"]));
        for (name, case) in &sweep.points {
            for (index, &metric) in case.bench.metrics().iter().enumerate() {
                let name = if index == 0 { name.clone() } else { String::new() };
                let figure =
                    if sweep.workload().is_some() { metric.label() } else { case.bench.describe().1 };
                table.push([name, figure.into()].into_iter().chain(self.cells(*case, metric)));
            }
        }
        let Some(bench) = sweep.workload() else {
            return Ok(Section { table: Some(table), ..Section::new(&sweep.title, "The time of one step.") });
        };
        let pictures = if bench.has_tasks() && self.offloaded().next().is_some() {
            let ratio = |case, mode: Offload| {
                let Ratio { ratio, low, high, pairs } = self.summary.ratio(case, &mode.to_string())?;
                Some(if pairs > 2 { Spread { median: ratio, least: low, most: high } } else { exact(ratio) })
            };
            vec![Self::chart(sweep, ("time over the time with off", Metric::ComputeSlowdown), ratio)?]
        } else {
            let tail = bench.metrics().iter().filter(|&&metric| metric == Metric::P99Ns);
            let draw = |&metric: &Metric| {
                Self::chart(sweep, (metric.label(), metric), |case, mode| self.spread(case, mode, metric))
            };
            bench.metrics()[..1].iter().chain(tail).map(draw).collect::<Result<_>>()?
        };
        let shown = MODES.iter().enumerate().filter(|(_, mode)| self.modes.contains(mode));
        Ok(Section {
            legend: shown.map(|(line, mode)| (mode.to_string(), colour(line))).collect(),
            pictures,
            table: Some(table),
            ..Section::new(&sweep.title, format!("{}.", bench.describe().1))
        })
    }

    /// The page's charts alone, as one SVG file.
    pub fn charts(&self) -> Result<String> {
        stack(&self.sweeps.iter().map(|sweep| self.section(sweep)).collect::<Result<Vec<_>>>()?)
    }

    pub fn page(&self, title: &str) -> Result<String> {
        let modes = "With off, a rank runs its handlers when it calls the library. With on, its co-processor thread runs them \
                     all. With auto, the co-processor steps in for a rank that is computing.";
        let method = format!("{} {}", self.machine(), method(self.repeat));
        let rows = self.sweeps.iter().flat_map(|sweep| {
            let row = |(name, case): &(String, Case)| Row {
                group: sweep.title.clone(),
                label: name.clone(),
                ratios: self.ratios(*case),
            };
            sweep.points.iter().map(row)
        });
        let lead = self.offloaded().next().map(|_| ratios::section(&Vec::from_iter(rows)));
        let sections = lead.into_iter().chain(self.sweeps.iter().map(|sweep| self.section(sweep)));
        let mut sections = sections.collect::<Result<Vec<_>>>()?;
        let threads = Section::new("Where the threads ran", "Cores are listed rank by rank.");
        sections.push(Section { table: Some(placement(self.summary)), ..threads });
        let findings = self.verdicts().into_iter().chain(self.warning.clone()).collect();
        Page { title: title.into(), findings, paragraphs: vec![modes.into(), method], sections }.render()
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ratios = self.offloaded().map(|mode| format!("{mode} over off"));
        let mut table = Table::new(self.heading(["workload", "at"]).chain(ratios));
        for sweep in self.sweeps {
            for (index, (name, case)) in sweep.points.iter().enumerate() {
                let title = if index == 0 { sweep.title.clone() } else { String::new() };
                let ratios = self.ratios(*case).into_iter().map(|(_, ratio)| Ratio::digits(ratio.ratio));
                table.push(
                    [title, name.clone()]
                        .into_iter()
                        .chain(self.cells(*case, case.bench.metrics()[0]))
                        .chain(ratios),
                );
            }
        }
        let (machine, method, placement) = (self.machine(), method(self.repeat), placement(self.summary));
        write!(
            f,
            "{machine}\n{method} The ratios are of times.\n\n{table}\n{placement}\n{}",
            self.verdicts().join("\n")
        )
    }
}
