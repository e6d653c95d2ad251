//! Compares the ledger with uploaded Admin API reports.

use std::ops::Range;

use askama::Template;
use axum::extract::{Multipart, multipart::MultipartError};

use crate::{
    export::{human, reconciliation},
    formats::admin_reports::AdminReports,
    query::{self, Reconciliation},
    web::{
        components::{Cell, Column, DefinitionList, Notice, Page, PageResult, Table},
        context::RequestContext,
        error::HttpError,
    },
};

/// The indexes in `GAP_COLUMNS` of the columns between the day and the gap.
const COLUMNS_HIDDEN_ON_MOBILE: Range<usize> = 1..7;

#[derive(Template)]
#[template(path = "components/upload.html")]
struct UploadForm {
    action: String,
}

pub async fn show_upload_form(request: RequestContext) -> PageResult {
    let mut page = Page::new(&request, "Reconcile");
    page.add_component(UploadForm { action: request.link_to("/reconcile") });
    page.into_html()
}

pub async fn show_reconciliation(request: RequestContext, upload: Multipart) -> PageResult {
    let files = read_files(upload).await.map_err(|error| HttpError::new(error.status(), error.body_text()))?;
    let reports = AdminReports::from_files(files).map_err(HttpError::bad_request)?;
    let catalog = &request.state.config.catalog;
    let result =
        query::reconcile_reports(&mut request.open_reader().await?, &request.filter, catalog, &reports).await?;

    let mut page = Page::new(&request, "Reconcile");
    page.add_components(result.warnings.iter().map(|warning| Notice::new(warning, None)));
    let mut totals = DefinitionList::new("Totals");
    for (name, value) in reconciliation::list_totals(&result) {
        totals.add_entry(name, value);
    }
    page.add_component(totals);
    page.add_component(build_gap_table(&result));
    page.add_component(UploadForm { action: request.link_to("/reconcile") });
    page.into_html()
}

/// Returns the name and content of each file.
async fn read_files(mut upload: Multipart) -> Result<Vec<(String, Vec<u8>)>, MultipartError> {
    let mut files = Vec::new();
    while let Some(field) = upload.next_field().await? {
        let name = field.file_name().unwrap_or("the upload").to_owned();
        files.push((name, field.bytes().await?.into()));
    }
    Ok(files)
}

fn build_gap_table(result: &Reconciliation) -> Table {
    let columns = reconciliation::GAP_COLUMNS.iter().enumerate().map(|(index, definition)| {
        let column = if definition.is_numeric {
            Column::new_number(definition.title)
        } else {
            Column::new_text(definition.title)
        };
        if COLUMNS_HIDDEN_ON_MOBILE.contains(&index) { column.hide_on_mobile() } else { column }
    });
    let rows = result.gaps.iter().map(|gap| reconciliation::format_gap(gap).into_iter().map(Cell::from).collect());
    let days = human::format_quantity(result.days as i64, "day");
    Table::new("Gaps", columns)
        .with_note(format!("By UTC day, over {days}. Differences under half a cent are left out."))
        .with_rows(rows)
        .with_empty_message("The ledger agrees with the report.")
}
