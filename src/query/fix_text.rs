//! Words a finding's fix from the policy that the simulator found best.

use super::advice::get_advice;
use crate::{
    analysis::{CachePolicy, CompactionPolicy, PricedFix, UnmodeledReason, WithheldReason},
    domain::{Fault, FindingCategory, FindingCode, MissCause, RequestPath, Setting, Ttl, Usd},
};

const CLIENT_REWRITE_FIX: &str = "Claude Code changed its own prompt, and no setting prevents that. \
    Each miss costs less on a shorter context, so use `/clear` between tasks.";
const ATTRIBUTION_FIX: &str = "This upstream keeps Claude Code's attribution block, which differs on every request. \
    Set `CLAUDE_CODE_ATTRIBUTION_HEADER=0` in its environment.";

pub struct FixContext<'a> {
    pub category: FindingCategory,
    pub fix: &'a PricedFix,
    /// Whether most of the app's calls are from Claude Code transcripts.
    pub is_claude_code: bool,
    /// Whether the fix of another finding of the app sets the one-hour TTL.
    pub has_other_one_hour_fix: bool,
}

pub fn explain_withheld(reason: WithheldReason) -> &'static str {
    match reason {
        WithheldReason::Unmodeled(UnmodeledReason::NotYetAnalyzed) => "Its calls are not analysed yet.",
        WithheldReason::Unmodeled(UnmodeledReason::NoTimestamp) => {
            "Its calls have no time. Log a `timestamp` with each."
        }
        WithheldReason::Unmodeled(UnmodeledReason::Batch) => "The API runs batch requests at unknown times.",
        WithheldReason::Unmodeled(UnmodeledReason::Aggregate) => "The log has totals. Log each response.",
        WithheldReason::Unmodeled(UnmodeledReason::ServerToolLoop) => {
            "Its usage is summed over server-tool loops. Log streams, whose first event has the prompt's own counts."
        }
        WithheldReason::Unmodeled(UnmodeledReason::Unpriced) => "Its model has no price. Add one to the config file.",
        WithheldReason::NoConversationIds => {
            "The log does not show which call continues which. Log request bodies, or a `conversation_id` with each call."
        }
        WithheldReason::UnknownSystemPrompt => {
            "The log does not show where the system prompt ends. Log request bodies."
        }
        WithheldReason::UnknownSharedPrefix => {
            "The counts neither show nor rule out a prefix that its conversations share. Log request bodies."
        }
        WithheldReason::UnexplainedMisses => {
            "Many calls miss within the TTL for an unknown cause, which would remain. Log request bodies."
        }
        WithheldReason::EmptySample => "The sample has none of its calls. Choose a shorter period.",
    }
}

pub fn describe_fix(context: &FixContext) -> String {
    let FixContext { category, fix, .. } = *context;
    let general_fix = get_general_fix(context);
    if let Some(reason) = fix.withheld_reason {
        return format!("{general_fix} Cannot tell what that saves. {}", explain_withheld(reason));
    }
    let Some(policy) = &fix.policy else { return general_fix.into() };
    let has_saving = fix.saving.amount > Usd::ZERO;
    match (category.code, policy.compaction) {
        (FindingCode::Cause(MissCause::Expired), _) => describe_ttl_fix(context),
        (code, _) if code.is_obstacle() && policy.cache != CachePolicy::UNCHANGED => {
            format!(
                "{general_fix} That alone leaves most of the misses, so also: {}",
                describe_breakpoints(policy.cache)
            )
        }
        (code, _) if code.is_obstacle() && has_saving && fix.standalone_saving <= Usd::ZERO => {
            format!("{general_fix} It pays only with the app's other fixes.")
        }
        (code, _) if code.is_obstacle() => general_fix.into(),
        (FindingCode::Fault(Fault::CompactionCold), _) if !has_saving => {
            format!("{general_fix} The cost is counted in the finding for the miss.")
        }
        _ if !has_saving && fix.standalone_saving > Usd::ZERO => {
            format!("{general_fix} Another finding's fix already saves this.")
        }
        _ if !has_saving => format!("{general_fix} Replayed, that saves nothing with this traffic."),
        (FindingCode::Fault(Fault::CompactionLoop), CompactionPolicy::Trigger(trigger)) => {
            format!("{general_fix} The cheapest higher trigger is {trigger} tokens.")
        }
        (FindingCode::Cause(MissCause::NoBreakpoint | MissCause::BreakpointMisplaced), _) => {
            describe_breakpoints(policy.cache)
        }
        _ if policy.cache.ttl == Some(Ttl::OneHour) => describe_breakpoints(policy.cache),
        _ => general_fix.into(),
    }
}

fn get_general_fix(context: &FixContext) -> &'static str {
    let FindingCategory { code, path } = context.category;
    match code {
        _ if path == Some(RequestPath::Setting(Setting::Attribution)) => ATTRIBUTION_FIX,
        FindingCode::Cause(MissCause::ToolsChanged | MissCause::MessagesChanged)
            if context.is_claude_code && path.is_none() =>
        {
            CLIENT_REWRITE_FIX
        }
        _ => get_advice(code).fix,
    }
}

fn describe_ttl_fix(context: &FixContext) -> String {
    let fix = context.fix;
    let edit = if context.is_claude_code {
        "Set `ENABLE_PROMPT_CACHING_1H=1` in Claude Code's environment.".into()
    } else {
        describe_breakpoints(CachePolicy::ONE_HOUR)
    };
    if fix.saving.amount > Usd::ZERO {
        let condition =
            if fix.standalone_saving > Usd::ZERO { "" } else { " It pays only with the app's other fixes." };
        format!("{edit} The amount is net of the more expensive writes.{condition}")
    } else if context.has_other_one_hour_fix {
        "Another finding's fix already has the one-hour TTL.".into()
    } else {
        format!(
            "Keep the five-minute TTL: replayed, one hour costs ${:.4} more. Shorten the pauses if you can.",
            -fix.standalone_saving.to_f64()
        )
    }
}

fn describe_breakpoints(cache: CachePolicy) -> String {
    let is_one_hour = cache.ttl == Some(Ttl::OneHour);
    let marker = if is_one_hour {
        r#"`"cache_control": {"type": "ephemeral", "ttl": "1h"}`"#
    } else {
        r#"`"cache_control": {"type": "ephemeral"}`"#
    };
    let places = [
        (cache.adds_system_breakpoint, "on the last block of `system`"),
        (cache.adds_stem_breakpoint, "on the last block that calls share"),
        (cache.adds_automatic_breakpoint, "at the top level of the request"),
    ];
    let places: Vec<_> = places.into_iter().filter(|(is_added, _)| *is_added).map(|(_, place)| place).collect();
    if places.is_empty() {
        return format!("Use {marker} on each breakpoint.");
    }
    let rest = if cache.removes_breakpoints {
        " Remove the other markers."
    } else if is_one_hour {
        " Give any other marker that TTL too."
    } else {
        ""
    };
    format!("Put {marker} {}.{rest}", places.join(", and "))
}
