//! Results for spreadsheets.

use amlink_benches::{FORMAT, Metric, Summary};
use serde::Serialize;

use crate::failure::{Failure, Result};

/// A cell for a name from the user's program. A spreadsheet would run one that looks like a formula, and convert one that
/// looks like a number, unless an apostrophe comes first.
pub fn text(name: &str) -> String {
    if name.starts_with(char::is_alphabetic) { name.into() } else { format!("'{name}") }
}

/// A heading with the names of the fields, and a line for each row.
pub fn of_rows(rows: impl IntoIterator<Item = impl Serialize>) -> Result<String> {
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    rows.into_iter().try_for_each(|row| writer.serialize(row)).map_err(Failure::new)?;
    String::from_utf8(writer.into_inner().map_err(Failure::new)?).map_err(Failure::new)
}

#[derive(Serialize)]
struct Figure<'a> {
    format: u32,
    bench: &'a str,
    ranks: usize,
    bytes: usize,
    count: u64,
    slice_us: u64,
    handler_ns: u64,
    transport: &'a str,
    offload: &'a str,
    repetition: usize,
    metric: Metric,
    value: f64,
}

/// A row for each figure of each run of the workloads.
pub fn of_runs(summary: &Summary) -> Result<String> {
    of_rows(summary.0.iter().flat_map(|record| {
        record.figures.iter().map(|(&metric, &value)| Figure {
            format: FORMAT,
            bench: record.case.bench.name(),
            ranks: record.case.ranks,
            bytes: record.case.bytes,
            count: record.case.count,
            slice_us: record.case.slice_us,
            handler_ns: record.case.handler_ns,
            transport: &record.transport,
            offload: &record.offload,
            repetition: record.repetition,
            metric,
            value,
        })
    }))
}
