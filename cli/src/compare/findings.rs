//! The results of comparing the user's program: as text, as JSON, for a spreadsheet and as a page.

use std::collections::BTreeMap;
use std::fmt;

use amlink_am::Offload;
use amlink_benches::{FORMAT, Metric, Ratio, Spread, Verdict};
use serde::Serialize;

use super::explanation::Explanation;
use super::study::{MODES, Part, Series};
use crate::csv;
use crate::failure::{Result, plain};
use crate::forecast::{Forecast, Tables, time_of};
use crate::page::chart::{Chart, exact, legend};
use crate::page::ratios::Row;
use crate::page::{Page, Section, ratios};
use crate::profile::{label, ranks};
use crate::table::Table;

const METHOD: &str =
    "Times are medians of runs made in pairs after a warm-up. The ratio has its 95% interval.";
const RATES: &str = "Messages handled in a second, as medians.";
/// A shorter run is mostly the start and the end of its processes.
const SHORT_RUN_S: f64 = 0.1;
/// The page charts the rates of this many regions, and tabulates those of all.
const MAX_CHARTS: usize = 12;

pub struct Findings {
    pub command_line: String,
    /// By the number of ranks, from the least.
    pub series: Vec<Series>,
    /// For the last series.
    pub explanation: Option<Explanation>,
    pub forecast: Option<Forecast>,
    pub warnings: Vec<String>,
}

/// A line of `--json`, with `R` the rates of all ranks; or a row of `--csv`, with the busiest rank's.
#[derive(Serialize)]
pub struct Line<R> {
    format: u32,
    ranks: Option<usize>,
    region: Option<String>,
    pairs: usize,
    off_s: f64,
    auto_s: f64,
    ratio: f64,
    low: f64,
    high: f64,
    verdict: Verdict,
    off_msgs_per_s: R,
    auto_msgs_per_s: R,
    /// For each placement of the co-processors, the seconds that are predicted with `off` and with `auto`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    predicted_s: BTreeMap<String, Vec<f64>>,
}

impl<R> Line<R> {
    fn new(series: &Series, part: &Part, name: fn(&str) -> String, rates: fn(Vec<Spread>) -> R) -> Self {
        let (Ratio { ratio, low, high, pairs }, verdict) = (part.ratio(), part.ratio().verdict());
        let [off_s, auto_s] = [0, 1].map(|mode| part.seconds(mode).median);
        let [off_msgs_per_s, auto_msgs_per_s] = [0, 1].map(|mode| rates(part.rates(mode)));
        let (format, ranks, region) = (FORMAT, series.ranks, part.region.as_deref().map(name));
        Self {
            format,
            ranks,
            region,
            pairs,
            off_s,
            auto_s,
            ratio,
            low,
            high,
            verdict,
            off_msgs_per_s,
            auto_msgs_per_s,
            predicted_s: BTreeMap::new(),
        }
    }
}

fn count(series: &Series) -> String {
    series.ranks.map(|ranks| ranks.to_string()).unwrap_or_default()
}

/// The rank that handled most, with its rate.
fn busiest(rates: Vec<Spread>) -> (usize, Spread) {
    rates
        .into_iter()
        .enumerate()
        .rev()
        .max_by(|a, b| a.1.median.total_cmp(&b.1.median))
        .unwrap_or((0, exact(0.0)))
}

fn sentence(series: &Series, part: &Part) -> String {
    let ratio = part.ratio();
    let subject = part.region.as_ref().map_or("the whole run".into(), |name| format!("\"{}\"", plain(name)));
    let subject = subject + &series.ranks.map(|count| format!(" on {}", ranks(count))).unwrap_or_default();
    let percent = (100.0 * (ratio.ratio - 1.0).abs()).round();
    match ratio.verdict() {
        Verdict::Offload => {
            format!("Offload helps: {subject} takes {percent}% less time with auto than with off.")
        }
        Verdict::NoOffload => {
            format!("Offload hurts: {subject} takes {percent}% more time with auto than with off.")
        }
        Verdict::NoDifference => {
            format!("Offload makes no difference to {subject}: the times are within 5%.")
        }
        Verdict::CannotTell if ratio.pairs == 1 => {
            format!("One pair of runs cannot tell whether offload helps {subject}.")
        }
        Verdict::CannotTell => format!(
            "These {} pairs of runs cannot tell whether offload helps {subject}: the ratio is between {} and {}.",
            ratio.pairs,
            Ratio::digits(ratio.low),
            Ratio::digits(ratio.high)
        ),
    }
}

impl Findings {
    fn parts(&self) -> impl Iterator<Item = (&Series, &Part)> {
        self.series.iter().flat_map(|series| series.parts.iter().map(move |part| (series, part)))
    }

    pub fn lines(&self) -> Vec<Line<Vec<f64>>> {
        let medians = |rates: Vec<Spread>| rates.iter().map(|rate| rate.median).collect();
        let line = |(series, part): (&Series, &Part)| {
            let forecast = self
                .forecast
                .iter()
                .filter(|_| self.series.last().is_some_and(|last| std::ptr::eq(last, series)));
            let predicted = forecast.flat_map(|forecast| &forecast.placements).map(|placed| {
                let times = placed.predictions.iter().filter_map(|one| time_of(one, part.region.as_deref()));
                (placed.name.clone(), times.map(|time| time / 1e9).collect())
            });
            Line { predicted_s: predicted.collect(), ..Line::new(series, part, str::to_owned, medians) }
        };
        self.parts().map(line).collect()
    }

    fn forecast(&self) -> Option<Tables> {
        let parts = &self.series.last()?.parts;
        let timed =
            |region: Option<&str>| parts.iter().find(|part| part.region.as_deref() == region)?.ranks_ns();
        Some(self.forecast.as_ref()?.tables(timed))
    }

