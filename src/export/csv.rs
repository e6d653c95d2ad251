use std::io::{self, Write};

use super::sheet::{Cell, Sheet};

/// A spreadsheet evaluates a field that starts with one of these as a formula.
const FORMULA_PREFIXES: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

pub struct CsvSheet<W: Write>(csv::Writer<W>);

impl<W: Write> CsvSheet<W> {
    pub fn new(output: W) -> CsvSheet<W> {
        CsvSheet(csv::Writer::from_writer(output))
    }
}

impl<W: Write + Send> Sheet for CsvSheet<W> {
    fn write_header(&mut self, columns: Vec<String>) -> io::Result<()> {
        self.write_row(columns.into_iter().map(Cell::Text).collect())
    }

    fn write_row(&mut self, cells: Vec<Cell>) -> io::Result<()> {
        let format_field = |cell| match cell {
            Cell::Null | Cell::UnknownAmount => String::new(),
            Cell::Text(text) if text.starts_with(FORMULA_PREFIXES) => format!("'{text}"),
            Cell::Text(text) => text,
            Cell::Count(count) => count.to_string(),
            Cell::Amount(amount) => amount.to_string(),
        };
        self.0.write_record(cells.into_iter().map(format_field)).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }
}
