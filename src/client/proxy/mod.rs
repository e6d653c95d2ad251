//! Forwards an app's traffic to one upstream, unchanged and unbuffered, and records its Messages calls.

mod backup;
mod capture;
mod headers;
mod queue;
mod record;
mod recording;
mod server;
mod spool;
mod uploader;
mod usage_only;

pub use server::{ProxySettings, run_proxy};
