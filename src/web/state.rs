//! The state that all requests share.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::metrics::Metrics;
use crate::{access::Keyring, config::Config, domain::limits, jobs::Ingest, store::Store};

/// The request body memory that one permit of `AppState::body_memory_permits` represents.
pub const BYTES_PER_PERMIT: usize = 1024;

pub struct AppState {
    pub(super) store: Store,
    pub(super) ingest: Ingest,
    pub(super) config: Config,
    pub(super) keyring: Keyring,
    pub(super) metrics: Metrics,
    /// Bounds the total size of the request bodies in memory.
    pub(super) body_memory_permits: Semaphore,
    pub(super) settings: ServerSettings,
}

pub type SharedState = Arc<AppState>;

#[derive(Clone, Debug, Default)]
pub struct ServerSettings {
    /// Empty, or a path prefix such as `/tollbook`.
    pub base_path: String,
    /// Whether the listen address is loopback. Only then may a server without keys accept requests.
    pub is_loopback: bool,
    pub is_demo: bool,
}

impl AppState {
    pub fn new(store: Store, ingest: Ingest, config: Config, settings: ServerSettings) -> SharedState {
        Arc::new(AppState {
            keyring: Keyring::new(store.clone()),
            metrics: Metrics::new(),
            body_memory_permits: Semaphore::new(limits::MAX_IN_FLIGHT_BYTES / BYTES_PER_PERMIT),
            store,
            ingest,
            config,
            settings,
        })
    }

    pub(super) fn compute_in_flight_bytes(&self) -> usize {
        limits::MAX_IN_FLIGHT_BYTES - self.body_memory_permits.available_permits() * BYTES_PER_PERMIT
    }
}
