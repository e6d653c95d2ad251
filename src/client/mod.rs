//! Programs that send logs to a ledger: file import and the recording proxy.

pub mod import;
pub mod proxy;
pub mod remote;
