use std::io::{BufWriter, Write};

use super::{
    csv::CsvSheet,
    focus::write_focus_rows,
    json::JsonSheet,
    options::{ExportFormat, ExportOptions},
    rows::write_rows,
    sheet::Error,
    table::TableSheet,
    xlsx::write_workbook,
};
use crate::query::{LedgerReader, Measures};

const OUTPUT_BUFFER_BYTES: usize = 1 << 16;

/// Streams the report to `output`, and returns its total.
pub async fn write_report(
    reader: &mut LedgerReader,
    options: &ExportOptions,
    output: &mut (dyn Write + Send),
) -> Result<Measures, Error> {
    let mut output = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, output);
    let total = match options.format {
        ExportFormat::Json => {
            let mut sheet = JsonSheet::new(&mut output);
            let total = write_rows(reader, options, options.detail, &mut sheet).await?;
            sheet.write_total(&total)?;
            total
        }
        ExportFormat::Csv => write_rows(reader, options, options.detail, &mut CsvSheet::new(&mut output)).await?,
        ExportFormat::Focus => write_focus_rows(reader, options, &mut CsvSheet::new(&mut output)).await?,
        ExportFormat::Xlsx => write_workbook(reader, options, &mut output).await?,
        ExportFormat::Table => {
            let mut sheet = TableSheet::default();
            let total = write_rows(reader, options, options.detail, &mut sheet).await?;
            writeln!(output, "{}", sheet.format_with_total(&total))?;
            total
        }
    };
    output.flush()?;
    Ok(total)
}
