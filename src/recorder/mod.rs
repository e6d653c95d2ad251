//! Converts an exchange to a call: its billed iterations and the fingerprints of its prompt and response.
//! Recording a call does not depend on any other call.

mod api_error;
mod batch;
mod billing;
pub mod deduplicate;
mod endpoint;
mod fingerprint;
pub mod missing_output;
mod recording;
pub mod reduced;
pub mod remainder;
mod sanitize;
mod session_keys;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub use fingerprint::Fingerprinter;
pub use recording::Recorder;
