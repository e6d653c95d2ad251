use std::io::{self, Write};

use super::sheet::{Cell, Sheet};
use crate::query::Measures;

/// Writes `{"rows": […], "total": {…}}`, one row at a time.
pub struct JsonSheet<W> {
    output: W,
    /// Each as `"name":`.
    keys: Vec<String>,
    row_count: usize,
}

impl<W: Write> JsonSheet<W> {
    pub fn new(output: W) -> JsonSheet<W> {
        JsonSheet { output, keys: Vec::new(), row_count: 0 }
    }

    pub fn write_total(mut self, total: &Measures) -> io::Result<()> {
        writeln!(self.output, "],\n\"total\":{}}}", serde_json::to_string(total)?)
    }
}

impl<W: Write + Send> Sheet for JsonSheet<W> {
    fn write_header(&mut self, columns: Vec<String>) -> io::Result<()> {
        self.keys = columns.into_iter().map(|name| format!("{}:", serde_json::Value::from(name))).collect();
        self.output.write_all(b"{\"rows\":[")
    }

    fn write_row(&mut self, cells: Vec<Cell>) -> io::Result<()> {
        self.output.write_all(if self.row_count == 0 { b"\n" } else { b",\n" })?;
        self.row_count += 1;
        for (index, (key, cell)) in self.keys.iter().zip(cells).enumerate() {
            write!(self.output, "{}{key}", if index == 0 { '{' } else { ',' })?;
            match cell {
                Cell::Null => self.output.write_all(b"null")?,
                Cell::Text(text) => serde_json::to_writer(&mut self.output, &text)?,
                Cell::Count(count) => serde_json::to_writer(&mut self.output, &count)?,
                Cell::Amount(amount) => write!(self.output, "\"{amount}\"")?,
                // The rows add up to the total, and `unpriced_calls` marks this one.
                Cell::UnknownAmount => self.output.write_all(b"\"0\"")?,
            }
        }
        self.output.write_all(b"}")
    }
}
