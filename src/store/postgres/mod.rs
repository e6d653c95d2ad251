//! The code that is specific to PostgreSQL.

mod backend;
mod database;
mod options;
mod session;

pub use database::PostgresDatabase;
pub use session::PostgresSession;
