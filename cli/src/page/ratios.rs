//! Every ratio to `off` with its interval, in one picture.

use amlink_am::Offload;
use amlink_benches::{MODES, Ratio};
use minijinja::{Value, context};

use super::chart::colour;
use super::{Picture, Section};
use crate::failure::{Failure, Result};

/// The ends of the axis and the height of a row, in the units of `ratios.html`.
const AXIS: [f64; 2] = [330.0, 880.0];
const ROW: usize = 22;
/// A longer label is cut. The page's tables have it whole.
const LABEL_CHARS: usize = 40;

/// The ratios of one case.
pub struct Row {
    /// Rows that follow each other in one group get one heading.
    pub group: String,
    pub label: String,
    pub ratios: Vec<(Offload, Ratio)>,
}

/// A logarithmic axis that holds every ratio and 1, with room for intervals.
fn axis(rows: &[Row]) -> (impl Fn(f64) -> f64, Vec<f64>) {
    let all = || rows.iter().flat_map(|row| &row.ratios).map(|(_, ratio)| ratio);
    let least = all().map(|one| one.low.max(one.ratio / 1.5)).fold(0.9, f64::min) / 1.03;
    let most = all().map(|one| one.high.min(one.ratio * 1.5)).fold(1.1, f64::max) * 1.03;
    let ticks: Vec<f64> = match most / least {
        ..1.6 => (10..40).map(|twentieths| f64::from(twentieths) / 20.0).collect(),
        ..8.0 => vec![0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 6.0],
        ..2000.0 => {
            (-4..4).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power))).collect()
        }
        _ => (-9..9).map(|power| 10f64.powi(power)).collect(),
    };
    let place = move |value: f64| {
        (AXIS[0] + (AXIS[1] - AXIS[0]) * (value.clamp(least, most) / least).log(most / least)).round()
    };
    (place, ticks.into_iter().filter(|tick| (least..=most).contains(tick)).collect())
}

fn cut(label: &str) -> String {
    match label.char_indices().nth(LABEL_CHARS) {
        Some((end, _)) => format!("{}…", &label[..end]),
        None => label.into(),
    }
}

/// The section that leads a page of comparisons.
pub fn section(rows: &[Row]) -> Result<Section> {
    let ((place, ticks), mut lines) = (axis(rows), Vec::<Value>::new());
    let colour_of = |mode: Offload| colour(MODES.iter().position(|&one| one == mode).unwrap_or(0));
    for (index, row) in rows.iter().enumerate() {
        if !row.group.is_empty() && index.checked_sub(1).is_none_or(|above| rows[above].group != row.group) {
            lines.push(context! { heading => cut(&row.group) });
        }
        let mark = |&(mode, ratio): &(Offload, Ratio)| {
            let [low, at, high] = [ratio.low, ratio.ratio, ratio.high].map(&place);
            let ends = (ratio.pairs > 1).then_some([low, high]);
            context! { at, ends, colour => colour_of(mode), text => ratio.to_string() }
        };
        lines.push(
            context! { label => cut(&row.label), marks => Value::from_iter(row.ratios.iter().map(mark)) },
        );
    }
    let ticks = Value::from_iter(
        ticks.into_iter().map(|tick| (place(tick), (tick as f32).to_string())).map(Value::from_serialize),
    );
    let modes = rows.first().into_iter().flat_map(|row| &row.ratios);
    let legend: Vec<_> = modes.map(|&(mode, _)| (mode.to_string(), colour_of(mode))).collect();
    let values = context! { lines, ticks, modes => legend, one => place(1.0), axis => AXIS, row => ROW };
    let svg =
        minijinja::Environment::new().render_named_str("ratios.html", include_str!("ratios.html"), values);
    let text = "Each dot is a mode's time over the time with off, and its line is the 95% interval.";
    Ok(Section {
        pictures: vec![Picture::of(svg.map_err(Failure::new)?)],
        ..Section::new("Time against off", text)
    })
}
