//! The binary columns: fingerprints and analysis results. Each value starts with a version byte.
//!
//! The encoding (postcard) is positional. The tests below pin it, so a change to a stored type fails
//! them until it gets a new version and a migration.

use std::borrow::Cow;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::error::{Error, Result};
use crate::domain::{Analysis, Block, ContentBlock, JoinKey, Prompt, ResponseMetadata};

/// The `fingerprints` column of a call.
#[derive(Serialize, Deserialize)]
pub struct CallFingerprints<'a> {
    pub prompt: Cow<'a, Option<Prompt>>,
    pub response: Cow<'a, ResponseMetadata>,
    pub join_keys: Cow<'a, [JoinKey]>,
}

pub trait Versioned: Serialize + DeserializeOwned {
    const VERSION: u8;

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(256);
        bytes.push(Self::VERSION);
        postcard::to_extend(self, &mut bytes).expect("a Vec accepts every stored type");
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let type_name = std::any::type_name::<Self>();
        match bytes.split_first() {
            Some((version, body)) if *version == Self::VERSION => postcard::from_bytes(body)
                .map_err(|error| Error::Corrupt(format!("cannot decode a {type_name}: {error}"))),
            _ => Err(Error::Corrupt(format!("a {type_name} does not have version {}", Self::VERSION))),
        }
    }
}

impl Versioned for CallFingerprints<'_> {
    const VERSION: u8 = 1;
}

impl Versioned for Vec<Block> {
    const VERSION: u8 = 1;
}

impl Versioned for Vec<ContentBlock> {
    const VERSION: u8 = 1;
}

impl Versioned for Analysis {
    const VERSION: u8 = 1;
}

#[cfg(test)]
mod tests {
    use serde_reflection::{Tracer, TracerConfig};

    use super::*;
    use crate::domain::*;

    /// Traces each type. An enum has to be listed, or the tracer reports its missing variants.
    macro_rules! trace_types {
        ($($type:ty),*) => {{
            let mut tracer = Tracer::new(TracerConfig::default());
            $(tracer.trace_simple_type::<$type>().unwrap();)*
            tracer.registry().unwrap()
        }};
    }

    #[test]
    fn the_layout_of_stored_types_is_unchanged() {
        let registry = trace_types! {
            BlockKind, Component, Section, Placement, Setting, Ttl, Thread, CompactionRequest, RequestPath, MissCause,
            Fault, FindingCode, CacheOutcome, ChangeKind, CompactionKind, JoinKey, Anchor, PrefixTrace, SummaryCall,
            CallFingerprints, Analysis
        };
        let lines =
            registry.iter().map(|(name, format)| format!("{name} {}\n", serde_json::to_string(format).unwrap()));
        let layout: String = lines.collect();
        assert!(
            layout == include_str!("encoding_layout.txt"),
            "a stored type has changed; its layout is now:\n{layout}"
        );
    }

    #[test]
    fn another_version_is_rejected() {
        let mut bytes = Analysis::default().encode();
        assert_eq!(Analysis::decode(&bytes).unwrap(), Analysis::default());
        bytes[0] += 1;
        assert!(Analysis::decode(&bytes).unwrap_err().to_string().contains("does not have version 1"));
    }
}
