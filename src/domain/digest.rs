use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A 64-bit hash. Digests are stored, so the output of these functions must never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "postcard::fixint::le")] pub u64);

impl Digest {
    pub fn from_bytes(bytes: impl AsRef<[u8]>) -> Digest {
        Digest(xxh3_64(bytes.as_ref()))
    }

    /// Hashes `bytes` with this digest as the seed.
    pub fn chain_bytes(self, bytes: impl AsRef<[u8]>) -> Digest {
        Digest(xxh3_64_with_seed(bytes.as_ref(), self.0))
    }

    pub fn chain_digest(self, next: Digest) -> Digest {
        self.chain_bytes(next.0.to_le_bytes())
    }

    /// The same bits as a SQL `BIGINT`.
    pub fn to_i64(self) -> i64 {
        self.0.cast_signed()
    }
}

impl From<i64> for Digest {
    fn from(column: i64) -> Digest {
        Digest(column.cast_unsigned())
    }
}

/// Builds an identity hash from named fields, so that the hash does not depend on a struct's layout.
/// A field that is absent or empty is omitted: adding a field does not change existing hashes.
#[derive(Default)]
pub struct FieldHasher(Digest);

impl FieldHasher {
    pub fn add_text(&mut self, name: &str, value: &str) {
        if !value.is_empty() {
            self.0 = self.0.chain_bytes(name).chain_bytes(value);
        }
    }

    pub fn add_number(&mut self, name: &str, value: Option<impl Into<i128>>) {
        if let Some(value) = value {
            self.0 = self.0.chain_bytes(name).chain_bytes(value.into().to_le_bytes());
        }
    }

    pub fn add_flag(&mut self, name: &str, is_set: bool) {
        if is_set {
            self.0 = self.0.chain_bytes(name);
        }
    }

    pub fn finish(self) -> Digest {
        self.0
    }
}
