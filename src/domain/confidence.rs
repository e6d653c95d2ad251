//! How certain a call's cost is, and why.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

/// Something that the price depends on and the log does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Assumption {
    WriteTtl,
    UnknownIteration,
    CompactionModel,
    PriorityTier,
    BedrockRegion,
    CachedInputConvention,
    CompactionUncached,
    LongContextReading,
    FastRate,
    GovCloudRate,
    VertexRegion,
    UnknownCacheCount,
    FallbackSummed,
    RefusalCategory,
    SummedTerms,
    LoggedCost,
}

impl Assumption {
    pub fn get_description(self) -> &'static str {
        match self {
            Self::WriteTtl => {
                "The log does not split all cache writes by TTL. The rest follows the request's markers, or else 5m."
            }
            Self::UnknownIteration => "An iteration of an unknown type is priced like a message.",
            Self::CompactionModel => "In a call that fell back, a compaction is priced at the model that ran next.",
            Self::PriorityTier => {
                "Priority, flex and reserved tiers are priced by contract; the standard price is shown."
            }
            Self::BedrockRegion => {
                "The log does not show the Bedrock region. A model id without a prefix is priced as regional, and a call with no Bedrock model id as global."
            }
            Self::CachedInputConvention => {
                "The log does not show whether its input count includes the cached tokens; the likelier reading is used."
            }
            Self::CompactionUncached => {
                "A span does not say how much of a compaction's input was cached; all of it is priced as uncached."
            }
            Self::LongContextReading => {
                "The long-context threshold is tested on each iteration as reported; another reading would change the price."
            }
            Self::FastRate => "Fast mode's price is not documented for part of this call.",
            Self::GovCloudRate => "The GovCloud premium comes from a third-party price list.",
            Self::VertexRegion => "The log does not show the Vertex region, so the call is priced as global.",
            Self::UnknownCacheCount => {
                "The log has a cache count under an unknown name or only in its total, which is not priced."
            }
            Self::FallbackSummed => {
                "The counts can include a refused attempt on another model; all are priced at the model that answered."
            }
            Self::RefusalCategory => "The log does not name the refusal's category, so it is taken to be free.",
            Self::SummedTerms => {
                "A sum over several requests is priced at one model and speed, and can omit subagents."
            }
            Self::LoggedCost => "The log has no cache counts, and its own cost suggests that there were some.",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Confidence {
    Exact,
    Assumed,
    /// The cost is a lower bound.
    Incomplete,
    Unpriced,
}
