//! The names under which tools log token counts, and what their input count includes.
//! A nested field has a dotted name. In each list, the first name that is present is used.

pub type Names = &'static [&'static str];

/// The cached tokens that an input count includes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Included {
    Both,
    Reads,
    Writes,
    Neither,
}

#[derive(Clone, Copy)]
pub struct Convention {
    /// The convention applies to a record that has one of these fields, or to any record if there are none.
    pub markers: Names,
    pub input: Names,
    /// What `input` includes, unless a total shows otherwise.
    pub included: Included,
    /// The reading to try when `input` is too small for `included`.
    pub alternative: Included,
    /// False if emitters that differ in `included` cannot be told apart.
    pub is_certain: bool,
    /// A count of only the uncached input. It takes precedence over `input`.
    pub uncached: Names,
    pub output: Names,
    /// Output tokens that `output` leaves out.
    pub other_output: Names,
    pub read: Names,
    pub write: Names,
    pub write_5m: Names,
    pub write_1h: Names,
    pub total: Names,
    /// A record with one of these fields can have a total that counts the reads twice, as Helicone's does.
    pub doubtful_total_markers: Names,
    pub web_searches: Names,
}

const EXCLUSIVE: Convention = Convention {
    markers: &[],
    input: &[],
    included: Included::Neither,
    alternative: Included::Neither,
    is_certain: true,
    uncached: &[],
    output: &[],
    other_output: &[],
    read: &[],
    write: &[],
    write_5m: &[],
    write_1h: &[],
    total: &[],
    doubtful_total_markers: &[],
    web_searches: &[],
};

/// Chat Completions and Responses, as gateways and LiteLLM extend them.
const OPENAI: Convention = Convention {
    markers: &["prompt_tokens", "input_tokens_details", "input_token_details"],
    input: &["prompt_tokens", "input_tokens"],
    included: Included::Both,
    // LiteLLM left the writes out in 2025.
    alternative: Included::Reads,
    output: &["completion_tokens", "output_tokens"],
    read: &[
        "cache_read_input_tokens",
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "input_token_details.cache_read",
        "cache_read_tokens",
    ],
    write: &[
        "cache_creation_input_tokens",
        "prompt_tokens_details.cache_creation_tokens",
        "prompt_tokens_details.cache_write_tokens",
        "prompt_tokens_details.cached_creation_tokens",
        "input_tokens_details.cache_creation_tokens",
        "input_tokens_details.cache_write_tokens",
        "input_token_details.cache_creation",
        "cache_write_tokens",
    ],
    write_5m: &[
        "prompt_tokens_details.cache_creation_token_details.ephemeral_5m_input_tokens",
        "prompt_tokens_details.cache_write_details.write_5m_tokens",
        "input_token_details.ephemeral_5m_input_tokens",
        "cache_creation.ephemeral_5m_input_tokens",
    ],
    write_1h: &[
        "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
        "prompt_tokens_details.cache_write_details.write_1h_tokens",
        "input_token_details.ephemeral_1h_input_tokens",
        "cache_creation.ephemeral_1h_input_tokens",
    ],
    total: &["total_tokens"],
    doubtful_total_markers: &["prompt_tokens_details.cached_tokens"],
    web_searches: &["prompt_tokens_details.web_search_requests", "server_tool_use_details.web_search_requests"],
    ..EXCLUSIVE
};

/// Its total counts the reads twice.
const HELICONE: Convention = Convention {
    markers: &["prompt_tokens_details.cache_write_details"],
    included: Included::Reads,
    alternative: Included::Neither,
    is_certain: false,
    total: &[],
    ..OPENAI
};

/// The `usage` of a response.
pub const RESPONSE: &[Convention] = &[
    HELICONE,
    OPENAI,
    Convention {
        input: &["input_tokens"],
        output: &["output_tokens"],
        read: &["cache_read_input_tokens"],
        write: &["cache_creation_input_tokens"],
        write_5m: &["cache_creation.ephemeral_5m_input_tokens"],
        write_1h: &["cache_creation.ephemeral_1h_input_tokens"],
        total: &["total_tokens"],
        ..EXCLUSIVE
    },
];

