//! The ratio of two modes' times, from runs made in pairs, and what can be concluded from it.
//!
//! A busy machine makes a few runs far slower than the rest. So the ratio is a trimmed mean of the pairs' logarithms, and its
//! interval is Tukey and McLaughlin's for such a mean.

use serde::Serialize;

/// One pair in this many is left out at each end.
const TRIM: usize = 5;
/// One mode wins only if the whole interval is this far from 1.
const MARGIN: f64 = 0.02;
/// Two modes do not differ if the whole interval is this close to 1.
const TOLERANCE: f64 = 0.05;
/// Each further look at the pairs is another chance for noise to give a winner. An interval this much wider offsets that.
const WIDENING: f64 = 1.6;

/// Whether a program should run with offload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Verdict {
    /// It is faster with offload.
    Offload,
    /// It is faster without.
    NoOffload,
    /// Any difference is small.
    NoDifference,
    /// The interval is too wide for any of those.
    CannotTell,
}

impl From<Verdict> for &str {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Offload => "offload",
            Verdict::NoOffload => "no-offload",
            Verdict::NoDifference => "no-difference",
            Verdict::CannotTell => "cannot-tell",
        }
    }
}

/// A time with offload over the time without, and its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Ratio {
    /// The estimate.
    pub ratio: f64,
    /// The interval's lower end. A single pair bounds nothing, so it is then 0.
    pub low: f64,
    /// The interval's upper end. For a single pair it is `f64::MAX`.
    pub high: f64,
    /// The number of pairs.
    pub pairs: usize,
}

/// The 97.5th percentile of Student's t. Beyond the table, a series in 1/freedom is within 0.2% of it.
fn student(freedom: usize) -> f64 {
    const TABLE: [f64; 6] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447];
    let inverse = 1.0 / freedom as f64;
    TABLE.get(freedom - 1).copied().unwrap_or(1.96 + 2.372 * inverse + 2.823 * inverse * inverse)
}

impl Ratio {
    /// From each pair's own ratio. `None` if there are no pairs.
    pub fn of(ratios: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut logs: Vec<f64> = ratios.into_iter().map(f64::ln).filter(|log| log.is_finite()).collect();
        logs.sort_by(f64::total_cmp);
        let (pairs, mean) = (logs.len(), |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64);
        let kept = &logs[pairs / TRIM..pairs - pairs / TRIM];
        let (&least, &most, middle) = (kept.first()?, kept.last()?, mean(kept));
        if pairs == 1 {
            return Some(Self { ratio: middle.exp(), low: 0.0, high: f64::MAX, pairs });
        }
        let winsorized: Vec<f64> = logs.iter().map(|log| log.clamp(least, most)).collect();
        let centre = mean(&winsorized);
        let squares: f64 = winsorized.iter().map(|log| (log - centre).powi(2)).sum();
        let reach = student(kept.len() - 1) * (squares / (kept.len() * (kept.len() - 1)) as f64).sqrt();
        Some(Self { ratio: middle.exp(), low: (middle - reach).exp(), high: (middle + reach).exp(), pairs })
    }

    /// What the interval shows.
    pub fn verdict(self) -> Verdict {
        if self.high < 1.0 - MARGIN {
            Verdict::Offload
        } else if self.low > 1.0 + MARGIN {
            Verdict::NoOffload
        } else if self.low >= 1.0 - TOLERANCE && self.high <= 1.0 + TOLERANCE {
            Verdict::NoDifference
        } else {
            Verdict::CannotTell
        }
    }

    /// Whether no more pairs are needed, for someone who asks after each one.
    pub fn is_decisive(self) -> bool {
        let widen = |end: f64| self.ratio * (end / self.ratio).powf(WIDENING);
        let wider = Self { low: widen(self.low), high: widen(self.high), ..self };
        self.verdict() == Verdict::NoDifference
            || matches!(wider.verdict(), Verdict::Offload | Verdict::NoOffload)
    }

    /// Two decimals, or two significant digits if those say more.
    pub fn digits(value: f64) -> String {
        let decimals = if value >= 100.0 { 0.0 } else { (1.0 - value.log10().floor()).clamp(2.0, 5.0) };
        format!("{value:.0$}", decimals as usize)
    }
}

/// As `0.64 (0.61–0.67)`.
impl std::fmt::Display for Ratio {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Self::digits(self.ratio))?;
        match self.pairs {
            1 => Ok(()),
            _ if self.high > 100.0 * self.ratio => f.write_str(" (too few pairs)"),
            _ => write!(f, " ({}–{})", Self::digits(self.low), Self::digits(self.high)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(ratios: &[f64]) -> (String, Verdict) {
        let ratio = Ratio::of(ratios.iter().copied()).unwrap();
        (ratio.to_string(), ratio.verdict())
    }

    #[test]
    fn a_verdict_needs_an_interval_that_supports_it() {
        assert_eq!(judge(&[0.5]), ("0.50".into(), Verdict::CannotTell));
        assert_eq!(judge(&[0.5, 0.5, 0.5]), ("0.50 (0.50–0.50)".into(), Verdict::Offload));
        assert_eq!(judge(&[0.5, 1.0, 2.0]), ("1.00 (0.18–5.60)".into(), Verdict::CannotTell));
        assert_eq!(judge(&[0.5, 2.0]).0, "1.00 (too few pairs)");
        assert_eq!(judge(&[1.3, 1.4, 1.35, 1.32]).1, Verdict::NoOffload);
        assert_eq!(judge(&[0.99, 1.01, 1.0, 1.02, 0.98, 1.0]).1, Verdict::NoDifference);
        assert_eq!(Ratio::of([]), None);
    }

    #[test]
    fn one_disturbed_pair_does_not_hide_a_clear_result() {
        assert_eq!(judge(&[0.7, 0.71, 0.69, 9.0, 0.7, 0.72]).1, Verdict::Offload);
    }

    #[test]
    fn stopping_early_finds_a_winner_in_pure_noise_about_5_times_in_100() {
        let mut random = fastrand::Rng::with_seed(1);
        let has_winner = |_: &u32| {
            let pairs = [(); 30].map(|()| ((0..12).map(|_| random.f64() - 0.5).sum::<f64>() * 0.3).exp());
            let mut looks = (6..=30).map(|seen| Ratio::of(pairs[..seen].iter().copied()).unwrap());
            let last = looks.find(|ratio| ratio.is_decisive() || ratio.pairs == 30).unwrap();
            matches!(last.verdict(), Verdict::Offload | Verdict::NoOffload)
        };
        let winners = (0..2000).filter(has_winner).count();
        assert!((40..=120).contains(&winners), "{winners} of 2000");
    }

    #[test]
    fn the_interval_holds_the_true_ratio_about_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise = || (0..12).map(|_| random.f64() - 0.5).sum::<f64>() * 0.1;
        for pairs in [2, 3, 6, 12, 30] {
            let mut holds = |_: &u32| {
                let ratio = Ratio::of((0..pairs).map(|_| 0.8 * noise().exp())).unwrap();
                (ratio.low..ratio.high).contains(&0.8)
            };
            let held = (0..2000).filter(&mut holds).count();
            assert!((1850..=1940).contains(&held), "{held} of 2000, with {pairs} pairs");
        }
    }
}
