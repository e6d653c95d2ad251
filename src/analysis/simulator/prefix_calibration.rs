//! Sizes a logged system prompt from the counts of all calls that have it.

use foldhash::HashMap;

use super::{modeled_call::ModeledCall, turn::Turn};
use crate::domain::{Digest, LoggedPrefix, PrefixTrace, Reuse};

/// System prompts of one family whose sizes agree to this many bytes have the same density.
const SIZE_STEP_BYTES: u64 = 256;
/// The messages' density is fitted only if their sizes differ by this factor.
const MIN_SIZE_SPREAD: f64 = 1.5;
/// A fit that differs from the estimate by bytes by more than this factor is an artifact.
const MAX_CORRECTION_FACTOR: f64 = 2.0;

/// One call's prompt: the system prompt and `prefix.unmeasured_bytes` of messages have `prompt_tokens`.
#[derive(Clone, Copy)]
struct Observation {
    prefix: LoggedPrefix,
    prompt_tokens: u64,
}

pub fn calibrate_logged_prefixes(turns: &mut [Turn]) {
    let get_key = |family: Option<Digest>, prefix: &LoggedPrefix| (family, prefix.bytes / SIZE_STEP_BYTES);
    let mut observations_by_key = HashMap::<_, Vec<Observation>>::default();
    for turn in turns.iter() {
        if let Some(ModeledCall { trace, .. }) = &turn.call
            && let Some(&prefix) = trace.get_logged_prefix()
        {
            let observation = Observation { prefix, prompt_tokens: trace.request_tokens };
            observations_by_key.entry(get_key(turn.family, &prefix)).or_default().push(observation);
        }
    }
    let densities: HashMap<_, _> =
        observations_by_key.into_iter().map(|(key, observations)| (key, estimate_density(&observations))).collect();
    for turn in turns {
        let Some(ModeledCall { trace, usage, .. }) = &mut turn.call else { continue };
        let PrefixTrace::Logged(prefix) = &mut trace.prefix else { continue };
        if prefix.unmeasured_bytes == 0 {
            continue;
        }
        let density = densities[&get_key(turn.family, prefix)];
        let tokens = ((prefix.bytes as f64 * density).round() as u64).min(trace.request_tokens);
        let is_estimate =
            |reuse: &&mut Reuse| reuse.tokens == prefix.tokens && reuse.tokens != usage.read && !reuse.is_history;
        for reuse in trace.reuses.iter_mut().filter(is_estimate) {
            reuse.tokens = if reuse.is_readable() { tokens.min(usage.read) } else { tokens };
        }
        prefix.tokens = tokens;
    }
}

/// The system prompt's tokens per byte: as measured, or else from the prompts less their messages.
fn estimate_density(observations: &[Observation]) -> f64 {
    let best = observations.iter().map(|observation| observation.prefix).min_by_key(|prefix| prefix.unmeasured_bytes);
    let best = best.expect("each key has an observation");
    let bytes = best.bytes.max(1) as f64;
    let direct_tokens = best.tokens as f64;
    let max_message_bytes =
        observations.iter().map(|observation| observation.prefix.unmeasured_bytes).max().unwrap_or(0);
    if best.unmeasured_bytes == 0 || (max_message_bytes as f64) < best.unmeasured_bytes as f64 * MIN_SIZE_SPREAD {
        return direct_tokens / bytes;
    }
    // A call with short messages says most about the system prompt.
    let message_density = fit_message_density(observations);
    let mut weighted_tokens = 0.0;
    let mut total_weight = 0.0;
    for observation in observations {
        let message_bytes = observation.prefix.unmeasured_bytes as f64;
        let weight = message_bytes.powi(-2);
        weighted_tokens += weight * (observation.prompt_tokens as f64 - message_density * message_bytes);
        total_weight += weight;
    }
    let fitted_tokens = weighted_tokens / total_weight;
    let plausible_tokens = direct_tokens / MAX_CORRECTION_FACTOR..=direct_tokens * MAX_CORRECTION_FACTOR;
    if plausible_tokens.contains(&fitted_tokens) { fitted_tokens / bytes } else { direct_tokens / bytes }
}

/// The slope of the prompt's tokens against the messages' bytes, as the ratio of their standard deviations.
/// Least squares would flatten it, because bytes predict tokens with an error.
fn fit_message_density(observations: &[Observation]) -> f64 {
    let sum_squares = |get_value: fn(&Observation) -> u64| {
        let iter_values = || observations.iter().map(|observation| get_value(observation) as f64);
        let mean = iter_values().sum::<f64>() / observations.len() as f64;
        iter_values().map(|value| (value - mean).powi(2)).sum::<f64>()
    };
    (sum_squares(|observation| observation.prompt_tokens)
        / sum_squares(|observation| observation.prefix.unmeasured_bytes))
    .sqrt()
}
