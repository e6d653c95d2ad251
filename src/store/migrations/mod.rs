//! Data migrations, which need Rust code. `schema.rs` has already applied the SQL migrations.

mod format1;

pub use format1::{MigrationProgress, MigrationStage};
