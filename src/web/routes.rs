//! Every route, with its required role and its query parameters. The constructors of [`Route`] require both.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    handler::Handler,
    http::Method,
    middleware::{from_fn_with_state, map_response},
    routing::{MethodFilter, MethodRouter, on},
};
use tower_http::csrf::CsrfLayer;
use utoipa::openapi::{OpenApi, RefOr};
use utoipa_axum::{
    router::{OpenApiRouter, UtoipaMethodRouter},
    routes,
};

use super::{
    api, auth,
    error::HttpError,
    middleware, pages,
    params::{AcceptedParams, validate_params},
    state::SharedState,
    workload::{Workload, WorkloadPermits, schedule_request},
};
use crate::{domain::limits::MIB, store::Role};

/// Applies to forms and reconciliation uploads. Ingest routes stream their bodies and have their own limit.
const MAX_BUFFERED_BODY_BYTES: usize = 32 * MIB;

const PUBLIC: Option<Role> = None;
const INGEST: Option<Role> = Some(Role::Ingest);
const READ: Option<Role> = Some(Role::Read);
const ADMIN: Option<Role> = Some(Role::Admin);

pub struct Route {
    pub method: Method,
    pub path: String,
    /// `None` for a public route.
    pub required_role: Option<Role>,
    accepted_params: AcceptedParams,
    workload: Workload,
    handler: MethodRouter<SharedState>,
    /// `None` for a route that the OpenAPI document omits.
    openapi: Option<UtoipaMethodRouter<SharedState>>,
}

pub fn list_routes() -> Vec<Route> {
    let mut routes = list_api_routes();
    routes.extend(list_page_routes());
    routes
}

/// The `#[utoipa::path]` attribute of each handler declares its method, path and parameters.
fn list_api_routes() -> Vec<Route> {
    vec![
        Route::from_openapi(PUBLIC, routes!(api::monitoring::get_health)),
        Route::from_openapi(READ, routes!(api::monitoring::get_metrics)).with_workload(Workload::Light),
        Route::from_openapi(INGEST, routes!(api::ingest::ingest_exchanges)),
        Route::from_openapi(INGEST, routes!(api::otlp::ingest_traces)),
        Route::from_openapi(INGEST, routes!(api::otlp::ingest_logs)),
        Route::from_openapi(INGEST, routes!(api::otlp::discard_metrics)),
        Route::from_openapi(READ, routes!(api::costs::get_overview)),
        Route::from_openapi(READ, routes!(api::report::get_report)).with_workload(Workload::Report),
        Route::from_openapi(READ, routes!(api::costs::get_statement)),
        Route::from_openapi(READ, routes!(api::costs::get_prices)),
        Route::from_openapi(READ, routes!(api::costs::list_budgets)),
        Route::from_openapi(READ, routes!(api::costs::reconcile_reports)).with_workload(Workload::Upload),
        Route::from_openapi(READ, routes!(api::calls::list_calls)),
        Route::from_openapi(READ, routes!(api::calls::get_call)),
        Route::from_openapi(ADMIN, routes!(api::calls::delete_calls)).with_workload(Workload::Deletion),
        Route::from_openapi(READ, routes!(api::conversations::list_conversations)),
        Route::from_openapi(READ, routes!(api::conversations::get_conversation)),
        Route::from_openapi(READ, routes!(api::analysis::list_findings)),
        Route::from_openapi(READ, routes!(api::analysis::get_cache_report)),
        Route::from_openapi(READ, routes!(api::analysis::get_compaction_report)),
        Route::from_openapi(READ, routes!(api::analysis::get_whatif)).with_workload(Workload::Simulation),
        Route::from_openapi(READ, routes!(api::analysis::compare_policies)).with_workload(Workload::Simulation),
        Route::from_openapi(READ, routes!(get_openapi)),
    ]
}

