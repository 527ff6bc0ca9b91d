//! Pages of results. Each is one file, and whatever text goes into it is escaped.

pub mod chart;
pub mod ratios;

use minijinja::Value;
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::table::Table;

#[derive(Default, Serialize)]
pub struct Page {
    pub title: String,
    pub findings: Vec<String>,
    pub paragraphs: Vec<String>,
    pub sections: Vec<Section>,
}

#[derive(Default, Serialize)]
pub struct Section {
    pub title: String,
    pub text: String,
    /// Each name with its colour.
    pub legend: Vec<(String, String)>,
    pub pictures: Vec<Picture>,
    pub table: Option<Table>,
}

/// SVG, which goes into the page as it is.
#[derive(Serialize)]
pub struct Picture(Value);

impl Picture {
    /// Any text of the user's in it must have been escaped.
    pub fn of(svg: String) -> Self {
        Self(Value::from_safe_string(svg))
    }
}

impl Section {
    pub fn new(title: impl ToString, text: impl ToString) -> Self {
        Self { title: title.to_string(), text: text.to_string(), ..Self::default() }
    }
}

impl Page {
    pub fn render(&self) -> Result<String> {
        minijinja::Environment::new()
            .render_named_str("page.html", include_str!("page/page.html"), self)
            .map_err(Failure::new)
    }
}
