//! What the sender of a log says about it, in flags or query parameters.

use jiff::tz::TimeZone;

use crate::{
    domain::{
        Call, Digest, FieldHasher, LabelKey, LabelPriority, Labels, Micros, TimeSource, Warnings, limits,
        sanitize_labels, time,
    },
    formats::Hints,
    query::{InvalidParameter, Params, parse_instant, parse_zone},
};

#[derive(Clone, Debug, Default)]
pub struct IngestOptions {
    /// The time for new calls that have none, unless `default_time` is set.
    pub received_at: Micros,
    /// The time for all calls that have none, including stored ones.
    pub default_time: Option<Micros>,
    /// The app, user and tags for calls that have none of their own, including stored ones.
    pub default_labels: Labels,
    /// What was truncated or dropped from `default_labels`.
    pub label_warnings: Warnings,
    pub hints: Hints,
    /// Skips the calls that were deleted from the database.
    pub skip_deleted: bool,
    /// The response names the database.
    pub with_ledger_id: bool,
    /// Applies the defaults to stored calls, and stores nothing else.
    pub is_relabel_only: bool,
}

impl IngestOptions {
    /// The parameters besides `app`, `user`, `tag.NAME` and `tz`.
    pub const PARAMS: [&str; 5] = ["at", "received_at", "input_excludes_cache", "skip_deleted", "with_ledger_id"];

    pub fn parse(params: &Params, now: Micros) -> Result<IngestOptions, InvalidParameter> {
        let hints = Hints {
            zone: parse_zone(params)?,
            input_excludes_cache: params.parse_value("input_excludes_cache", "true or false")?.unwrap_or(false),
            find_repository: None,
        };
        let parse_time = |name: &str| {
            let Some(text) = params.get(name) else { return Ok(None) };
            let at = parse_instant(name, text, hints.zone.as_ref().unwrap_or(&TimeZone::UTC))?;
            if !(time::EARLIEST..time::LATEST).contains(&at) {
                return Err(InvalidParameter(format!("`{name}` must be in the years 2020 to 2099")));
            }
            Ok(Some(at))
        };
        let mut labels = Labels::default();
        for (name, value) in params.iter() {
            let Ok(key @ (LabelKey::App | LabelKey::User | LabelKey::Tag(_))) = name.parse() else { continue };
            if !["", value].contains(&labels.get(&key)) {
                return Err(InvalidParameter(format!("`{name}` is given twice; it takes one value")));
            }
            labels.set(&key, value);
        }
        let mut label_warnings = Warnings::new();
        Ok(IngestOptions {
            received_at: parse_time("received_at")?.unwrap_or(now),
            default_time: parse_time("at")?,
            default_labels: sanitize_labels(labels, &mut label_warnings),
            label_warnings,
            skip_deleted: params.parse_value("skip_deleted", "true or false")?.unwrap_or(false),
            with_ledger_id: params.parse_value("with_ledger_id", "true or false")?.unwrap_or(false),
            hints,
            is_relabel_only: false,
        })
    }

    /// The hash of the default labels and time. `None` when there are none.
    pub fn hash_defaults(&self) -> Option<Digest> {
        if self.default_time.is_none() && self.default_labels == Labels::default() {
            return None;
        }
        let mut hasher = FieldHasher::default();
        hasher.add_number("at", self.default_time);
        for (key, value) in self.default_labels.iter() {
            hasher.add_text(&key.to_string(), value);
        }
        Some(hasher.finish())
    }

    /// The hash of what decides whether a record can be read: the hints and the parser's version.
    pub fn hash_parser_settings(&self) -> Digest {
        let mut hasher = FieldHasher::default();
        hasher.add_text("version", env!("CARGO_PKG_VERSION"));
        hasher.add_text("tz", self.hints.zone.as_ref().and_then(TimeZone::iana_name).unwrap_or_default());
        hasher.add_flag("has_zone", self.hints.zone.is_some());
        hasher.add_flag("input_excludes_cache", self.hints.input_excludes_cache);
        hasher.finish()
    }

    /// The time for a call on `line` that has none. Each line adds a microsecond, which preserves their order.
    pub(super) fn get_fallback_time(&self, line: u64) -> Micros {
        self.default_time.unwrap_or(self.received_at) + line.cast_signed()
    }

    pub(super) fn apply_defaults(&self, call: &mut Call, warnings: &mut Warnings) {
        warnings.extend_from_slice(&self.label_warnings);
        if self.default_time.is_some() && !call.has_logged_time() {
            call.time_source = TimeSource::Flag;
        }
        for (key, value) in self.default_labels.iter() {
            if !call.labels.get(&key).is_empty() && call.get_label_priority(&key) > LabelPriority::DEFAULT {
                continue;
            }
            if matches!(key, LabelKey::Tag(_)) && call.labels.tags.len() >= limits::MAX_TAGS {
                warnings.push(format!("the call has {} tags, so a default tag was dropped", limits::MAX_TAGS));
                continue;
            }
            call.labels.set(&key, value);
            call.label_priorities.insert(key, LabelPriority::FLAG);
        }
    }
}
