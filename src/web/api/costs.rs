//! The overview, the statement, prices, budgets and reconciliation.

use axum::{Json, body::Bytes};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    formats::admin_reports::AdminReports,
    query::{self, BudgetStatus, Overview, PriceList, Reconciliation, Statement, StatementQuery},
    system::get_current_time,
    web::{
        context::RequestContext,
        error::{ErrorBody, HttpError, JsonResult},
        params::FilterParams,
    },
};

#[derive(Serialize, ToSchema)]
pub struct BudgetList {
    budgets: Vec<BudgetStatus>,
}

/// Returns the spend in total, over time and by app, model, team and conversation.
#[utoipa::path(
    get, path = "/api/v1/overview", params(FilterParams),
    responses((status = 200, description = "The overview", body = Overview)),
)]
pub async fn get_overview(request: RequestContext) -> JsonResult<Overview> {
    let mut reader = request.open_reader().await?;
    let budgets = &request.state.config.budgets;
    Ok(Json(query::get_overview(&mut reader, &request.filter, budgets, get_current_time()).await?))
}

/// Returns the statement of one whole month.
///
/// That is `month`, or else the month in which the period starts, or else the month of the latest call.
#[utoipa::path(
    get, path = "/api/v1/statement",
    params(
        FilterParams,
        ("month" = Option<String>, Query, description = "Such as `2026-12`; instead of `period`, `from` and `to`"),
        ("by" = Option<Vec<String>>, Query, description = "Any of `app` (the default), `user`, `conversation` and `tag.NAME`"),
    ),
    responses((status = 200, description = "The statement", body = Statement)),
)]
pub async fn get_statement(request: RequestContext) -> JsonResult<Statement> {
    let statement_query = StatementQuery::parse(&request.params, &request.filter)?;
    let mut reader = request.open_reader().await?;
    Ok(Json(query::get_statement(&mut reader, &request.filter, &statement_query, get_current_time()).await?))
}

/// Returns the rates in effect today, and the logged models that have no price.
#[utoipa::path(get, path = "/api/v1/prices", responses((status = 200, description = "The prices", body = PriceList)))]
pub async fn get_prices(request: RequestContext) -> JsonResult<PriceList> {
    let mut reader = request.open_reader().await?;
    Ok(Json(query::get_price_list(&mut reader, &request.state.config.catalog, get_current_time()).await?))
}

/// Returns the current month's spend and forecast for each budget in the config file.
#[utoipa::path(get, path = "/api/v1/budgets", responses((status = 200, description = "The budgets", body = BudgetList)))]
pub async fn list_budgets(request: RequestContext) -> JsonResult<BudgetList> {
    let mut reader = request.open_reader().await?;
    let budgets = query::list_budget_statuses(&mut reader, &request.state.config.budgets, get_current_time()).await?;
    Ok(Json(BudgetList { budgets }))
}

/// Compares the ledger with the reports of Anthropic's Admin API.
#[utoipa::path(
    post, path = "/api/v1/reconcile", params(FilterParams),
    request_body(content = Vec<Object>, description = "Pages of the cost report, and optionally of the usage report"),
    responses(
        (status = 200, description = "The gaps", body = Reconciliation),
        (status = 400, description = "The body is not a valid report", body = ErrorBody),
    ),
)]
pub async fn reconcile_reports(request: RequestContext, body: Bytes) -> JsonResult<Reconciliation> {
    let reports = AdminReports::from_files([("the body".to_owned(), body.into())]).map_err(HttpError::bad_request)?;
    let mut reader = request.open_reader().await?;
    Ok(Json(query::reconcile_reports(&mut reader, &request.filter, &request.state.config.catalog, &reports).await?))
}
