//! The interface that every file format implements, and the columns of measures that they share.

use std::io;

use crate::{domain::Usd, query::Measures, store};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot write the report: {0}")]
    Output(#[from] io::Error),
}

#[derive(Clone, Debug)]
pub enum Cell {
    Null,
    /// It can be a user's text, so it must never be evaluated as a formula.
    Text(String),
    Count(i64),
    /// An exact decimal.
    Amount(Usd),
    /// The amount of a row that has only unpriced usage. A spreadsheet must not show it as 0.
    UnknownAmount,
}

pub trait Sheet: Send {
    fn write_header(&mut self, columns: Vec<String>) -> io::Result<()>;
    fn write_row(&mut self, cells: Vec<Cell>) -> io::Result<()>;
}

/// A column's name, and the function that gives its cell.
pub type MeasureColumn = (&'static str, fn(&Measures) -> Cell);

pub const MEASURE_COLUMNS: [MeasureColumn; 16] = [
    ("calls", |measures| Cell::Count(measures.calls)),
    ("input_tokens", |measures| Cell::Count(measures.input_tokens)),
    ("cache_write_5m_tokens", |measures| Cell::Count(measures.cache_write_5m_tokens)),
    ("cache_write_1h_tokens", |measures| Cell::Count(measures.cache_write_1h_tokens)),
    ("cache_read_tokens", |measures| Cell::Count(measures.cache_read_tokens)),
    ("output_tokens", |measures| Cell::Count(measures.output_tokens)),
    ("web_searches", |measures| Cell::Count(measures.web_searches)),
    ("cost_usd", |measures| to_amount_cell(measures, measures.cost_usd)),
    ("list_usd", |measures| to_amount_cell(measures, measures.list_usd)),
    ("hidden_usd", |measures| to_amount_cell(measures, measures.hidden_usd)),
    ("compactions", |measures| Cell::Count(measures.compactions)),
    ("unpriced_calls", |measures| Cell::Count(measures.unpriced_calls)),
    ("incomplete_calls", |measures| Cell::Count(measures.incomplete_calls)),
    ("assumed_calls", |measures| Cell::Count(measures.assumed_calls)),
    ("failed_calls", |measures| Cell::Count(measures.failed_calls)),
    ("transcript_calls", |measures| Cell::Count(measures.transcript_calls)),
];

fn to_amount_cell(measures: &Measures, amount: Usd) -> Cell {
    if measures.is_cost_unknown() { Cell::UnknownAmount } else { Cell::Amount(amount) }
}

pub fn iter_measure_cells(measures: &Measures) -> impl Iterator<Item = Cell> {
    MEASURE_COLUMNS.iter().map(|(_, get_cell)| get_cell(measures))
}

/// Empty text is null.
impl From<&str> for Cell {
    fn from(text: &str) -> Cell {
        if text.is_empty() { Cell::Null } else { Cell::Text(text.into()) }
    }
}

impl From<Option<String>> for Cell {
    fn from(text: Option<String>) -> Cell {
        text.filter(|text| !text.is_empty()).map_or(Cell::Null, Cell::Text)
    }
}

impl From<Option<Usd>> for Cell {
    fn from(amount: Option<Usd>) -> Cell {
        amount.map_or(Cell::Null, Cell::Amount)
    }
}
