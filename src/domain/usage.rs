//! Token counts, and the items that have a price.

use derive_more::{Add, Sum};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{
    FieldHasher,
    time::{HOUR, MINUTE, Micros},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
pub enum TokenClass {
    #[strum(serialize = "input")]
    Input,
    #[strum(serialize = "cache_write_5m")]
    Write5m,
    #[strum(serialize = "cache_write_1h")]
    Write1h,
    #[strum(serialize = "cache_read")]
    Read,
    #[strum(serialize = "output")]
    Output,
}

impl TokenClass {
    pub const ALL: [TokenClass; 5] = [Self::Input, Self::Write5m, Self::Write1h, Self::Read, Self::Output];

    pub fn get_title(self) -> &'static str {
        match self {
            Self::Input => "Uncached input",
            Self::Write5m => "Cache write, 5m",
            Self::Write1h => "Cache write, 1h",
            Self::Read => "Cache read",
            Self::Output => "Output",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BillableItem {
    Tokens(TokenClass),
    WebSearch,
}

impl BillableItem {
    pub const ALL: [BillableItem; 6] = [
        Self::Tokens(TokenClass::Input),
        Self::Tokens(TokenClass::Write5m),
        Self::Tokens(TokenClass::Write1h),
        Self::Tokens(TokenClass::Read),
        Self::Tokens(TokenClass::Output),
        Self::WebSearch,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tokens(class) => class.into(),
            Self::WebSearch => "web_search",
        }
    }

    pub fn get_title(self) -> &'static str {
        match self {
            Self::Tokens(class) => class.get_title(),
            Self::WebSearch => "Web search",
        }
    }
}

/// The five token counts of one model run. No token is in two of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Add, Sum)]
pub struct Tokens {
    pub input: u64,
    pub write_5m: u64,
    pub write_1h: u64,
    pub read: u64,
    pub output: u64,
}

impl Tokens {
    /// In the order of [`TokenClass::ALL`].
    pub fn to_array(self) -> [u64; 5] {
        [self.input, self.write_5m, self.write_1h, self.read, self.output]
    }

    pub fn sum_written(self) -> u64 {
        self.write_5m + self.write_1h
    }

    /// The tokens that are in the cache after the run.
    pub fn sum_cached(self) -> u64 {
        self.read + self.sum_written()
    }

    pub fn sum_prompt(self) -> u64 {
        self.input + self.sum_cached()
    }

    pub(super) fn add_to_hash(self, hasher: &mut FieldHasher) {
        for (class, count) in TokenClass::ALL.into_iter().zip(self.to_array()) {
            hasher.add_number(class.into(), Some(count));
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
pub enum Ttl {
    #[default]
    #[strum(serialize = "5m")]
    FiveMinutes,
    #[strum(serialize = "1h")]
    OneHour,
}

impl Ttl {
    pub fn get_duration(self) -> Micros {
        match self {
            Self::FiveMinutes => 5 * MINUTE,
            Self::OneHour => HOUR,
        }
    }
}
