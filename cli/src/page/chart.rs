//! One figure over a sweep, as an SVG chart with up to three lines.

use amlink_benches::{Metric, Spread};
use plotters::prelude::*;

use super::{Picture, Section};
use crate::failure::{Failure, Result};

const SIZE: (u32, u32) = (1200, 340);
/// From Okabe and Ito's palette, which people with colour blindness can tell apart.
const COLOURS: [RGBColor; 3] = [RGBColor(90, 90, 90), RGBColor(0, 114, 178), RGBColor(213, 94, 0)];
/// Figures further apart than this get a logarithmic axis.
const LINEAR_RANGE: f64 = 8.0;
/// A chart with more points than this names only some of them.
const MAX_LABELS: usize = 24;

/// The colour of a chart's line, in CSS.
pub fn colour(line: usize) -> String {
    let RGBColor(red, green, blue) = COLOURS[line];
    format!("rgb({red},{green},{blue})")
}

/// Each line's name with its colour.
pub fn legend(names: &[impl ToString]) -> Vec<(String, String)> {
    names.iter().enumerate().map(|(line, name)| (name.to_string(), colour(line))).collect()
}

/// One SVG file of the sections' charts, each under its title and legend.
pub fn stack(sections: &[Section]) -> Result<String> {
    let values = minijinja::context! { sections, width => SIZE.0, height => SIZE.1 };
    let svg =
        minijinja::Environment::new().render_named_str("charts.html", include_str!("charts.html"), values);
    svg.map_err(Failure::new)
}

pub struct Chart<'a> {
    pub caption: &'a str,
    /// What gives the figures their units.
    pub metric: Metric,
    pub axis: &'a str,
    pub points: Vec<String>,
    /// For each line, each point. A line with no points leaves its colour unused.
    pub series: Vec<Vec<Spread>>,
}

/// A figure that has no spread.
pub fn exact(value: f64) -> Spread {
    Spread { median: value, least: value, most: value }
}

impl Chart<'_> {
    pub fn draw(&self) -> Result<Picture> {
        let all = || self.series.iter().flatten();
        let least = all().map(|spread| spread.least).fold(f64::MAX, f64::min);
        let most = all().map(|spread| spread.most).fold(0.0, f64::max);
        let mut svg = String::new();
        let drawn = if least > 0.0 && most > LINEAR_RANGE * least {
            self.plot(
                &mut svg,
                (10f64.powf(least.log10().floor())..10f64.powf(most.log10().ceil())).log_scale(),
                " (log scale)",
            )
        } else {
            self.plot(&mut svg, 0.0..if most > 0.0 { most * 1.1 } else { 1.0 }, "")
        };
        drawn.map_err(|error| Failure::new(format!("cannot draw a chart: {error}")))?;
        Ok(Picture::of(svg))
    }

    fn plot<Y>(
        &self,
        svg: &mut String,
        range: Y,
        scale: &str,
    ) -> std::result::Result<(), Box<dyn std::error::Error>>
    where
        Y: plotters::coord::ranged1d::AsRangedCoord<Value = f64>,
        Y::CoordDescType: plotters::coord::ranged1d::ValueFormatter<f64>,
    {
        let (area, points) = (SVGBackend::with_string(svg, SIZE).into_drawing_area(), &self.points);
        let mut chart = ChartBuilder::on(&area)
            .caption(self.caption, ("sans-serif", 20))
            .margin(8)
            .x_label_area_size(50)
            .y_label_area_size(110)
            .build_cartesian_2d(-0.4..points.len() as f64 - 0.6, range)?;
        let name =
            |&x: &f64| points.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6).cloned();
        chart
            .configure_mesh()
            .disable_x_mesh()
            .set_tick_mark_size(LabelAreaPosition::Bottom, 0)
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.12))
            .label_style(("sans-serif", 18))
            .x_desc(self.axis)
            .y_desc(format!("{}{scale}", self.metric.quantity()))
            .x_labels((2 * points.len()).min(MAX_LABELS))
            .x_label_formatter(&|x| name(x).unwrap_or_default())
            .y_labels(6)
            .y_label_formatter(&|&y| if y > 0.0 { Spread::show_one(y, self.metric) } else { "0".into() })
            .draw()?;
        for (mode, (line, colour)) in self.series.iter().zip(COLOURS).enumerate() {
            // Side by side, so that equal figures do not hide each other.
            let placed = || {
                line.iter()
                    .enumerate()
                    .map(|(x, spread)| (x as f64 + 0.004 * points.len() as f64 * (mode as f64 - 1.0), spread))
            };
            chart
                .draw_series(LineSeries::new(placed().map(|(x, y)| (x, y.median)), colour.stroke_width(2)))?;
            chart.draw_series(placed().map(|(x, y)| Circle::new((x, y.median), 4, colour.filled())))?;
            chart
                .draw_series(placed().map(|(x, y)| PathElement::new([(x, y.least), (x, y.most)], colour)))?;
        }
        Ok(area.present()?)
    }
}
