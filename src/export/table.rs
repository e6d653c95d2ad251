//! Tables for the terminal.

use std::io;

use comfy_table::{CellAlignment, presets};

use super::{
    human,
    sheet::{Cell, MEASURE_COLUMNS, Sheet},
    terminal::escape_control_characters,
};
use crate::{
    domain::Usd,
    query::{Measures, NO_LABEL},
};

#[derive(Clone, Copy)]
pub struct TableColumn<'a> {
    pub title: &'a str,
    pub is_numeric: bool,
}

impl<'a> TableColumn<'a> {
    pub const fn new_text(title: &'a str) -> TableColumn<'a> {
        TableColumn { title, is_numeric: false }
    }

    pub const fn new_numeric(title: &'a str) -> TableColumn<'a> {
        TableColumn { title, is_numeric: true }
    }
}

pub fn format_table(columns: &[TableColumn], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let escape_row = |row: Vec<String>| row.into_iter().map(|cell| escape_control_characters(&cell));
    let mut table = comfy_table::Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(columns.iter().map(|column| column.title.to_uppercase()))
        .add_rows(rows.into_iter().map(escape_row));
    for (table_column, column) in table.column_iter_mut().zip(columns) {
        let alignment = if column.is_numeric { CellAlignment::Right } else { CellAlignment::Left };
        table_column.set_padding((0, 2)).set_cell_alignment(alignment);
    }
    table.trim_fmt()
}

/// Collects a report's rows, because the column widths depend on all of them.
#[derive(Default)]
pub struct TableSheet {
    columns: Vec<String>,
    rows: Vec<Vec<Cell>>,
}

impl Sheet for TableSheet {
    fn write_header(&mut self, columns: Vec<String>) -> io::Result<()> {
        self.columns = columns;
        Ok(())
    }

    fn write_row(&mut self, cells: Vec<Cell>) -> io::Result<()> {
        self.rows.push(cells);
        Ok(())
    }
}

impl TableSheet {
    /// Omits the columns that are all zero or rarely needed, so that the rest fit a terminal.
    pub fn format_with_total(mut self, total: &Measures) -> String {
        let has_label_column = get_total_cell(&self.columns[0], total).is_none();
        if has_label_column {
            let cells =
                self.columns.iter().map(|name| get_total_cell(name, total).unwrap_or(Cell::Text(String::new())));
            let mut total_row: Vec<_> = cells.collect();
            total_row[0] = "Total".into();
            self.rows.push(total_row);
        }
        let shown: Vec<_> =
            (0..self.columns.len()).filter(|index| is_column_shown(&self.columns[*index], total)).collect();
        let titles: Vec<_> = self.columns.iter().map(|name| shorten_title(name)).collect();
        let is_numeric = |index: usize| {
            self.rows.iter().any(|row| matches!(row[index], Cell::Count(_) | Cell::Amount(_) | Cell::UnknownAmount))
        };
        let columns: Vec<_> =
            shown.iter().map(|index| TableColumn { title: &titles[*index], is_numeric: is_numeric(*index) }).collect();
        let format_row =
            |row: &Vec<Cell>| shown.iter().map(|index| format_cell(&self.columns[*index], &row[*index])).collect();
        format_table(&columns, self.rows.iter().map(format_row))
    }
}

/// `None` for a column that is not a measure.
fn get_total_cell(column: &str, total: &Measures) -> Option<Cell> {
    MEASURE_COLUMNS.iter().find(|(name, _)| *name == column).map(|(_, get_cell)| get_cell(total))
}

fn is_column_shown(column: &str, total: &Measures) -> bool {
    match column {
        "calls" | "cost_usd" => true,
        "list_usd" | "list_unit_price_usd" => total.list_usd != total.cost_usd,
        "assumed_calls" | "failed_calls" | "transcript_calls" => false,
        _ => !matches!(
            get_total_cell(column, total),
            Some(Cell::Count(0) | Cell::Amount(Usd::ZERO) | Cell::UnknownAmount)
        ),
    }
}

fn shorten_title(column: &str) -> String {
    column.trim_suffix("_tokens").trim_suffix("_usd").trim_prefix("cache_").replace('_', " ")
}

fn format_cell(column: &str, cell: &Cell) -> String {
    match cell {
        Cell::Null if column.ends_with("_usd") => human::UNKNOWN.into(),
        Cell::Null => NO_LABEL.into(),
        Cell::Text(text) => text.clone(),
        Cell::Count(count) => human::format_count(*count),
        Cell::UnknownAmount => human::UNKNOWN.into(),
        Cell::Amount(amount) if column.contains("unit_price") => human::format_exact_dollars(*amount),
        Cell::Amount(amount) => human::format_fine_dollars(*amount),
    }
}
