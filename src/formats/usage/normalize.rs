//! Reads token counts by a convention.

use std::borrow::Cow;

use super::{
    conventions::{Convention, Included, Names},
    counts::{TokenCounts, WritesByTtl},
};
use crate::{
    domain::{Assumption, limits::MAX_OBJECT_FIELDS},
    formats::json::RawObject,
};

/// The deepest count of any convention is in an object at this level.
const MAX_NESTING: usize = 3;
const MAX_NAME_BYTES: usize = 128;
/// A field with one of these words in its name is not a count of a call's cached tokens.
const OTHER_QUANTITY_WORDS: [&str; 9] =
    ["cost", "price", "usd", "ratio", "rate", "discount", "compaction", "advisor", "diagnostics"];

#[derive(Debug, Default)]
pub struct NormalizedUsage {
    pub counts: TokenCounts,
    pub web_searches: Option<u64>,
    pub assumptions: Vec<Assumption>,
}

/// Adds the fields of nested objects under dotted names.
pub fn flatten_object<'a>(object: &RawObject<'a>) -> RawObject<'a> {
    let mut fields = Vec::new();
    collect_fields(object, "", MAX_NESTING, &mut fields);
    fields.into()
}

fn collect_fields<'a>(object: &RawObject<'a>, prefix: &str, depth: usize, fields: &mut Vec<(Cow<'a, str>, &'a str)>) {
    for (name, json) in object.iter_fields() {
        if fields.len() == MAX_OBJECT_FIELDS || prefix.len() + name.len() > MAX_NAME_BYTES {
            continue;
        }
        let name = format!("{prefix}{name}");
        fields.push((name.clone().into(), json));
        if depth > 0
            && json.starts_with('{')
            && let Ok(nested) = RawObject::parse(json)
        {
            collect_fields(&nested, &format!("{name}."), depth - 1, fields);
        }
    }
}

pub fn has_counts(fields: &RawObject, conventions: &[Convention]) -> bool {
    let convention = select_convention(fields, conventions);
    convention.input.iter().chain(convention.output).any(|name| fields.has_field(name))
}

fn select_convention<'a>(fields: &RawObject, conventions: &'a [Convention]) -> &'a Convention {
    let applies = |convention: &&Convention| {
        convention.markers.is_empty() || convention.markers.iter().any(|name| fields.get_raw(name).is_some())
    };
    conventions.iter().find(applies).expect("the last convention has no markers")
}

/// `fields` is flat. The first of `conventions` that applies is used.
pub fn normalize_usage(fields: &RawObject, conventions: &[Convention]) -> Result<NormalizedUsage, String> {
    let convention = select_convention(fields, conventions);
    let find_count = |names: Names| find_count(fields, names);
    let write_5m = find_count(convention.write_5m)?;
    let write_1h = find_count(convention.write_1h)?;
    let split_sum = write_5m.or(write_1h).map(|_| write_5m.unwrap_or(0) + write_1h.unwrap_or(0));
    // LangChain reports zero writes when it has their TTLs.
    let written = find_count(convention.write)?.filter(|count| *count > 0 || split_sum.is_none()).or(split_sum);
    // A tool that names only the one-hour writes implies that the others are five-minute writes.
    let write_5m = write_5m.or(write_1h.zip(written).map(|(one_hour, written)| written.saturating_sub(one_hour)));
    let other_output = find_count(convention.other_output)?.unwrap_or(0);
    let mut counts = TokenCounts {
        input: find_count(convention.input)?,
        output: find_count(convention.output)?.map(|output| output + other_output),
        read: find_count(convention.read)?,
        written,
        writes_by_ttl: WritesByTtl::from_counts(write_5m, write_1h),
    };
    let total = find_count(convention.total).unwrap_or_default();
    let mut assumptions = Vec::new();
    if let Some(uncached) = find_count(convention.uncached)? {
        counts.input = Some(uncached);
    } else if let Some(input) = counts.input {
        let reading = infer_included(convention, counts, total);
        let may_repeat_reads = convention.doubtful_total_markers.iter().any(|name| fields.has_field(name))
            && reading.included == Included::Neither
            && counts.read.is_some_and(|read| (1..=input).contains(&read));
        counts.input = Some(input - count_included(reading.included, counts));
        if !reading.is_certain || may_repeat_reads {
            assumptions.push(Assumption::CachedInputConvention);
        }
    }
    let has_only_total = count_included(Included::Both, counts) == 0
        && total.is_some_and(|total| total > counts.sum_prompt() + counts.output.unwrap_or(0));
    if has_only_total || has_unknown_cache_count(fields, counts) {
        assumptions.push(Assumption::UnknownCacheCount);
    }
    Ok(NormalizedUsage { counts, web_searches: find_count(convention.web_searches)?, assumptions })
}

