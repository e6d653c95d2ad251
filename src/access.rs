//! Authentication: access keys and browser sessions.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use crate::{
    domain::{Micros, time},
    store::{AccessKey, Result, Role, Store},
    system::get_current_time,
};

/// How long a server caches the keys. `tollbook keys` sleeps this long, so its change is in effect when it exits.
pub const KEY_CACHE_TTL: Duration = Duration::from_millis(100);
pub const SESSION_TTL: Micros = 14 * time::DAY;
/// Bounds the wait for another request that is reloading the keys.
const KEY_CACHE_LOCK_TIMEOUT: Duration = Duration::from_secs(6);
const SECRET_BYTES: usize = 32;

pub fn generate_secret() -> String {
    let mut bytes = [0; SECRET_BYTES];
    getrandom::fill(&mut bytes).expect("the operating system provides random bytes");
    format!("tb_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// A secret has 256 random bits, so it needs no salt or slow password hash.
pub fn hash_secret(secret: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(secret.trim()))
}

struct CachedKeys {
    loaded_at: Instant,
    keys: Arc<[AccessKey]>,
}

pub struct Keyring {
    store: Store,
    has_had_keys: AtomicBool,
    cache: Mutex<Option<CachedKeys>>,
}

impl Keyring {
    pub fn new(store: Store) -> Keyring {
        Keyring { store, has_had_keys: AtomicBool::default(), cache: Mutex::default() }
    }

    pub async fn get_keys(&self) -> Result<Arc<[AccessKey]>> {
        // Taken before the lock, so that all requests that wait for one reload share its result.
        let requested_at = Instant::now();
        let Ok(mut cache) = tokio::time::timeout(KEY_CACHE_LOCK_TIMEOUT, self.cache.lock()).await else {
            return Err(sqlx::Error::PoolTimedOut.into());
        };
        if let Some(cached) = &*cache
            && requested_at < cached.loaded_at + KEY_CACHE_TTL
        {
            return Ok(cached.keys.clone());
        }
        let loaded_at = Instant::now();
        let keys: Arc<[AccessKey]> = self.store.begin_read().await?.list_access_keys().await?.into();
        *cache = Some(CachedKeys { loaded_at, keys: keys.clone() });
        Ok(keys)
    }

    /// Revoking the last key must not disable authentication on a running server, which a reverse proxy may expose.
    pub async fn has_never_had_keys(&self) -> Result<bool> {
        if !self.get_keys().await?.is_empty() {
            self.has_had_keys.store(true, Ordering::Relaxed);
        }
        Ok(!self.has_had_keys.load(Ordering::Relaxed))
    }

    pub async fn find_role_by_key(&self, secret: &str) -> Result<Option<Role>> {
        self.find_role_by_key_hash(&hash_secret(secret)).await
    }

    /// Revoking a key invalidates its sessions.
    pub async fn find_role_by_session(&self, token: &str) -> Result<Option<Role>> {
        let key_hash =
            self.store.begin_read().await?.find_session_key_hash(&hash_secret(token), get_current_time()).await?;
        self.find_role_by_key_hash(&key_hash.unwrap_or_default()).await
    }

    async fn find_role_by_key_hash(&self, key_hash: &str) -> Result<Option<Role>> {
        Ok(self.get_keys().await?.iter().find(|key| key.hash == key_hash).map(|key| key.role))
    }

    /// Returns a new session token, so that the cookie never holds the key itself.
    pub async fn create_session(&self, secret: &str) -> Result<String> {
        let token = generate_secret();
        let mut write = self.store.begin_write().await?;
        let now = get_current_time();
        write.insert_session(&hash_secret(&token), &hash_secret(secret), now, now + SESSION_TTL).await?;
        write.commit().await?;
        Ok(token)
    }

    pub async fn delete_session(&self, token: &str) -> Result<()> {
        let mut write = self.store.begin_write().await?;
        write.delete_session(&hash_secret(token)).await?;
        write.commit().await
    }
}
