//! The names that tools give to the provider of a call.

use crate::domain::Platform;

/// For a log that has the calls of every vendor. A deployment's name need not mention Claude.
pub fn is_claude_call<'a>(provider: &str, models: impl IntoIterator<Item = &'a String>) -> bool {
    let mentions_claude = |name: &str| {
        let name = name.to_ascii_lowercase();
        name.contains("claude") || name.contains("anthropic") || name.contains("application-inference-profile")
    };
    mentions_claude(provider) || models.into_iter().any(|model| mentions_claude(model))
}

pub fn parse_platform(provider: &str) -> Option<Platform> {
    let provider = provider.to_ascii_lowercase();
    let keywords = [
        ("bedrock", Platform::Bedrock),
        ("vertex", Platform::Vertex),
        ("azure", Platform::Foundry),
        ("foundry", Platform::Foundry),
    ];
    keywords.into_iter().find(|(keyword, _)| provider.contains(keyword)).map(|(_, platform)| platform)
}