/// A zero yields to a later name, because gateways fill in fields that they do not use.
fn find_count(fields: &RawObject, names: Names) -> Result<Option<u64>, String> {
    let mut found = None;
    for name in names {
        found = fields.get_count(name)?.or(found);
        if found.is_some_and(|count| count > 0) {
            break;
        }
    }
    Ok(found)
}

struct Reading {
    included: Included,
    is_certain: bool,
}

fn count_included(included: Included, counts: TokenCounts) -> u64 {
    let read = counts.read.unwrap_or(0);
    let written = counts.written.unwrap_or(0);
    match included {
        Included::Both => read + written,
        Included::Reads => read,
        Included::Writes => written,
        Included::Neither => 0,
    }
}

/// The result never includes more than `counts.input`.
fn infer_included(convention: &Convention, counts: TokenCounts, total: Option<u64>) -> Reading {
    let input = counts.input.unwrap_or(0);
    let cached = count_included(Included::Both, counts);
    let fits_input = |included: &Included| count_included(*included, counts) <= input;
    if cached == 0 {
        return Reading { included: Included::Neither, is_certain: true };
    }
    // What a total adds to the input and the output is what the input leaves out.
    let excluded = total.and_then(|total| total.checked_sub(input + counts.output.unwrap_or(0)));
    let mut readings = [Included::Neither, Included::Both, Included::Reads, Included::Writes].into_iter();
    if let Some(included) = readings.find(|included| Some(cached - count_included(*included, counts)) == excluded)
        && fits_input(&included)
    {
        // Some tools add only the input and the output, whatever those include.
        let is_certain = included != Included::Both || convention.included == Included::Both;
        return Reading { included, is_certain };
    }
    if fits_input(&convention.included) {
        let is_only_reading = convention.included == Included::Neither && input < counts.read.unwrap_or(0);
        return Reading { included: convention.included, is_certain: convention.is_certain || is_only_reading };
    }
    let included = Some(convention.alternative).filter(fits_input).unwrap_or(Included::Neither);
    Reading { included, is_certain: false }
}

/// Whether a field names cached tokens, and repeats none of the counts that were read.
fn has_unknown_cache_count(fields: &RawObject, counts: TokenCounts) -> bool {
    let writes = counts.writes_by_ttl.unwrap_or_default();
    let cached = count_included(Included::Both, counts);
    let known_counts =
        [0, counts.read.unwrap_or(0), counts.written.unwrap_or(0), writes.five_minutes, writes.one_hour, cached];
    fields.iter_fields().filter(|(name, _)| name.contains("ache")).any(|(name, _)| {
        let lowercase_name = name.to_ascii_lowercase();
        let mut words = lowercase_name.split(['.', '_']);
        let is_uncached = lowercase_name.contains("uncached") || lowercase_name.contains("nocache");
        let is_usage = lowercase_name.contains("token") || lowercase_name.contains("usage") || !name.contains('.');
        is_usage
            && !is_uncached
            && !words.any(|word| OTHER_QUANTITY_WORDS.contains(&word))
            && fields.get_count(name).is_ok_and(|count| count.is_some_and(|count| !known_counts.contains(&count)))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::formats::usage::{RESPONSE, SPANS};

    #[test]
    fn a_complete_total_identifies_every_convention() {
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..2000 {
            let [uncached, output] = [random.u64(0..50_000), random.u64(0..5000)];
            let read = random.u64(0..3) * 20_000;
            let written = random.u64(0..3) * 7001;
            let input = uncached + random.choice([0, read, written, read + written]).unwrap();
            let total = uncached + read + written + output;
            let span = json!({
                "gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output,
                "gen_ai.usage.cache_read_input_tokens": read, "gen_ai.usage.cache_write_input_tokens": written,
                "gen_ai.usage.total_tokens": total,
            });
            let response = json!({
                "prompt_tokens": input, "completion_tokens": output, "total_tokens": total,
                "cache_read_input_tokens": read, "prompt_tokens_details": {"cache_write_tokens": written},
            });
            for (record, conventions) in [(span, SPANS), (response, RESPONSE)] {
                let json = record.to_string();
                let usage = normalize_usage(&flatten_object(&RawObject::parse(&json).unwrap()), conventions).unwrap();
                assert_eq!(usage.counts.input, Some(uncached), "{json}");
                assert_eq!(usage.assumptions, [], "{json}");
            }
        }
    }
}
