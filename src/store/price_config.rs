//! The `price_config` table: the config file whose own prices the database was last written with.

use super::{
    error::Result,
    sql::{define_row, sql},
    transaction::{ReadTransaction, WriteTransaction},
};

define_row! {
    pub struct PriceConfigRow in "price_config" {
        /// Always 0: the table has at most one row.
        id: i64,
        /// Absolute.
        path: String,
        /// Of `path` and `price_tables`. Each write transaction reads it, to detect a change.
        digest: i64,
        /// The file's models, aliases and discounts, as TOML.
        price_tables: String,
    }
}

impl ReadTransaction {
    pub async fn find_price_config(&mut self) -> Result<Option<PriceConfigRow>> {
        Ok(self.inner.fetch_all(sql!("SELECT * FROM price_config")).await?.pop())
    }
}

impl WriteTransaction {
    pub async fn save_price_config(&mut self, row: PriceConfigRow) -> Result<()> {
        self.inner.upsert_rows(vec![row]).await
    }
}