/// Every page with the navigation bar accepts the filters, because its links preserve them.
#[rustfmt::skip]
fn list_page_routes() -> Vec<Route> {
    use pages::*;
    const GET: Method = Method::GET;
    const POST: Method = Method::POST;
    let none = AcceptedParams::default;
    let filters = AcceptedParams::from_filters_and;
    vec![
        Route::new(PUBLIC, GET,  "/static/{name}",       assets::get_asset,                 none()),
        Route::new(PUBLIC, GET,  "/login",               login::show_login_form,            none().with_single("next")),
        Route::new(PUBLIC, POST, "/login",               login::sign_in,                    none()),
        Route::new(PUBLIC, POST, "/logout",              login::sign_out,                   none()),
        Route::new(READ,   GET,  "/",                    overview::show_overview,           filters(&[])),
        Route::new(READ,   GET,  "/conversations",       conversations::show_conversations, filters(&["q", "sort", "page"])),
        Route::new(READ,   GET,  "/conversations/{*id}", conversation::show_conversation,   filters(&["cursor", "page"])),
        Route::new(READ,   GET,  "/calls",               calls::show_calls,                 filters(&["only", "cursor"])),
        Route::new(READ,   GET,  "/calls/{*id}",         call::show_call,                   filters(&[])),
        Route::new(READ,   GET,  "/cache",               cache::show_cache,                 filters(&[])),
        Route::new(READ,   GET,  "/findings",            findings::show_findings,           filters(&[])),
        Route::new(READ,   GET,  "/compaction",          compaction::show_compaction,       filters(&[])),
        Route::new(READ,   GET,  "/whatif",              whatif::show_whatif,               filters(&["sample"])).with_workload(Workload::Simulation),
        Route::new(READ,   GET,  "/reports",             reports::show_reports,             filters(&["detail"]).with_repeatable("by")),
        Route::new(READ,   GET,  "/reports/statement",   statement::show_statement,         filters(&["month"]).with_repeatable("by")),
        Route::new(READ,   GET,  "/reconcile",           reconcile::show_upload_form,       filters(&[])),
        Route::new(READ,   POST, "/reconcile",           reconcile::show_reconciliation,    filters(&[])).with_workload(Workload::Upload),
        Route::new(READ,   GET,  "/prices",              prices::show_prices,               filters(&[])),
        Route::new(READ,   GET,  "/setup",               setup::show_setup,                 filters(&[])),
    ]
}

impl Route {
    fn new<H: Handler<T, SharedState>, T: 'static>(
        required_role: Option<Role>,
        method: Method,
        path: &str,
        handler: H,
        accepted_params: AcceptedParams,
    ) -> Route {
        let method_filter = MethodFilter::try_from(method.clone()).expect("`method` is a standard HTTP method");
        let handler = on(method_filter, handler);
        let workload = get_default_workload(required_role);
        Route { method, path: path.into(), required_role, accepted_params, workload, handler, openapi: None }
    }

    /// `openapi` is the result of `routes!` for one handler. The route accepts exactly the documented parameters.
    fn from_openapi(required_role: Option<Role>, openapi: UtoipaMethodRouter<SharedState>) -> Route {
        let (_, paths, handler) = &openapi;
        let (path, item) = paths.paths.first_key_value().expect("`routes!` yields one path per handler");
        let (method, operation) =
            [(Method::GET, &item.get), (Method::POST, &item.post), (Method::DELETE, &item.delete)]
                .into_iter()
                .find_map(|(method, operation)| Some((method, operation.as_ref()?)))
                .expect("the handler's method is GET, POST or DELETE");
        let parameters = operation.parameters.iter().flatten().filter_map(|parameter| match parameter {
            RefOr::T(parameter) => Some(parameter),
            RefOr::Ref(_) => None,
        });
        Route {
            method,
            path: path.clone(),
            required_role,
            accepted_params: AcceptedParams::from_openapi(parameters),
            workload: get_default_workload(required_role),
            handler: handler.clone(),
            openapi: Some(openapi),
        }
    }

    fn with_workload(self, workload: Workload) -> Route {
        Route { workload, ..self }
    }
}

fn get_default_workload(required_role: Option<Role>) -> Workload {
    if required_role == READ { Workload::Query } else { Workload::Light }
}

pub fn build_router(state: SharedState) -> Router {
    let mut router = Router::new();
    let permits = Arc::new(WorkloadPermits::new());
    for route in list_routes() {
        let authorization = from_fn_with_state((state.clone(), route.required_role), auth::authorize_request);
        let validation = from_fn_with_state(Arc::new(route.accepted_params), validate_params);
        let scheduling = from_fn_with_state((permits.clone(), route.workload), schedule_request);
        router = router.route(&route.path, route.handler.route_layer((authorization, validation, scheduling)));
    }
    let router = router
        .fallback(async || HttpError::not_found("no page or API route matches this path"))
        .layer((
            from_fn_with_state(state.clone(), middleware::observe_request),
            from_fn_with_state(state.clone(), middleware::render_error_page),
            DefaultBodyLimit::max(MAX_BUFFERED_BODY_BYTES),
        ))
        .with_state(state.clone());
    // Some reverse proxies strip the base path and others forward it, so both forms are routed.
    let router = match state.settings.base_path.as_str() {
        "" => router,
        base_path => Router::new().nest_service(base_path, router.clone()).fallback_service(router),
    };
    router.layer((
        map_response(middleware::add_security_headers),
        from_fn_with_state(state, api::otlp::render_error_status),
        CsrfLayer::new(),
    ))
}

pub fn build_openapi(base_path: &str) -> OpenApi {
    let documented_routes = list_routes().into_iter().filter_map(|route| route.openapi);
    let router = OpenApiRouter::with_openapi(api::schemas::build_base_document(base_path));
    let mut document = documented_routes.fold(router, OpenApiRouter::routes).into_openapi();
    api::schemas::add_error_responses(&mut document);
    document
}

/// Returns this OpenAPI document.
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = 200, description = "The document", body = Object)))]
async fn get_openapi(State(state): State<SharedState>) -> Json<OpenApi> {
    Json(build_openapi(&state.settings.base_path))
}
