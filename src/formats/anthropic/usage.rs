//! The `usage` object of a response.

use crate::{
    domain::{Assumption, IterationKind, SummedCounts, limits::MAX_ITERATIONS},
    formats::{
        json::{RawObject, iter_array},
        usage::{self, NormalizedUsage, TokenCounts, flatten_object, normalize_usage},
    },
};

/// The fields of `usage` that only a gateway adds.
const GATEWAY_FIELDS: [&str; 4] = ["prompt_tokens", "total_tokens", "input_tokens_details", "input_token_details"];
const CACHE_FIELDS: [&str; 3] = ["cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation"];

#[derive(Debug, Default)]
pub struct Usage {
    pub counts: TokenCounts,
    pub iterations: Vec<UsageEntry>,
    pub web_searches: Option<u64>,
    pub web_fetches: Option<u64>,
    pub service_tier: Option<String>,
    pub speed: Option<String>,
    pub inference_geo: Option<String>,
    /// The counts are sums over several requests.
    pub is_aggregate: bool,
    /// What had to be assumed in order to read the counts.
    pub assumptions: Vec<Assumption>,
}

/// An entry of `usage.iterations`.
#[derive(Debug)]
pub struct UsageEntry {
    pub kind: IterationKind,
    pub model: Option<String>,
    pub counts: TokenCounts,
}

impl From<NormalizedUsage> for Usage {
    fn from(NormalizedUsage { counts, web_searches, assumptions }: NormalizedUsage) -> Usage {
        Usage { counts, web_searches, assumptions, ..Usage::default() }
    }
}

impl Usage {
    pub fn parse(object: &RawObject) -> Result<Usage, String> {
        let mut usage = Usage::default();
        usage.update_from(object)?;
        Ok(usage)
    }

    /// Takes from Bedrock's own counters the counts that the response lacks or reports as zero.
    pub fn fill_from_bedrock(&mut self, counters: &RawObject) -> Result<(), String> {
        let counted = normalize_usage(counters, usage::BEDROCK)?.counts;
        let fill_count = |own: Option<u64>, counted: Option<u64>| own.filter(|count| *count > 0).or(counted).or(own);
        self.counts.input = self.counts.input.or(counted.input);
        self.counts.output = fill_count(self.counts.output, counted.output);
        // With iterations, the counters can be those of a compaction.
        if self.iterations.is_empty() {
            self.counts.read = fill_count(self.counts.read, counted.read);
            self.counts.written = fill_count(self.counts.written, counted.written);
        }
        Ok(())
    }

    /// Overwrites each field that `usage` has. A stream's counts are cumulative, so they are never added.
    pub fn update_from(&mut self, usage: &RawObject) -> Result<(), String> {
        let is_from_gateway =
            |name: &str| GATEWAY_FIELDS.contains(&name) || (name.contains("ache") && !CACHE_FIELDS.contains(&name));
        if usage.iter_fields().any(|(name, _)| is_from_gateway(name)) {
            let normalized = normalize_usage(&flatten_object(usage), usage::RESPONSE)?;
            self.counts = normalized.counts.or(self.counts);
            self.web_searches = normalized.web_searches.or(self.web_searches);
            self.assumptions = normalized.assumptions;
        } else {
            self.counts = TokenCounts::parse(usage)?.or(self.counts);
        }
        let server_tools = usage.get_object("server_tool_use");
        self.web_searches = server_tools.get_count("web_search_requests")?.or(self.web_searches);
        self.web_fetches = server_tools.get_count("web_fetch_requests")?.or(self.web_fetches);
        let get_lowercase = |name| usage.get_string(name).map(|value| value.to_ascii_lowercase());
        self.service_tier = get_lowercase("service_tier").or(self.service_tier.take());
        self.speed = get_lowercase("speed").or(self.speed.take());
        self.inference_geo = get_lowercase("inference_geo").or(self.inference_geo.take());
        if let Some(json) = usage.get_raw("iterations") {
            self.iterations = parse_iterations(json)?;
        }
        Ok(())
    }

    /// Of the top-level counts.
    pub fn to_summed_counts(&self) -> SummedCounts {
        let writes = self.counts.writes_by_ttl.unwrap_or_default();
        SummedCounts {
            input: self.counts.input.unwrap_or(0),
            read: self.counts.read.unwrap_or(0),
            written: self.counts.written.unwrap_or(writes.five_minutes + writes.one_hour),
            write_5m: writes.five_minutes,
            write_1h: writes.one_hour,
            output: self.counts.output.unwrap_or(0),
            web_searches: self.web_searches.unwrap_or(0),
        }
    }

    pub fn has_tokens(&self) -> bool {
        self.counts.sum_prompt() + self.counts.output.unwrap_or(0) > 0 || !self.iterations.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.iterations.is_empty()
    }
}

impl UsageEntry {
    pub fn new(kind: IterationKind, counts: TokenCounts) -> UsageEntry {
        UsageEntry { kind, model: None, counts }
    }

    fn parse(entry: &RawObject) -> Result<UsageEntry, String> {
        let kind = match entry.get_string("type") {
            Some(name) => name.to_ascii_lowercase().parse().unwrap_or(IterationKind::Unknown),
            None => IterationKind::Message,
        };
        Ok(UsageEntry { kind, model: entry.get_string("model"), counts: TokenCounts::parse(entry)? })
    }

    /// Whether the run produces the response, as opposed to a summary or an advisor's message.
    pub fn is_answer(&self) -> bool {
        matches!(self.kind, IterationKind::Message | IterationKind::FallbackMessage)
    }
}

/// Omits the entries without a token count.
fn parse_iterations(json: &str) -> Result<Vec<UsageEntry>, String> {
    const TYPE_ERROR: &str = "`usage.iterations` must be an array of objects";
    if !json.starts_with('[') {
        return Err(TYPE_ERROR.into());
    }
    let mut entries = Vec::new();
    for (index, element) in iter_array(json).enumerate() {
        if index == MAX_ITERATIONS {
            return Err(format!("`usage.iterations` has more than {MAX_ITERATIONS} entries"));
        }
        let entry = RawObject::parse(element).map_err(|_| TYPE_ERROR)?;
        let entry = UsageEntry::parse(&entry).map_err(|error| format!("in `iterations[{index}]`, {error}"))?;
        if !entry.counts.is_empty() {
            entries.push(entry);
        }
    }
    Ok(entries)
}