/// GenAI, OpenInference, and the names of Pydantic AI, Strands, OpenLLMetry, Sentry, Mastra and Vercel's AI SDK.
const SPAN: Convention = Convention {
    input: &[
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
    ],
    included: Included::Both,
    uncached: &["ai.usage.inputTokenDetails.noCacheTokens"],
    output: &[
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
    ],
    read: &[
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.cached_input_tokens",
        "gen_ai.usage.input_tokens.cached",
        "gen_ai.usage.details.cache_read_tokens",
        "gen_ai.usage.details.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
        "ai.response.providerMetadata.anthropic.cacheReadInputTokens",
        "ai.response.providerMetadata.bedrock.usage.cacheReadInputTokens",
    ],
    write: &[
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.cache_write_tokens",
        "gen_ai.usage.input_tokens.cache_write",
        "gen_ai.usage.details.cache_write_tokens",
        "gen_ai.usage.details.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        "ai.response.providerMetadata.anthropic.cacheCreationInputTokens",
        "ai.response.providerMetadata.bedrock.usage.cacheWriteInputTokens",
    ],
    write_5m: &[
        "anthropic.usage.cache_creation.ephemeral_5m_input_tokens",
        "gen_ai.usage.cache_creation.5m_input_tokens",
    ],
    write_1h: &[
        "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
        "gen_ai.usage.cache_creation.1h_input_tokens",
        "gen_ai.usage.details.ephemeral_1h_input_tokens",
    ],
    total: &["gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total", "ai.usage.totalTokens"],
    web_searches: &["gen_ai.usage.details.web_search_requests"],
    ..EXCLUSIVE
};

/// For emitters that pass on the API's own input count. Their total leaves out the cached tokens too.
const EXCLUSIVE_SPAN: Convention = Convention { included: Included::Neither, total: &[], ..SPAN };

pub const SPANS: &[Convention] = &[
    Convention {
        markers: &[
            "ai.usage.inputTokenDetails.cacheReadTokens",
            "ai.usage.inputTokenDetails.cacheWriteTokens",
            "gen_ai.usage.cache_read.input_tokens",
            "gen_ai.usage.cache_creation.input_tokens",
        ],
        ..SPAN
    },
    // Vercel's AI SDK before version 6. The first releases of 6 have the same names, and include the cache.
    Convention {
        markers: &["ai.usage.cachedInputTokens", "ai.response.providerMetadata"],
        is_certain: false,
        ..EXCLUSIVE_SPAN
    },
    SPAN,
];

pub const EXCLUSIVE_SPANS: &[Convention] = &[EXCLUSIVE_SPAN];
/// The instrumentation scopes that follow `EXCLUSIVE_SPANS`.
pub const EXCLUSIVE_SPAN_SCOPES: Names = &["@traceloop/instrumentation-anthropic"];

const LANGFUSE_DETAILS: Convention = Convention {
    input: &["input", "input_tokens"],
    output: &["output", "output_tokens"],
    other_output: &["output_reasoning", "output_reasoning_tokens"],
    read: &["cache_read_input_tokens", "input_cached_tokens", "input_cache_read", "cache_read_tokens"],
    write: &[
        "cache_creation_input_tokens",
        "input_cache_creation",
        "input_cache_creation_tokens",
        "input_cache_write",
        "input_cache_write_tokens",
        "cache_write_tokens",
    ],
    write_5m: &["input_ephemeral_5m_input_tokens", "input_cache_creation_5m"],
    write_1h: &["input_ephemeral_1h_input_tokens", "input_cache_creation_1h"],
    total: &["total", "total_tokens"],
    ..EXCLUSIVE
};

pub const LANGFUSE: &[Convention] = &[
    OPENAI,
    // Langfuse copied these from spans without subtracting them, and then summed all counts for its total.
    Convention {
        markers: &["cache_read_tokens", "cache_write_tokens"],
        included: Included::Both,
        is_certain: false,
        total: &[],
        ..LANGFUSE_DETAILS
    },
    // Some of its OpenAI wrappers do not subtract this one, and its total then has it twice.
    Convention {
        markers: &["input_cached_tokens"],
        is_certain: false,
        doubtful_total_markers: &["input_cached_tokens"],
        ..LANGFUSE_DETAILS
    },
    LANGFUSE_DETAILS,
];

pub const PI: &[Convention] = &[Convention {
    input: &["input"],
    output: &["output"],
    read: &["cacheRead"],
    write: &["cacheWrite"],
    write_1h: &["cacheWrite1h"],
    total: &["totalTokens"],
    ..EXCLUSIVE
}];

/// Converse, invocation logs and `amazon-bedrock-invocationMetrics`.
pub const BEDROCK: &[Convention] = &[Convention {
    input: &["inputTokens", "inputTokenCount"],
    output: &["outputTokens", "outputTokenCount"],
    read: &["cacheReadInputTokens", "cacheReadInputTokenCount"],
    write: &["cacheWriteInputTokens", "cacheWriteInputTokenCount"],
    ..EXCLUSIVE
}];

/// The `api_request` event, and an entry of `modelUsage`.
pub const CLAUDE_CODE: &[Convention] = &[Convention {
    input: &["input_tokens", "inputTokens"],
    output: &["output_tokens", "outputTokens"],
    read: &["cache_read_tokens", "cacheReadInputTokens"],
    write: &["cache_creation_tokens", "cacheCreationInputTokens"],
    write_5m: &["cache_creation_5m_tokens", "cacheCreationEphemeral5mInputTokens"],
    write_1h: &["cache_creation_1h_tokens", "cacheCreationEphemeral1hInputTokens"],
    web_searches: &["webSearchRequests"],
    ..EXCLUSIVE
}];
