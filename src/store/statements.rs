//! Runs queries and bulk statements. In a bulk statement, `{}` stands for a list of keys or rows,
//! and must come after every `?`.

use super::{
    connection::{FromAnyRow, Row, Transaction},
    error::Result,
    sql::{Sql, TableRow, Value, repeat_with_commas, sql},
};

/// Bulk statements have a power of two of rows, up to this, so that few distinct texts are prepared.
const MAX_ROWS_PER_STATEMENT: usize = 256;

/// Expands `statement` once for each chunk of `keys`.
pub fn expand_keys<Key: Clone + Into<Value>>(statement: &Sql, keys: &[Key]) -> Vec<Sql> {
    let expand_chunk = |chunk: &[Key]| {
        let padded_count = chunk.len().next_power_of_two();
        let padded_keys = chunk.iter().cycle().take(padded_count).cloned().map(Into::into);
        Sql {
            text: statement.text.replace("{}", &repeat_with_commas("?", padded_count)),
            values: statement.values.iter().cloned().chain(padded_keys).collect(),
        }
    };
    keys.chunks(MAX_ROWS_PER_STATEMENT).map(expand_chunk).collect()
}

/// Expands `statement` once for each chunk of `rows`, which all have the same length.
pub fn expand_rows(statement: Sql, rows: Vec<Vec<Value>>) -> impl Iterator<Item = Sql> {
    let column_count = rows.first().map_or(0, Vec::len);
    let row_text = format!("({})", repeat_with_commas("?", column_count));
    let mut rows = rows.into_iter();
    std::iter::from_fn(move || {
        let row_count = 1 << rows.len().min(MAX_ROWS_PER_STATEMENT).checked_ilog2()?;
        let mut values = Vec::with_capacity(statement.values.len() + row_count * column_count);
        values.extend_from_slice(&statement.values);
        for row in rows.by_ref().take(row_count) {
            values.extend(row);
        }
        Some(Sql { text: statement.text.replace("{}", &repeat_with_commas(&row_text, row_count)), values })
    })
}

impl Transaction {
    /// Runs each statement, and maps every result row with `map_row`.
    pub async fn map_rows<T: Send>(
        &mut self,
        statements: Vec<Sql>,
        mut map_row: impl FnMut(&Row) -> Result<T> + Send,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        for statement in statements {
            self.visit_rows(statement, &mut |row| map_row(row).map(|result| results.push(result))).await?;
        }
        Ok(results)
    }

    pub async fn fetch_all<T: FromAnyRow>(&mut self, statement: Sql) -> Result<Vec<T>> {
        self.map_rows(vec![statement], Row::decode).await
    }

    /// The first column of the first row, if there is a row and the value is not NULL.
    pub async fn fetch_integer(&mut self, statement: Sql) -> Result<Option<i64>> {
        let rows: Vec<(Option<i64>,)> = self.fetch_all(statement).await?;
        Ok(rows.first().and_then(|(value,)| *value))
    }

    pub async fn fetch_by_keys<T: FromAnyRow>(
        &mut self,
        statement: Sql,
        keys: &[impl Clone + Into<Value> + Sync],
    ) -> Result<Vec<T>> {
        self.map_rows(expand_keys(&statement, keys), Row::decode).await
    }

    pub async fn fetch_by_rows<T: FromAnyRow>(&mut self, statement: Sql, rows: Vec<Vec<Value>>) -> Result<Vec<T>> {
        self.map_rows(expand_rows(statement, rows).collect(), Row::decode).await
    }

    pub async fn execute_by_keys(&mut self, statement: Sql, keys: &[impl Clone + Into<Value> + Sync]) -> Result<()> {
        for chunk in expand_keys(&statement, keys) {
            self.execute(chunk).await?;
        }
        Ok(())
    }

    /// Returns the number of changed rows.
    pub async fn execute_by_rows(&mut self, text: &str, rows: Vec<Vec<Value>>) -> Result<u64> {
        let mut changed_count = 0;
        for chunk in expand_rows(sql!(text), rows) {
            changed_count += self.execute(chunk).await?;
        }
        Ok(changed_count)
    }

    /// `conflict_clause` is empty or starts with `ON CONFLICT`. Returns the number of changed rows.
    pub async fn insert_rows<T: TableRow>(&mut self, rows: Vec<T>, conflict_clause: &str) -> Result<u64> {
        if rows.is_empty() {
            return Ok(0);
        }
        let text = format!("INSERT INTO {} ({}) VALUES {{}} {conflict_clause}", T::TABLE, T::COLUMNS.join(", "));
        self.execute_by_rows(&text, rows.into_iter().map(T::into_values).collect()).await
    }

    /// Inserts rows, and replaces those whose first column exists already.
    pub async fn upsert_rows<T: TableRow>(&mut self, rows: Vec<T>) -> Result<()> {
        let assignments: Vec<_> = T::COLUMNS[1..].iter().map(|name| format!("{name} = excluded.{name}")).collect();
        let conflict_clause = format!("ON CONFLICT ({}) DO UPDATE SET {}", T::COLUMNS[0], assignments.join(", "));
        self.insert_rows(rows, &conflict_clause).await.map(drop)
    }
}
