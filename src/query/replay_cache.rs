//! Keeps results that took a replay to compute, for as long as the app's calls stay the same.

use std::sync::{LazyLock, Mutex, MutexGuard};

use foldhash::HashMap;

use super::{reader::LedgerReader, replay::AppCalls};
use crate::{domain::Digest, store::Result};

const MAX_ENTRIES: usize = 4096;
/// A sample's result stays valid until the app's volume has changed by this factor, which is within its error.
const SAMPLED_CHANGE_FACTOR: f64 = 1.01;

pub struct ReplayCache<T>(LazyLock<Mutex<HashMap<Digest, T>>>);

/// Identifies the ledger, the caller's scope, the app's calls and the state of their analysis.
pub async fn compute_cache_key(reader: &mut LedgerReader, calls: &AppCalls) -> Result<Digest> {
    let scope = reader.hash_scope().await?.chain_bytes(format!("{:?}", calls.filter));
    let pending_count = reader.count_pending_calls().await?;
    let quantize = |value: f64| (value.ln_1p() / SAMPLED_CHANGE_FACTOR.ln()) as i64;
    let call_count = calls.total.calls as f64;
    let has_backlog = pending_count as f64 > call_count * (SAMPLED_CHANGE_FACTOR - 1.0);
    let version = match calls.sample_size {
        Some(size) if !has_backlog => {
            format!("{:?}", [size as f64, call_count, calls.total.cost_usd.0 as f64].map(quantize))
        }
        _ => format!("{calls:?} {}", reader.get_round_number(&calls.app).await?),
    };
    Ok(scope.chain_bytes(version))
}

impl<T: Clone> ReplayCache<T> {
    pub const fn new() -> ReplayCache<T> {
        ReplayCache(LazyLock::new(Mutex::default))
    }

    pub fn get(&self, key: Digest) -> Option<T> {
        self.lock_entries().get(&key).cloned()
    }

    pub fn insert(&self, key: Digest, value: T) {
        let mut entries = self.lock_entries();
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        entries.insert(key, value);
    }

    fn lock_entries(&self) -> MutexGuard<'_, HashMap<Digest, T>> {
        self.0.lock().expect("no code panics while it holds the lock")
    }
}
