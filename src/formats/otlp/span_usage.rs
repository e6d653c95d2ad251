//! The usage that a span's attributes report.

use std::borrow::Cow;

use super::item::TelemetryItem;
use crate::{
    domain::{Assumption, IterationKind, UNKNOWN_MODEL},
    formats::{
        anthropic::{Usage, UsageEntry},
        exchange::Hints,
        json::{RawObject, unquote_document},
        usage::{self, Convention, TokenCounts, flatten_object, has_counts, normalize_usage},
    },
};

const VERCEL_METADATA: &str = "ai.response.providerMetadata";
const LANGFUSE_USAGE: &str = "langfuse.observation.usage_details";
/// The attributes that have a response's whole `usage`.
const RAW_USAGE_ATTRIBUTES: [&str; 3] =
    ["gen_ai.usage.raw", "ai.response.providerMetadata.anthropic.usage", "metadata.usage_object"];

pub fn has_usage(span: &TelemetryItem) -> bool {
    has_counts(&span.attributes, usage::SPANS) || span.attributes.has_field(LANGFUSE_USAGE)
}

pub fn parse_usage(span: &TelemetryItem, hints: &Hints) -> Result<Usage, String> {
    if !has_counts(&span.attributes, usage::SPANS)
        && let Some(json) = span.attributes.get_text(LANGFUSE_USAGE)
    {
        let details = RawObject::parse(&json).unwrap_or_default();
        return Ok(normalize_usage(&flatten_object(&details), usage::LANGFUSE)?.into());
    }
    let metadata = span.attributes.get_text(VERCEL_METADATA).unwrap_or_default();
    let attributes = add_metadata_fields(&span.attributes, &metadata);
    let mut usage = Usage::from(normalize_usage(&attributes, select_conventions(span, hints))?);
    if let Some(json) = RAW_USAGE_ATTRIBUTES.iter().find_map(|name| attributes.get_raw(name))
        && let Ok(mut raw_usage) =
            Usage::parse(&RawObject::parse(&convert_python_literal(&unquote_document(json))).unwrap_or_default())
        && raw_usage.counts.input.is_some()
    {
        // A raw usage can be that of a stream's first event.
        if raw_usage.iterations.is_empty() {
            raw_usage.counts.output = raw_usage.counts.output.max(usage.counts.output);
        }
        return Ok(raw_usage);
    }
    usage.service_tier = attributes.get_string("anthropic.response.service_tier");
    add_iterations(&mut usage, &attributes)?;
    Ok(usage)
}

/// LiteLLM logs a Python dict. A usage has no text, so its quotes can be replaced.
fn convert_python_literal(text: &str) -> String {
    text.replace('\'', "\"").replace(": None", ": null")
}

fn select_conventions(span: &TelemetryItem, hints: &Hints) -> &'static [Convention] {
    let is_exclusive = hints.input_excludes_cache || usage::EXCLUSIVE_SPAN_SCOPES.contains(&&*span.scope_name);
    if is_exclusive { usage::EXCLUSIVE_SPANS } else { usage::SPANS }
}

/// Vercel's AI SDK has some counts only in the JSON of one attribute.
fn add_metadata_fields<'a>(attributes: &'a RawObject, metadata: &'a str) -> RawObject<'a> {
    let mut fields: Vec<_> = attributes.iter_fields().map(|(name, json)| (Cow::Borrowed(name), json)).collect();
    let metadata = flatten_object(&RawObject::parse(metadata).unwrap_or_default());
    fields.extend(metadata.iter_fields().map(|(name, json)| (format!("{VERCEL_METADATA}.{name}").into(), json)));
    fields.into()
}

/// Adds the model runs that the span's main counts leave out.
fn add_iterations(usage: &mut Usage, attributes: &RawObject) -> Result<(), String> {
    if let Some(input) = attributes.get_count("anthropic.usage.compaction.input_tokens")? {
        let output = attributes.get_count("anthropic.usage.compaction.output_tokens")?;
        let counts = TokenCounts { input: Some(input), output, ..TokenCounts::default() };
        usage.iterations.push(UsageEntry::new(IterationKind::Compaction, counts));
        usage.assumptions.push(Assumption::CompactionUncached);
    }
    // Pydantic AI does not name the advisor's model, so these tokens are unpriced.
    let get_advisor_count = |name| attributes.get_count(&format!("gen_ai.usage.details.advisor_{name}_tokens"));
    if attributes.has_field("gen_ai.usage.details.advisor_input_tokens") {
        let counts = TokenCounts {
            input: get_advisor_count("input")?,
            output: get_advisor_count("output")?,
            read: get_advisor_count("cache_read_input")?,
            written: get_advisor_count("cache_creation_input")?,
            writes_by_ttl: None,
        };
        usage.iterations.push(UsageEntry {
            kind: IterationKind::AdvisorMessage,
            model: Some(UNKNOWN_MODEL.into()),
            counts,
        });
    }
    if !usage.iterations.is_empty() && usage.counts.sum_prompt() > 0 {
        usage.iterations.push(UsageEntry::new(IterationKind::Message, usage.counts));
    }
    Ok(())
}
