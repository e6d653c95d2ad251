//! A workbook with the sheets Summary, Detail and About. Cells are typed, so a label is never a formula.

use std::io::{self, Write};

use rust_xlsxwriter::{Format, Workbook, XlsxError};

use super::{
    human,
    options::{Detail, ExportOptions},
    rows::write_rows,
    sheet::{Cell, Error, Sheet, iter_measure_cells},
};
use crate::query::{LedgerReader, Measures};

/// A worksheet holds 1,048,576 rows. Further rows go to another worksheet.
const MAX_ROWS_PER_WORKSHEET: u32 = 1_000_000;
/// Only a call's tags together, or many filters, can exceed it.
const MAX_CELL_UTF16_UNITS: usize = 32_767;
const MIN_COLUMN_WIDTH: f64 = 20.0;

struct WorkbookWriter {
    workbook: Workbook,
    section_name: &'static str,
    /// The worksheets of the section so far.
    worksheet_count: u32,
    columns: Vec<String>,
    next_row: u32,
    header_format: Format,
    count_format: Format,
    amount_format: Format,
}

pub async fn write_workbook(
    reader: &mut LedgerReader,
    options: &ExportOptions,
    output: impl Write + Send,
) -> Result<Measures, Error> {
    let mut writer = WorkbookWriter {
        workbook: Workbook::new(),
        section_name: "Summary",
        worksheet_count: 0,
        columns: Vec::new(),
        next_row: 0,
        header_format: Format::new().set_bold(),
        count_format: Format::new().set_num_format("#,##0"),
        amount_format: Format::new().set_num_format("#,##0.00##########"),
    };
    let total = write_rows(reader, options, Detail::Group, &mut writer).await?;
    if !options.groups.is_empty() {
        let mut total_row = vec![Cell::Null; options.groups.len()];
        total_row[0] = "Total".into();
        total_row.extend(iter_measure_cells(&total));
        writer.write_row(total_row)?;
    }

    writer.start_section("Detail");
    let detail = if options.detail == Detail::Call { Detail::Call } else { Detail::Rate };
    write_rows(reader, options, detail, &mut writer).await?;

    writer.start_section("About");
    writer.write_header(vec!["setting".into(), "value".into()])?;
    let caveats = human::list_caveats(&total).into_iter().map(|(name, text)| (name.into(), text));
    for (name, value) in
        options.filter.describe_period().into_iter().chain(options.filter.describe_filters()).chain(caveats)
    {
        writer.write_row(vec![Cell::Text(name), Cell::Text(value)])?;
    }
    writer.workbook.save_to_writer(output).map_err(io::Error::other)?;
    Ok(total)
}

fn truncate_to_cell_limit(text: &str) -> &str {
    let mut unit_count = 0;
    for (offset, character) in text.char_indices() {
        unit_count += character.len_utf16();
        if unit_count > MAX_CELL_UTF16_UNITS {
            return &text[..offset];
        }
    }
    text
}

impl WorkbookWriter {
    fn start_section(&mut self, name: &'static str) {
        self.section_name = name;
        self.worksheet_count = 0;
    }

    fn add_worksheet(&mut self) -> Result<(), XlsxError> {
        self.worksheet_count += 1;
        self.next_row = 1;
        let suffix = if self.worksheet_count == 1 { String::new() } else { format!(" {}", self.worksheet_count) };
        let worksheet = self.workbook.add_worksheet_with_constant_memory()?;
        worksheet.set_name(format!("{}{suffix}", self.section_name))?.set_freeze_panes(1, 0)?;
        for (column, name) in (0..).zip(&self.columns) {
            worksheet.set_column_width(column, (name.len() as f64 + 2.0).max(MIN_COLUMN_WIDTH))?;
            worksheet.write_string_with_format(0, column, name, &self.header_format)?;
        }
        Ok(())
    }

    fn write_cells(&mut self, cells: Vec<Cell>) -> Result<(), XlsxError> {
        if self.next_row > MAX_ROWS_PER_WORKSHEET {
            self.add_worksheet()?;
        }
        let row = self.next_row;
        let worksheet = self.workbook.worksheets_mut().last_mut().expect("the header added a worksheet");
        for (column, cell) in (0..).zip(cells) {
            match cell {
                Cell::Null | Cell::UnknownAmount => continue,
                Cell::Text(text) => worksheet.write_string(row, column, truncate_to_cell_limit(&text)),
                Cell::Count(count) => worksheet.write_number_with_format(row, column, count as f64, &self.count_format),
                Cell::Amount(amount) => {
                    // Parsing the decimal gives the nearest float, which division does not.
                    let number = amount.to_string().parse().unwrap_or(f64::NAN);
                    worksheet.write_number_with_format(row, column, number, &self.amount_format)
                }
            }?;
        }
        self.next_row += 1;
        Ok(())
    }
}

impl Sheet for WorkbookWriter {
    fn write_header(&mut self, columns: Vec<String>) -> io::Result<()> {
        self.columns = columns;
        self.add_worksheet().map_err(io::Error::other)
    }

    fn write_row(&mut self, cells: Vec<Cell>) -> io::Result<()> {
        self.write_cells(cells).map_err(io::Error::other)
    }
}
