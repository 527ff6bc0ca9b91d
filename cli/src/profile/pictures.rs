//! Who talks to whom, and who waits when, as grids of shaded cells.

use amlink_logp::Profile;

use super::totals::add;
use super::{bytes, time};
use crate::page::{Picture, Section};

/// In a larger job, neighbouring ranks share a row.
const MAX_ROWS: usize = 64;
const SLICES: usize = 300;
const MARGIN: usize = 44;

/// `cell` gives the shade from 0 to 1 of a row and column, and its tip. `ticks` gives the text over a column.
fn grid(
    [rows, columns, ranks_each]: [usize; 3],
    width: usize,
    colour: &str,
    ticks: impl Fn(usize) -> Option<String>,
    cell: impl Fn(usize, usize) -> (f64, String),
) -> Picture {
    let height = (480 / rows).clamp(7, 28);
    let (right, bottom) = (MARGIN + columns * width, 20 + rows * height);
    let mut svg = format!(
        r#"<svg style="max-width:{0}px;min-width:0" width="{0}" viewBox="0 0 {0} {1}" font-size="12">"#,
        right + 40,
        bottom + 2
    );
    for row in 0..rows {
        let y = 20 + row * height;
        if row.is_multiple_of(14usize.div_ceil(height)) {
            svg += &format!(
                r#"<text x="{}" y="{}" text-anchor="end">{}</text>"#,
                MARGIN - 6,
                y + height / 2 + 4,
                row * ranks_each
            );
        }
        for (column, (shade, tip)) in
            (0..columns).map(|column| (column, cell(row, column))).filter(|(_, (shade, _))| *shade > 0.0)
        {
            let place =
                format!(r#"x="{}" y="{y}" width="{width}" height="{}""#, MARGIN + column * width, height - 1);
            svg +=
                &format!(r#"<rect {place} fill="{colour}" opacity="{shade:.2}"><title>{tip}</title></rect>"#);
        }
    }
    svg.extend((0..columns).filter_map(|column| {
        Some(format!(r#"<text x="{}" y="14">{}</text>"#, MARGIN + column * width + 2, ticks(column)?))
    }));
    let frame = format!(r#"x="{MARGIN}" y="20" width="{}" height="{}""#, right - MARGIN, bottom - 20);
    Picture::of(svg + &format!(r#"<rect {frame} fill="none" stroke="gray"/></svg>"#))
}

/// The rows, and the ranks in each.
fn rows(profile: &Profile) -> (usize, usize) {
    let each = profile.ranks.len().div_ceil(MAX_ROWS);
    (profile.ranks.len().div_ceil(each), each)
}

pub fn matrix(profile: &Profile) -> Section {
    let ((rows, each), ranks) = (rows(profile), 0..profile.ranks.len());
    let mut cells = vec![vec![[0; 2]; rows]; rows];
    let add = |sums: &mut [u64; 2], more: [u64; 2]| {
        sums.iter_mut().zip(more).for_each(|(sum, more)| add(sum, more))
    };
    for summary in profile.summaries() {
        ranks
            .clone()
            .zip(&summary.received)
            .for_each(|(from, &more)| add(&mut cells[from / each][summary.rank / each], more));
        let others = ranks.clone().zip(&summary.direct).filter(|&(to, _)| to != summary.rank);
        others.for_each(|(to, &more)| add(&mut cells[summary.rank / each][to / each], more));
    }
    let (most, width) = (
        cells.iter().flatten().map(|[_, bytes]| *bytes).max().unwrap_or(0).max(1),
        (480 / rows).clamp(7, 28),
    );
    let cell = |from: usize, to: usize| {
        let [count, size] = cells[from][to];
        let shade = if count == 0 { 0.0 } else { 0.1 + 0.9 * size as f64 / most as f64 };
        (shade, format!("{} to {}: {count} operations, {}", from * each, to * each, bytes(size)))
    };
    let ticks =
        |column: usize| column.is_multiple_of(28usize.div_ceil(width)).then(|| (column * each).to_string());
    let text = format!(
        "Each row sends to, or reaches directly into, each column. The darkest cell is {}.",
        bytes(most)
    );
    Section {
        pictures: vec![grid([rows, rows, each], width, "rgb(0,114,178)", ticks, cell)],
        ..Section::new("Who talks to whom", text)
    }
}

pub fn timeline(profile: &Profile) -> Section {
    let waits = || {
        profile.ranks.iter().flatten().flat_map(|(summary, intervals)| {
            intervals.iter().map(|interval| (summary.rank, interval.waited, interval.start, interval.end))
        })
    };
    let ((rows, each), slice) =
        (rows(profile), waits().map(|(.., end)| end).max().unwrap_or(0) / SLICES as u64 + 1);
    let mut cells = vec![[0.0; SLICES]; rows];
    for (rank, waited, start, end) in waits() {
        let share = waited as f64 / end.saturating_sub(start).max(waited).max(1) as f64;
        for index in start / slice..=end / slice {
            let within = end.min((index + 1).saturating_mul(slice)).saturating_sub(start.max(index * slice));
            cells[rank / each][index as usize] += share * within as f64 / slice as f64 / each as f64;
        }
    }
    let cell =
        |row: usize, index: usize| (cells[row][index].min(1.0), format!("{:.0}%", 100.0 * cells[row][index]));
    let ticks = |index: usize| index.is_multiple_of(SLICES / 6).then(|| time(index as u64 * slice));
    let text = "Each row is a rank, and time runs to the right. The darker, the more of that time it waited.";
    Section {
        pictures: vec![grid([rows, SLICES, each], 3, "rgb(213,94,0)", ticks, cell)],
        ..Section::new("Who waits when", text)
    }
}
