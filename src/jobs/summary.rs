use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    domain::{LogFormat, Usd, limits::MAX_LISTED_REJECTIONS},
    recorder::missing_output::MissingOutput,
};

/// The outcome of ingesting a log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Summary {
    /// Calls that were new.
    pub accepted: u64,
    /// Copies of known calls. Each was merged into the stored call.
    pub duplicates: u64,
    /// Lines of transcripts that repeat a call. A response has a line for each of its blocks.
    #[serde(skip_serializing_if = "is_zero")]
    pub repeated_lines: u64,
    /// The change in the number of calls whose transcript lacks their final output count.
    #[serde(skip_serializing_if = "is_zero")]
    pub incomplete: i64,
    /// The change in the estimated cost of the output that is missing from them.
    #[serde(skip_serializing_if = "is_zero", deserialize_with = "Usd::deserialize_text")]
    pub estimated_missing_usd: Usd,
    /// The first 1,000 records that could not be read.
    pub rejected: Vec<Rejection>,
    /// How many more could not be read.
    #[serde(skip_serializing_if = "is_zero")]
    pub rejected_unlisted: u64,
    /// What was truncated or dropped from calls that were stored, such as a label over the length limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// Valid records that were not stored, such as calls to another vendor, by reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub skipped: BTreeMap<String, u64>,
    /// Accepted calls that had no timestamp.
    #[serde(skip_serializing_if = "is_zero")]
    pub untimed: u64,
    /// Records in a known format that have no call, such as a transcript's user turns and totals.
    #[serde(skip_serializing_if = "is_zero")]
    pub other_records: u64,
    /// Only under `with_ledger_id`. It is random, and tells a sender whether it has written to this database before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Rejection {
    pub line: u64,
    pub error: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    /// The first line that it applies to.
    pub line: u64,
    pub message: String,
    /// The number of records that it applies to.
    pub count: u64,
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Summary {
    pub fn add_summary(&mut self, other: Summary) {
        self.accepted += other.accepted;
        self.duplicates += other.duplicates;
        self.repeated_lines += other.repeated_lines;
        self.incomplete += other.incomplete;
        self.estimated_missing_usd += other.estimated_missing_usd;
        self.untimed += other.untimed;
        self.other_records += other.other_records;
        for (reason, count) in other.skipped {
            *self.skipped.entry(reason).or_default() += count;
        }
        for warning in other.warnings {
            self.add_warning(warning);
        }
        self.rejected_unlisted += other.rejected_unlisted;
        for rejection in other.rejected {
            self.add_rejection(rejection);
        }
    }

    /// Keeps the list in the order of lines, and within its limit.
    pub fn add_rejection(&mut self, rejection: Rejection) {
        let index = match self.rejected.last() {
            Some(last) if last.line > rejection.line => {
                self.rejected.partition_point(|listed| listed.line <= rejection.line)
            }
            _ => self.rejected.len(),
        };
        self.rejected.insert(index, rejection);
        if self.rejected.len() > MAX_LISTED_REJECTIONS {
            self.rejected.pop();
            self.rejected_unlisted += 1;
        }
    }

    pub fn add_warning(&mut self, warning: Warning) {
        match self.warnings.iter_mut().find(|listed| listed.message == warning.message) {
            Some(listed) => {
                listed.line = listed.line.min(warning.line);
                listed.count += warning.count;
            }
            None => self.warnings.push(warning),
        }
    }

    pub fn to_copy_counts(&self) -> Summary {
        Summary { duplicates: self.duplicates, repeated_lines: self.repeated_lines, ..Summary::default() }
    }

    pub fn count_copy(&mut self, format: LogFormat) {
        if format == LogFormat::Transcript {
            self.repeated_lines += 1;
        } else {
            self.duplicates += 1;
        }
    }

    pub fn add_missing_output(&mut self, change: MissingOutput) {
        self.incomplete += change.call_count;
        self.estimated_missing_usd += change.cost;
    }

    pub fn add_skipped_record(&mut self, reason: &str) {
        match self.skipped.get_mut(reason) {
            Some(count) => *count += 1,
            None => _ = self.skipped.insert(reason.into(), 1),
        }
    }

    pub fn count_rejections(&self) -> u64 {
        self.rejected.len() as u64 + self.rejected_unlisted
    }

    pub fn has_valid_records(&self) -> bool {
        self.accepted + self.duplicates + self.repeated_lines + self.other_records > 0 || !self.skipped.is_empty()
    }
}
