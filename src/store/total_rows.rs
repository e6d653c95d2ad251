//! The mapping between a total and its row in `usage_totals`.

use super::{
    error::Result,
    sql::{define_row, get_variant_name, parse_column},
};
use crate::domain::{SummedCounts, UsageTotal};

define_row! {
    pub struct TotalRow in "usage_totals" {
        call_id: i64,
        record_id: i64,
        kind: String,
        scope: i64,
        input_tokens: i64,
        cache_read_tokens: i64,
        cache_write_tokens: i64,
        cache_write_5m_tokens: i64,
        cache_write_1h_tokens: i64,
        output_tokens: i64,
        web_searches: i64,
        has_turn_ttls: bool,
        turn_prompt_tokens: Option<i64>,
        last_message_id: Option<String>,
        started_at: Option<i64>,
    }
}

impl TotalRow {
    pub fn from_total(call_id: i64, total: &UsageTotal) -> TotalRow {
        let counts = total.counts;
        TotalRow {
            call_id,
            record_id: total.record_id.to_i64(),
            kind: get_variant_name(total.kind),
            scope: total.scope.to_i64(),
            input_tokens: counts.input.cast_signed(),
            cache_read_tokens: counts.read.cast_signed(),
            cache_write_tokens: counts.written.cast_signed(),
            cache_write_5m_tokens: counts.write_5m.cast_signed(),
            cache_write_1h_tokens: counts.write_1h.cast_signed(),
            output_tokens: counts.output.cast_signed(),
            web_searches: counts.web_searches.cast_signed(),
            has_turn_ttls: total.has_turn_ttls,
            turn_prompt_tokens: total.turn_prompt_tokens.map(u64::cast_signed),
            last_message_id: total.last_message_id.clone(),
            started_at: total.started_at,
        }
    }

    pub fn into_total(self) -> Result<UsageTotal> {
        Ok(UsageTotal {
            record_id: self.record_id.into(),
            kind: parse_column(&self.kind)?,
            scope: self.scope.into(),
            counts: SummedCounts {
                input: self.input_tokens.cast_unsigned(),
                read: self.cache_read_tokens.cast_unsigned(),
                written: self.cache_write_tokens.cast_unsigned(),
                write_5m: self.cache_write_5m_tokens.cast_unsigned(),
                write_1h: self.cache_write_1h_tokens.cast_unsigned(),
                output: self.output_tokens.cast_unsigned(),
                web_searches: self.web_searches.cast_unsigned(),
            },
            has_turn_ttls: self.has_turn_ttls,
            turn_prompt_tokens: self.turn_prompt_tokens.map(i64::cast_unsigned),
            last_message_id: self.last_message_id,
            started_at: self.started_at,
        })
    }
}
