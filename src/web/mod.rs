//! The HTTP server: the JSON API and the HTML pages. `routes.rs` lists every route.

mod api;
mod auth;
mod components;
mod context;
mod error;
mod metrics;
mod middleware;
mod pages;
mod params;
mod routes;
mod state;
mod workload;

pub use routes::{Route, build_openapi, build_router, list_routes};
pub use state::{AppState, ServerSettings};
