//! Threads calls into conversations, and analyzes their use of the cache and of compaction.
//!
//! A call's analysis is a pure function of the call and of earlier calls of its app: the last
//! [`WINDOW_CALLS`], and older ones that are found through a [`Link`] or a prefix key. It uses only their stored
//! analyses, so it can resume at any call, and its result does not depend on the order of arrival.
//!
//! Each module imports only from the rows below its own:
//!
//! | Modules | Purpose |
//! |---|---|
//! | `analyzer` | The analysis of a call |
//! | `fix_pricing`, `finding_timeline` | A finding's net saving and status, from a replay |
//! | `faults` | Findings that are not a cache verdict |
//! | `compaction` | Compactions and their payback |
//! | `trace`, `simulator` | The prefixes that a call shares; its cost under another policy |
//! | `miss_classification`, `threading` | The verdict; the parent call |
//! | `summary_context`, `context` | The inputs of one call's analysis |
//! | `history`, `transcript` | Indexes over earlier calls and over a transcript's user lines |
//! | `analyzed_call`, `thread_keys`, `prefix_keys` | One earlier call; the keys by which it is found |
//! | `cache` | The model of the prompt cache |
//! | `tokenized_prompt` | An iteration's prompt with its reported token counts |
//! | `prompt_layout`, `percent` | Prefixes and breakpoints; threshold comparisons |

mod analyzed_call;
mod analyzer;
mod cache;
mod compaction;
mod context;
mod faults;
mod finding_timeline;
mod fix_pricing;
mod history;
mod miss_classification;
mod percent;
mod prefix_keys;
mod prompt_layout;
mod simulator;
mod summary_context;
mod thread_keys;
mod threading;
mod tokenized_prompt;
mod trace;
mod transcript;

pub use analyzer::Analyzer;
pub use finding_timeline::{Resolution, find_resolution};
pub use fix_pricing::{FixRequest, PricedFix, TRIGGERS, price_fixes};
pub use history::{WINDOW_CALLS, WINDOW_DURATION};
pub use prompt_layout::PromptLayout;
pub use simulator::{
    CachePolicy, CompactionPolicy, CurrentTrigger, MAX_REFRESH_COUNT, Policy, Replay, TurnList, UnmodeledReason,
    WithheldReason,
};
pub use thread_keys::Link;
pub use threading::MAX_LINKED_CALLS;
pub use tokenized_prompt::{CallPrompts, TokenizedPrompt};
pub use transcript::MAX_RESPONSE_DURATION;
