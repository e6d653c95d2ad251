//! Runs the real binary on a database of its own. With `TOLLBOOK_TEST_POSTGRES` set, that database
//! is on PostgreSQL.

mod database;
pub mod format1;
mod http;
mod ledger;
mod logs;
mod mock_server;
mod money;
mod output;
#[cfg(unix)]
pub mod pgbouncer;
mod polling;
mod proxy;
pub mod reference;
pub mod samples;
pub mod scenarios;
mod server;
pub mod snapshot;
pub mod tcp_relay;
pub mod webhook;

pub use database::*;
pub use http::*;
pub use ledger::*;
pub use logs::*;
pub use mock_server::*;
pub use money::*;
pub use output::*;
pub use polling::*;
pub use proxy::*;
pub use server::*;
