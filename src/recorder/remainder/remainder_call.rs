//! Represents a remainder as a call.

use crate::{
    domain::{Assumption, Call, CallStatus, Iteration, IterationKind, JoinKey, SummedCounts, Tokens},
    recorder::deduplicate::{have_same_billing_facts, keep_rates},
};

/// A call that bills `counts`, and has the other facts of `total`. It is not yet priced.
pub(super) fn build_remainder(total: &Call, counts: SummedCounts) -> Call {
    let write_1h = counts.write_1h.min(counts.written);
    let tokens = Tokens {
        input: counts.input,
        write_5m: counts.written - write_1h,
        write_1h,
        read: counts.read,
        output: counts.output,
    };
    let mut remainder = total.clone();
    remainder.status = CallStatus::Finished;
    remainder.request_id = None;
    remainder.join_keys = Vec::from_iter(total.get_total().map(|total| JoinKey::Scope(total.scope)));
    remainder.web_searches = counts.web_searches;
    remainder.response.is_usage_summed = true;
    remainder.response.is_aggregate = true;
    remainder.iterations = vec![Iteration {
        kind: IterationKind::Message,
        logged_model: None,
        tokens,
        refusal_category: None,
        is_billed: true,
        rate: total.rate.clone(),
    }];
    if write_1h + counts.write_5m < counts.written {
        remainder.assumptions.push(Assumption::WriteTtl);
    }
    remainder
}

/// Gives `remainder` the rates of `stored`, if that bills the same usage. A stored rate holds until it is repriced.
pub fn reuse_remainder(remainder: &mut Call, stored: &Call) -> bool {
    let is_same = remainder.at == stored.at && have_same_billing_facts(stored, remainder);
    if is_same {
        keep_rates(remainder, stored);
    }
    is_same
}
