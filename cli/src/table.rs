//! Tables of text.

use std::fmt;

/// A heading and rows, shown in aligned columns.
#[derive(Clone, serde::Serialize)]
pub struct Table {
    heading: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(heading: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { heading: heading.into_iter().map(|cell| cell.to_string()).collect(), rows: Vec::new() }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = String>) {
        self.rows.push(row.into_iter().collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = || std::iter::once(&self.heading).chain(&self.rows);
        let width = |column: usize| lines().filter_map(|line| Some(line.get(column)?.chars().count())).max();
        let widths: Vec<usize> = (0..).map_while(width).collect();
        for line in lines() {
            let cells: String =
                line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
            writeln!(f, "{}", cells.trim_end())?;
        }
        Ok(())
    }
}
