//! Findings, cache and compaction statistics, and simulations.

use axum::Json;

use crate::{
    query::{self, CacheReport, CompactionReport, FindingsReport, PolicyComparison, SampleSize, Scenario, WhatIf},
    web::{context::RequestContext, error::JsonResult, params::FilterParams},
};

/// The number of findings that get an example call.
const EXAMPLE_COUNT: usize = 50;

/// Lists the findings, in order of what their fixes save.
#[utoipa::path(
    get, path = "/api/v1/findings", params(FilterParams),
    responses((status = 200, description = "The findings", body = FindingsReport)),
)]
pub async fn list_findings(request: RequestContext) -> JsonResult<FindingsReport> {
    Ok(Json(query::get_findings_report(&mut request.open_reader().await?, &request.filter, EXAMPLE_COUNT).await?))
}

/// Returns the cache hit rate in total and by miss cause, breakpoint placement and TTL.
#[utoipa::path(
    get, path = "/api/v1/cache", params(FilterParams),
    responses((status = 200, description = "The cache statistics", body = CacheReport)),
)]
pub async fn get_cache_report(request: RequestContext) -> JsonResult<CacheReport> {
    Ok(Json(query::get_cache_report(&mut request.open_reader().await?, &request.filter).await?))
}

/// Returns the frequency, cost and saving of compactions.
#[utoipa::path(
    get, path = "/api/v1/compaction", params(FilterParams),
    responses((status = 200, description = "The compaction statistics", body = CompactionReport)),
)]
pub async fn get_compaction_report(request: RequestContext) -> JsonResult<CompactionReport> {
    Ok(Json(query::get_compaction_report(&mut request.open_reader().await?, &request.filter).await?))
}

/// Replays the calls under another policy.
#[utoipa::path(
    get, path = "/api/v1/whatif",
    params(
        FilterParams,
        ("policy" = Vec<String>, Query, description = "`ttl_5m`, `ttl_1h`, `auto_cache`, `system_breakpoint`, `refresh_cache`, `trigger`, `no_compaction` or a finding's code. Repeat it to combine them"),
        ("refreshes" = Option<u32>, Query, description = "The most cache refreshes after each call; by default the cheapest number"),
        ("trigger" = Option<u64>, Query, description = "A compaction trigger in tokens; by default the cheapest"),
        ("sample" = Option<usize>, Query, description = "The most calls to replay, up to 200,000"),
    ),
    responses((status = 200, description = "The projection", body = WhatIf)),
)]
pub async fn get_whatif(request: RequestContext) -> JsonResult<WhatIf> {
    let scenario = Scenario::parse(&request.params)?;
    let sample_size = SampleSize::parse(&request.params)?;
    let mut reader = request.open_reader().await?;
    Ok(Json(query::project_scenarios(&mut reader, &request.filter, sample_size, &[scenario]).await?.remove(0)))
}

/// Compares every cache policy and compaction trigger for each app.
#[utoipa::path(
    get, path = "/api/v1/whatif/apps",
    params(
        FilterParams,
        ("sample" = Option<usize>, Query, description = "The most calls to replay, up to 200,000"),
    ),
    responses((status = 200, description = "The comparison", body = PolicyComparison)),
)]
pub async fn compare_policies(request: RequestContext) -> JsonResult<PolicyComparison> {
    let sample_size = SampleSize::parse(&request.params)?;
    Ok(Json(query::compare_policies(&mut request.open_reader().await?, &request.filter, sample_size).await?))
}
