//! Runs the handlers that read many calls on threads of their own, with a concurrency limit for each kind.
//! So they never occupy the threads that serve ingest and health checks, and exports never delay pages.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use tokio::sync::{Semaphore, oneshot};

use super::error::HttpError;
use crate::{jobs::spawn_thread, query::Params};

// `store/pool_set.rs` has a connection for each of these.
const MAX_CONCURRENT_QUERIES: usize = 4;
const MAX_CONCURRENT_EXPORTS: usize = 2;
const MAX_CONCURRENT_SIMULATIONS: usize = 2;
const MAX_CONCURRENT_UPLOADS: usize = 1;
const MAX_CONCURRENT_DELETIONS: usize = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    /// Needs no limit and no thread.
    Light,
    Query,
    /// An export or a query, depending on its parameters.
    Report,
    Simulation,
    /// The client decides how long its body takes to arrive.
    Upload,
    /// Runs to its end even if the client disconnects.
    Deletion,
}

pub struct WorkloadPermits {
    queries: Arc<Semaphore>,
    exports: Arc<Semaphore>,
    simulations: Arc<Semaphore>,
    uploads: Arc<Semaphore>,
    deletions: Arc<Semaphore>,
}

impl WorkloadPermits {
    pub fn new() -> WorkloadPermits {
        WorkloadPermits {
            queries: Arc::new(Semaphore::new(MAX_CONCURRENT_QUERIES)),
            exports: Arc::new(Semaphore::new(MAX_CONCURRENT_EXPORTS)),
            simulations: Arc::new(Semaphore::new(MAX_CONCURRENT_SIMULATIONS)),
            uploads: Arc::new(Semaphore::new(MAX_CONCURRENT_UPLOADS)),
            deletions: Arc::new(Semaphore::new(MAX_CONCURRENT_DELETIONS)),
        }
    }
}

/// A request that waits for its permit holds no thread and no connection.
pub async fn schedule_request(
    State((permits, workload)): State<(Arc<WorkloadPermits>, Workload)>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let semaphore = match workload {
        Workload::Light => return Ok(next.run(request).await),
        Workload::Report if is_export(&request) => &permits.exports,
        Workload::Query | Workload::Report => &permits.queries,
        Workload::Simulation => &permits.simulations,
        Workload::Upload => &permits.uploads,
        Workload::Deletion => &permits.deletions,
    };
    let permit = semaphore.clone().acquire_owned().await.map_err(HttpError::from_internal_error)?;
    let (mut response_sender, response) = oneshot::channel();
    spawn_thread(async move {
        let _permit = permit;
        tokio::select! {
            response = next.run(request) => drop(response_sender.send(response)),
            () = response_sender.closed(), if workload != Workload::Deletion => {}
        }
    });
    response.await.map_err(|_| HttpError::from_internal_error("the handler panicked"))
}

/// Whether the report is a file, or can have a row for each call or conversation.
fn is_export(request: &Request) -> bool {
    let params = Params::parse(request.uri().query().unwrap_or_default());
    params.get("format").is_some_and(|format| format != "json")
        || params.get("detail").is_some_and(|detail| detail != "group")
        || params.iter_list_items("by").any(|group| group == "conversation")
}
