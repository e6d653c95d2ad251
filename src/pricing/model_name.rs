//! Model names, as each platform writes them. Nothing here depends on the price catalog.

use itertools::Itertools;

const BEDROCK_VENDOR_PREFIX: &str = "anthropic.";
/// The words of Claude's model ids, other than version numbers and dates.
const CLAUDE_NAME_WORDS: [&str; 9] =
    ["claude", "opus", "sonnet", "haiku", "fable", "mythos", "preview", "instant", "latest"];
const FAMILIES: [&str; 5] = ["opus", "sonnet", "haiku", "fable", "mythos"];
/// From this version on, an id has the family before the version.
const FIRST_FAMILY_FIRST_VERSION: u32 = 4;
const GATEWAY_PREFIXES: [&str; 4] = ["databricks-", "anthropic:", "anthropic--", "anthropic-"];
/// These select a gateway's routing or a request parameter, and not another price.
const GATEWAY_SUFFIXES: [&str; 8] =
    ["[1m]", ":thinking", "-thinking", ":beta", ":online", ":nitro", ":floor", ":exacto"];
const OTHER_VENDOR_WORDS: [&str; 26] = [
    "ai21",
    "amazon",
    "codestral",
    "cohere",
    "deepseek",
    "gemini",
    "gemma",
    "glm",
    "gpt",
    "grok",
    "kimi",
    "llama",
    "llama3",
    "meta",
    "minimax",
    "mistral",
    "mixtral",
    "o1",
    "o3",
    "o4",
    "openai",
    "qwen",
    "qwen3",
    "stability",
    "palmyra",
    "moonshot",
];

/// Lowercases the name and removes any ARN, route, region prefix, version suffix and context tag.
/// The result must match a model exactly, as `claude-opus-5` is a prefix of a model with another price.
pub fn normalize_model_name(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase();
    let mut segment =
        name.rsplit('/').find(|segment| !["anthropic", "bedrock", "vertex"].contains(segment)).unwrap_or_default();
    segment = GATEWAY_PREFIXES.iter().fold(segment, |segment, prefix| segment.trim_prefix(prefix));
    segment = GATEWAY_SUFFIXES.iter().fold(segment, |segment, suffix| segment.trim_suffix(suffix));
    let model = match segment.split_once(BEDROCK_VENDOR_PREFIX) {
        Some((_, model)) => strip_bedrock_version(model),
        None if segment.contains(':') || segment.ends_with("-v1") => strip_bedrock_version(segment),
        None => segment.into(),
    };
    // Vertex appends the version after `@`.
    let model = match model.split_once('@') {
        Some((base, "default" | "latest")) => base.into(),
        Some((base, date)) => format!("{}-{date}", base.trim_suffix("-v2")),
        None => model,
    };
    if model.starts_with("claude") { model } else { name }
}

/// Rewrites a normalized name in the API's order, with dashes for dots, and without a date or `-fast`.
/// `None` if it has any other word, as that can stand for another price.
pub fn derive_model_id(normalized_name: &str) -> Option<String> {
    let mut family = None;
    let mut version = Vec::new();
    for word in normalized_name.trim_suffix("-fast").strip_prefix("claude-")?.split(['-', '.']) {
        if FAMILIES.contains(&word) && family.is_none() {
            family = Some(word);
        } else if !is_date(word) {
            version.push(word.parse::<u32>().ok()?);
        }
    }
    if let [_, 0] = version[..] {
        version.pop();
    }
    let is_family_first = *version.first()? >= FIRST_FAMILY_FIRST_VERSION;
    let version = version.iter().join("-");
    let family = family?;
    Some(if is_family_first { format!("claude-{family}-{version}") } else { format!("claude-{version}-{family}") })
}

fn is_date(word: &str) -> bool {
    word.len() == "YYYYMMDD".len() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the name selects fast mode, as it does on Foundry and some gateways.
pub fn has_fast_suffix(name: &str) -> bool {
    if !name.contains("-fast") {
        return false;
    }
    let name = normalize_model_name(name);
    name.starts_with("claude") && name.ends_with("-fast")
}

fn strip_bedrock_version(id: &str) -> String {
    let mut parts = id.split(':');
    let model = parts.next().unwrap_or_default();
    let minor = parts.next().unwrap_or("0");
    if minor.parse::<u8>().is_err() {
        return id.into();
    }
    match model.rsplit_once("-v") {
        // In the oldest ids, the suffix is the model's own version: `claude-v2:1` is Claude 2.1.
        Some((family @ ("claude" | "claude-instant"), major)) => format!("{family}-{major}.{minor}"),
        Some((base, version)) if version.parse::<u8>().is_ok() => base.into(),
        _ => model.into(),
    }
}

/// Whether two names differ at most in their platform's notation and their snapshot suffix.
pub fn is_same_model(left: &str, right: &str) -> bool {
    let to_comparable = |name| {
        let name = normalize_model_name(name);
        let name = strip_snapshot_suffix(&name);
        derive_model_id(name).unwrap_or_else(|| name.into())
    };
    left == right || to_comparable(left) == to_comparable(right)
}

fn strip_snapshot_suffix(name: &str) -> &str {
    match name.rsplit_once('-') {
        Some((base, suffix)) if is_date(suffix) || ["latest", "fast", "0"].contains(&suffix) => base,
        _ => name,
    }
}

/// Whether the name is a Claude model id in any platform's notation, as opposed to a user-defined name.
pub fn is_plain_model_name(name: &str) -> bool {
    let is_version = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    normalize_model_name(name).split('-').all(|word| CLAUDE_NAME_WORDS.contains(&word) || is_version(word))
}

/// Whether the name identifies a model that is not Claude.
/// False for an uninformative name, such as a deployment's, so that its calls are stored as unpriced.
pub fn is_other_vendor(name: &str) -> bool {
    if name.contains("claude") {
        return false;
    }
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|character: char| !character.is_ascii_alphanumeric());
    !name.contains("claude")
        && (name.contains("text-embedding") || words.any(|word| OTHER_VENDOR_WORDS.contains(&word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalizes_each_platform_notation() {
        for (logged, expected) in [
            ("us.anthropic.claude-opus-4-5-20251101-v1:0", "claude-opus-4-5-20251101"),
            ("bedrock/global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
            ("arn:aws:bedrock:us-east-1:1:inference-profile/eu.anthropic.claude-sonnet-4-6", "claude-sonnet-4-6"),
            ("anthropic.claude-v2:1", "claude-2.1"),
            ("claude-sonnet-4-5@20250929", "claude-sonnet-4-5-20250929"),
            ("claude-3-5-sonnet-v2@20241022", "claude-3-5-sonnet-20241022"),
            ("claude-opus-5@default", "claude-opus-5"),
            ("Claude-Opus-5[1m]", "claude-opus-5"),
            ("team/prod", "team/prod"),
        ] {
            assert_eq!(normalize_model_name(logged), expected);
        }
    }

    #[test]
    fn snapshot_suffix_does_not_distinguish_models() {
        assert!(is_same_model("claude-opus-4-5", "us.anthropic.claude-opus-4-5-20251101-v1:0"));
        assert!(is_same_model("claude-opus-4-0", "claude-opus-4-20250514"));
        assert!(!is_same_model("claude-opus-5", "claude-opus-5-5"));
    }

    #[test]
    fn distinguishes_other_vendors_from_deployments() {
        assert!(is_other_vendor("us.amazon.nova-pro-v1:0"));
        assert!(is_other_vendor("gpt-4o"));
        assert!(!is_other_vendor("support-prod"));
        assert!(!is_other_vendor("openai/claude-opus-5"));
    }
}
