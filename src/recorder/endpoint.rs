//! Infers a call's platform and region from its URL, its model names and its message id.

use percent_encoding::percent_decode_str;

use crate::{
    domain::{Platform, Region},
    formats::anthropic::Message,
    pricing::{has_fast_suffix, is_plain_model_name},
};

#[derive(Debug, Default)]
pub struct Endpoint {
    pub platform: Platform,
    pub region: Region,
    /// The log does not show whether a Bedrock or Vertex call was routed globally.
    pub is_region_assumed: bool,
    /// The response's model, or else the requested one.
    pub model: Option<String>,
    pub deployment: Option<String>,
    /// A model name selects fast mode, as on Foundry.
    pub has_fast_suffix: bool,
}

impl Endpoint {
    /// `platform` is the one that the log names, if it does.
    pub fn infer_from(
        url: Option<&str>,
        platform: Option<Platform>,
        requested_model: Option<String>,
        message: &Message,
    ) -> Endpoint {
        let url = percent_decode_str(url.unwrap_or_default()).decode_utf8_lossy().to_ascii_lowercase();
        let url = url.split(['?', '#']).next().unwrap_or_default();
        let requested_model = find_model_in_url(url).map(String::from).or(requested_model);
        let names = || requested_model.iter().chain(&message.model);
        let lowercase_names: Vec<_> = names().map(|name| name.to_ascii_lowercase()).collect();
        let mut endpoint = Endpoint {
            model: names().next_back().cloned(),
            deployment: names().find(|name| !is_plain_model_name(name)).cloned(),
            has_fast_suffix: lowercase_names.iter().any(|name| has_fast_suffix(name)),
            ..Endpoint::default()
        };

        let message_id = message.id.as_deref().unwrap_or_default();
        let bedrock_name =
            lowercase_names.iter().find(|name| name.contains("anthropic.claude") || name.contains("arn:aws"));
        let has_vertex_name = lowercase_names.iter().any(|name| has_vertex_notation(name));
        // Claude Platform on AWS has first-party prices, although LiteLLM reaches it through its Bedrock provider.
        let platform = platform.filter(|_| !lowercase_names.iter().any(|name| name.contains("claude_platform/")));
        let is_bedrock = platform == Some(Platform::Bedrock) || message_id.starts_with("msg_bdrk_");
        let is_vertex = platform == Some(Platform::Vertex) || message_id.starts_with("msg_vrtx_");
        if bedrock_name.is_some() || url.contains("//bedrock-") || is_bedrock {
            let logged_region = find_bedrock_region(url, bedrock_name.map_or("", String::as_str));
            // An id without a prefix is regional. With only the message id, there is no evidence of a premium.
            let has_only_message_id = bedrock_name.is_none() && url.is_empty();
            let assumed_region = if has_only_message_id { Region::Global } else { Region::Regional };
            endpoint.platform = Platform::Bedrock;
            endpoint.region = logged_region.unwrap_or(assumed_region);
            endpoint.is_region_assumed = logged_region.is_none();
        } else if url.contains("/publishers/anthropic/") || has_vertex_name || is_vertex {
            let logged_region = find_vertex_region(url);
            endpoint.platform = Platform::Vertex;
            endpoint.region = logged_region.unwrap_or_default();
            endpoint.is_region_assumed = logged_region.is_none();
        } else if url.contains(".azure.com") || platform == Some(Platform::Foundry) {
            endpoint.platform = Platform::Foundry;
        }
        if endpoint.region == Region::Global && message.usage.inference_geo.as_deref() == Some("us") {
            endpoint.region = Region::Us;
        }
        endpoint
    }
}

/// Vertex has `/models/NAME:rawPredict`. Bedrock has `/model/NAME/invoke`, where an ARN contains slashes.
fn find_model_in_url(url: &str) -> Option<&str> {
    if let Some((_, rest)) = url.split_once("/publishers/anthropic/models/") {
        return rest.split(':').next();
    }
    let (_, rest) = url.split_once("/model/")?;
    rest.rsplit_once('/').map(|(model, _)| model)
}

fn find_bedrock_region(url: &str, model_name: &str) -> Option<Region> {
    if url.contains("us-gov") || model_name.contains("us-gov") {
        return Some(Region::GovCloud);
    }
    let (prefix, _) = model_name.rsplit('/').next()?.split_once(".anthropic.")?;
    Some(if prefix == "global" { Region::Global } else { Region::Regional })
}

/// Portkey starts a name with `@`, and Vertex has it before the version.
fn has_vertex_notation(name: &str) -> bool {
    name.starts_with("vertex_ai/") || name.rsplit('/').next().is_some_and(|model| model.contains('@'))
}

fn find_vertex_region(url: &str) -> Option<Region> {
    let location = url.split_once("/locations/")?.1.split('/').next()?;
    Some(if location == "global" { Region::Global } else { Region::Regional })
}
