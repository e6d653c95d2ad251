//! The changes that can be simulated. They are independent, so any of them combine.

use crate::domain::{Anchor, FindingCategory, Micros, Ttl, time};

/// Shorter than the five-minute TTL by a margin for latency.
pub const REFRESH_INTERVAL: Micros = 270 * time::SECOND;
/// One more would bridge a pause of over an hour, which no trace records.
pub const MAX_REFRESH_COUNT: u32 = 12;

/// The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub cache: CachePolicy,
    /// The most refreshes after each call.
    pub refresh_count: u32,
    /// The findings whose calls are fixed.
    pub fixes: Vec<FindingCategory>,
    pub compaction: CompactionPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CachePolicy {
    /// For every breakpoint, added ones included.
    pub ttl: Option<Ttl>,
    /// Removes the logged breakpoints.
    pub removes_breakpoints: bool,
    pub adds_system_breakpoint: bool,
    pub adds_stem_breakpoint: bool,
    pub adds_automatic_breakpoint: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CompactionPolicy {
    #[default]
    Unchanged,
    Never,
    /// Compacts when the context exceeds this many tokens.
    Trigger(u64),
}

impl Policy {
    pub fn from_cache(cache: CachePolicy) -> Policy {
        Policy { cache, ..Policy::default() }
    }

    pub fn from_compaction(compaction: CompactionPolicy) -> Policy {
        Policy { compaction, ..Policy::default() }
    }

    /// Both policies. Where they conflict, `other` decides.
    pub fn combine_with(&self, other: &Policy) -> Policy {
        Policy {
            cache: self.cache.combine_with(other.cache),
            refresh_count: self.refresh_count.max(other.refresh_count),
            fixes: [self.fixes.as_slice(), other.fixes.as_slice()].concat(),
            compaction: if other.compaction == CompactionPolicy::Unchanged {
                self.compaction
            } else {
                other.compaction
            },
        }
    }
}

impl CachePolicy {
    pub const UNCHANGED: CachePolicy = CachePolicy {
        ttl: None,
        removes_breakpoints: false,
        adds_system_breakpoint: false,
        adds_stem_breakpoint: false,
        adds_automatic_breakpoint: false,
    };
    pub const FIVE_MINUTES: CachePolicy = CachePolicy { ttl: Some(Ttl::FiveMinutes), ..CachePolicy::UNCHANGED };
    pub const ONE_HOUR: CachePolicy = CachePolicy { ttl: Some(Ttl::OneHour), ..CachePolicy::UNCHANGED };
    pub const NO_CACHE: CachePolicy = CachePolicy { removes_breakpoints: true, ..CachePolicy::UNCHANGED };
    pub const SYSTEM: CachePolicy = CachePolicy { adds_system_breakpoint: true, ..CachePolicy::UNCHANGED };
    pub const STEM: CachePolicy = CachePolicy { adds_stem_breakpoint: true, ..CachePolicy::SYSTEM };
    pub const AUTOMATIC: CachePolicy = CachePolicy { adds_automatic_breakpoint: true, ..CachePolicy::UNCHANGED };

    pub const fn combine_with(self, other: CachePolicy) -> CachePolicy {
        CachePolicy {
            ttl: if other.ttl.is_some() { other.ttl } else { self.ttl },
            removes_breakpoints: self.removes_breakpoints || other.removes_breakpoints,
            adds_system_breakpoint: self.adds_system_breakpoint || other.adds_system_breakpoint,
            adds_stem_breakpoint: self.adds_stem_breakpoint || other.adds_stem_breakpoint,
            adds_automatic_breakpoint: self.adds_automatic_breakpoint || other.adds_automatic_breakpoint,
        }
    }

    pub fn adds_breakpoint_at(&self, anchor: Anchor) -> bool {
        match anchor {
            Anchor::System => self.adds_system_breakpoint,
            Anchor::Stem => self.adds_stem_breakpoint,
            Anchor::End => self.adds_automatic_breakpoint,
        }
    }
}
