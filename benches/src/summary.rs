//! The median and spread of repeated runs.

use crate::{Case, Metric, Ratio, Record};

/// The median of some values, and their range.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    /// `None` if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (&least, &most, len) = (values.first()?, values.last()?, values.len());
        Some(Self { median: (values[(len - 1) / 2] + values[len / 2]) / 2.0, least, most })
    }

    /// As `12.3 µs (11.9–14.0)`.
    pub fn show(self, metric: Metric) -> String {
        let size = metric.unit(self.median).1;
        let range = format!(" ({}–{})", Self::digits(self.least / size), Self::digits(self.most / size));
        Self::show_one(self.median, metric) + if self.least < self.most { &range } else { "" }
    }

    /// As `12.3 µs`.
    pub fn show_one(value: f64, metric: Metric) -> String {
        let (unit, size) = metric.unit(value);
        format!("{} {unit}", Self::digits(value / size))
    }

    /// Three significant digits, or the whole part.
    pub fn digits(value: f64) -> String {
        let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
        format!("{value:.0$}", decimals as usize)
    }
}

/// The records of a sweep.
#[derive(Clone, Debug, Default)]
pub struct Summary(pub Vec<Record>);

impl Summary {
    /// One figure of one case in one mode, if it was run.
    pub fn spread(&self, case: Case, offload: &str, metric: Metric) -> Option<Spread> {
        Spread::of(self.figures(case, offload, metric))
    }

    /// The time of a case's work in one mode over its time with `off`, if both were run.
    pub fn ratio(&self, case: Case, offload: &str) -> Option<Ratio> {
        let metric = case.bench.metrics()[0];
        let pairs = self.figures(case, offload, metric).zip(self.figures(case, "off", metric));
        Ratio::of(pairs.map(|(ours, off)| if metric.is_rate() { off / ours } else { ours / off }))
    }

    fn figures(&self, case: Case, offload: &str, metric: Metric) -> impl Iterator<Item = f64> {
        let runs = self.0.iter().filter(move |record| record.case == case && record.offload == offload);
        runs.filter_map(move |record| record.figures.get(&metric).copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_is_shown_in_the_unit_of_its_median() {
        let spread = Spread::of([14_000.0, 900.0, 12_000.0, 12_600.0]).unwrap();
        assert_eq!(spread.show(Metric::MeanNs), "12.3 µs (0.900–14.0)");
        assert_eq!(Spread::of([2.5e9]).unwrap().show(Metric::MsgsPerS), "2500 M/s");
        assert_eq!(Spread::of([]), None);
    }
}
