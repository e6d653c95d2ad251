//! The counter columns of the rollup tables, and the additive updates of them.

use std::ops::AddAssign;

use itertools::Itertools;

use super::{
    connection::{Row, Transaction},
    error::Result,
    sql::Value,
};
use crate::domain::{Counters, Usd};

/// An amount is stored as three digits in base 10⁹, so that a `BIGINT` sum of each cannot overflow.
const AMOUNT_PARTS: [(&str, Usd); 3] = [("dollars", Usd::DOLLAR), ("nanos", Usd::NANODOLLAR), ("attos", Usd(1))];

/// The counters of one rollup row, or a change to them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals<C> {
    pub contribution_count: i64,
    pub counters: C,
}

impl<C: Counters> AddAssign for Totals<C> {
    fn add_assign(&mut self, other: Totals<C>) {
        self.contribution_count += other.contribution_count;
        self.counters += other.counters;
    }
}

impl<C: Counters> Totals<C> {
    /// One contribution, added for a `sign` of 1 and removed for -1.
    pub fn from_contribution(counters: C, sign: i64) -> Totals<C> {
        Totals { contribution_count: sign, counters: if sign == 1 { counters } else { counters.multiply_by(sign) } }
    }

    pub fn is_zero(&self) -> bool {
        *self == Totals::default()
    }

    pub fn list_columns() -> Vec<String> {
        let counts = C::COUNT_NAMES.iter().map(|name| (*name).to_owned());
        let amounts = C::AMOUNT_NAMES.iter().flat_map(|name| AMOUNT_PARTS.map(|(part, _)| format!("{name}_{part}")));
        ["contribution_count".to_owned()].into_iter().chain(counts).chain(amounts).collect()
    }

    /// A `SELECT` list that sums each column of the table `c`. `factor` is empty or such as `b.sign * `.
    pub fn build_sum_columns(factor: &str) -> String {
        Self::list_columns().iter().map(|column| format!("CAST(sum({factor}c.{column}) AS BIGINT)")).join(", ")
    }

    /// Reads the columns of [`Totals::list_columns`], the first of which has the index `start`.
    pub fn from_row(row: &Row, start: usize) -> Result<Totals<C>> {
        let column_count = 1 + C::COUNT_NAMES.len() + C::AMOUNT_NAMES.len() * AMOUNT_PARTS.len();
        let columns: Vec<i64> = (start..start + column_count).map(|index| row.get_integer(index)).try_collect()?;
        let (counts, amount_parts) = columns[1..].split_at(C::COUNT_NAMES.len());
        let join_parts =
            |parts: &[i64]| parts.iter().zip(AMOUNT_PARTS).map(|(part, (_, unit))| unit.multiply_by(*part)).sum();
        let amounts = amount_parts.chunks(AMOUNT_PARTS.len()).map(join_parts);
        Ok(Totals { contribution_count: columns[0], counters: C::from_fields(counts.iter().copied(), amounts) })
    }

    fn append_values(&self, values: &mut Vec<Value>) {
        values.reserve(1 + C::COUNT_NAMES.len() + C::AMOUNT_NAMES.len() * AMOUNT_PARTS.len());
        values.push(self.contribution_count.into());
        values.extend(self.counters.iter_counts().map(Value::from));
        for amount in self.counters.iter_amounts() {
            let mut remainder = amount.0;
            for (_, unit) in AMOUNT_PARTS {
                values.push(Value::from((remainder / unit.0) as i64));
                remainder %= unit.0;
            }
        }
    }
}

/// A change to the row whose primary key has the values `key`.
pub struct RowDelta<C> {
    pub key: Vec<Value>,
    pub totals: Totals<C>,
}

impl Transaction {
    /// Adds each delta to its row of `table`, and deletes the rows that have no contribution left.
    pub async fn add_to_counters<C: Counters>(
        &mut self,
        table: &str,
        key_columns: &[&str],
        deltas: Vec<RowDelta<C>>,
    ) -> Result<()> {
        if deltas.is_empty() {
            return Ok(());
        }
        let mut rows = Vec::with_capacity(deltas.len());
        let mut reduced_keys = Vec::new();
        for RowDelta { mut key, totals } in deltas {
            if totals.contribution_count < 0 {
                reduced_keys.push(key.clone());
            }
            totals.append_values(&mut key);
            rows.push(key);
        }
        let keys = key_columns.join(", ");
        let columns = Totals::<C>::list_columns();
        let additions = columns.iter().map(|name| format!("{name} = {table}.{name} + excluded.{name}")).join(", ");
        let columns = columns.join(", ");
        let upsert = format!(
            "INSERT INTO {table} ({keys}, {columns}) VALUES {{}} ON CONFLICT ({keys}) DO UPDATE SET {additions}"
        );
        self.execute_by_rows(&upsert, rows).await?;
        let delete = format!(
            "DELETE FROM {table} WHERE contribution_count = 0 AND ({keys}) IN (SELECT * FROM (VALUES {{}}) AS reduced)"
        );
        self.execute_by_rows(&delete, reduced_keys).await.map(drop)
    }
}