    pub fn csv(&self) -> Result<String> {
        csv::of_rows(
            self.parts()
                .map(|(series, part)| Line::new(series, part, csv::text, |rates| busiest(rates).1.median)),
        )
    }

    /// For each number of ranks, the verdict on its longest region and on the whole run.
    fn verdicts(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for series in &self.series {
            let regions = series.parts.iter().filter(|part| part.region.is_some());
            let longest = regions.max_by(|a, b| a.seconds(0).median.total_cmp(&b.seconds(0).median));
            sentences.extend(longest.into_iter().chain([series.whole()]).map(|part| sentence(series, part)));
        }
        if self
            .series
            .iter()
            .any(|series| series.parts.len() == 1 && series.whole().seconds(0).median < SHORT_RUN_S)
        {
            sentences.push("The run is so short that starting it is much of its time. Mark a region, or give it more work.".into());
        }
        sentences
    }

    fn times(&self) -> Table {
        let mut table = Table::new(["ranks", "region", "off", "auto", "auto over off", "pairs", "verdict"]);
        for (series, part) in self.parts() {
            let [off, auto] =
                [0, 1].map(|mode| Spread::show_one(part.seconds(mode).median * 1e9, Metric::MeanNs));
            let (ratio, name) = (part.ratio(), label(part.region.as_deref()));
            let verdict = <&str>::from(ratio.verdict()).into();
            table.push([count(series), name, off, auto, ratio.to_string(), ratio.pairs.to_string(), verdict]);
        }
        table
    }

    /// The parts in which any rank handled a message.
    fn active_parts(&self) -> impl Iterator<Item = (&Series, &Part)> {
        self.parts().filter(|(_, part)| (0..2).any(|mode| busiest(part.rates(mode)).1.median > 0.0))
    }

    fn rates(&self) -> Table {
        let mut table =
            Table::new(["ranks", "region", "busiest rank", "off", "auto", "all ranks, off", "auto"]);
        for (series, part) in self.active_parts() {
            let (rates, show) =
                ([0, 1].map(|mode| part.rates(mode)), |rate| Spread::show_one(rate, Metric::MsgsPerS));
            let rank = busiest(rates[0].clone()).0;
            let own = rates.each_ref().map(|rates| show(rates.get(rank).map_or(0.0, |rate| rate.median)));
            let all = rates.each_ref().map(|rates| show(rates.iter().map(|rate| rate.median).sum()));
            table.push(
                [count(series), label(part.region.as_deref()), rank.to_string()]
                    .into_iter()
                    .chain(own)
                    .chain(all),
            );
        }
        table
    }

    /// The busiest rank's rate as the job grows; or, for one size of job, each rank's.
    fn rate_chart(&self, region: Option<&str>) -> Result<crate::page::Picture> {
        let parts: Vec<_> = self.parts().filter(|(_, part)| part.region.as_deref() == region).collect();
        let (caption, axis, points, series) = match parts[..] {
            [(_, part)] => {
                let series = vec![part.rates(0), part.rates(1)];
                ("at each rank", "rank", (0..series[0].len()).map(|rank| rank.to_string()).collect(), series)
            }
            _ => {
                let line = |mode| parts.iter().map(|(_, part)| busiest(part.rates(mode)).1).collect();
                let points = parts.iter().map(|(series, _)| count(series)).collect();
                ("at the busiest rank", "ranks in the job", points, vec![line(0), line(1)])
            }
        };
        let caption = &format!("{}, {caption}", label(region));
        Chart { caption, metric: Metric::MsgsPerS, axis, points, series }.draw()
    }

    pub fn page(&self) -> Result<String> {
        let row = |(series, part): (&Series, &Part)| Row {
            group: series.ranks.map(ranks).unwrap_or_default(),
            label: label(part.region.as_deref()),
            ratios: vec![(Offload::Auto, part.ratio())],
        };
        let rows: Vec<Row> = self.parts().map(row).collect();
        let mut sections = vec![Section { table: Some(self.times()), ..ratios::section(&rows)? }];
        sections.extend(self.explanation.iter().flat_map(Explanation::sections));
        sections.extend(self.forecast().iter().flat_map(Tables::sections));
        let mut regions: Vec<Option<&str>> = Vec::new();
        for region in self.active_parts().map(|(_, part)| part.region.as_deref()) {
            if regions.len() < MAX_CHARTS && !regions.contains(&region) {
                regions.push(region);
            }
        }
        if regions.iter().any(Option::is_some) {
            regions.retain(Option::is_some);
        }
        if !regions.is_empty() {
            let pictures =
                regions.into_iter().map(|region| self.rate_chart(region)).collect::<Result<_>>()?;
            let section = Section::new("Throughput", format!("{RATES} The bars are the range of the runs."));
            sections.push(Section { legend: legend(&MODES), pictures, table: Some(self.rates()), ..section });
        }
        let reasons = self.explanation.iter().flat_map(|explanation| explanation.sentences.clone());
        Page {
            title: "Does offload help this program?".into(),
            findings: self.verdicts().into_iter().chain(reasons).chain(self.warnings.clone()).collect(),
            paragraphs: vec![format!("The program was {}", self.command_line), METHOD.into()],
            sections,
        }
        .render()
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{METHOD}\n{}", self.times())?;
        if self.active_parts().next().is_some() {
            writeln!(f, "{RATES}\n{}", self.rates())?;
        }
        self.explanation.iter().try_for_each(|explanation| writeln!(f, "{explanation}\n"))?;
        self.forecast().iter().try_for_each(|tables| writeln!(f, "{tables}\n"))?;
        f.write_str(&[self.verdicts(), self.warnings.clone()].concat().join("\n"))
    }
}
