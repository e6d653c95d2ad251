//! Runs the proxy between a mock of the API and a server, or a mock of a gateway before one.

use std::{
    path::PathBuf,
    process::Command,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, Ordering},
    },
};

use axum::{http::StatusCode, response::IntoResponse};
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{ledger::Ledger, logs::build_call, mock_server::MockServer, server::Server};

pub fn build_proxy_command(ledger: &Ledger, server_url: &str, upstream_url: &str, flags: &str) -> Command {
    ledger.build_command(&format!("proxy --listen 127.0.0.1:0 --server {server_url} --upstream {upstream_url} {flags}"))
}

pub fn start_proxy(ledger: &Ledger, server_url: &str, upstream: &MockServer, flags: &str) -> Server {
    Server::spawn(build_proxy_command(ledger, server_url, &upstream.url, flags))
}

/// Sends SIGTERM, and returns the exit code.
pub fn stop_proxy(proxy: &mut Server) -> i32 {
    proxy.send_sigterm();
    proxy.wait_for_exit().code().unwrap()
}

/// Answers each request with a new call that costs `compute_call_cost(1)`.
pub fn start_upstream() -> MockServer {
    MockServer::start(|request_index| build_call(request_index)["response"].to_string().into_response())
}

pub fn build_api_request(prompt: &str) -> Value {
    json!({"model": "claude-opus-5", "messages": [{"role": "user", "content": prompt}]})
}

/// Random letters and digits, which compress to about three quarters of their size.
pub fn generate_text(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}

/// The files under the ledger's `XDG_STATE_HOME`.
pub fn list_spool_files(ledger: &Ledger) -> Vec<PathBuf> {
    let entries = WalkDir::new(ledger.get_state_directory()).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

/// Answers 413 above a body size, and otherwise a status that can change. It keeps the logs that it acknowledges.
pub struct MockGateway {
    pub server: MockServer,
    status: Arc<AtomicU16>,
    acknowledged_log: Arc<Mutex<Vec<u8>>>,
}

impl MockGateway {
    pub fn start(status: u16, max_body_bytes: usize) -> MockGateway {
        let status = Arc::new(AtomicU16::new(status));
        let acknowledged_log = Arc::new(Mutex::new(Vec::new()));
        let shared_status = status.clone();
        let shared_log = acknowledged_log.clone();
        let server = MockServer::start_with_handler(move |_, request| {
            if request.body.len() > max_body_bytes {
                return StatusCode::PAYLOAD_TOO_LARGE.into_response();
            }
            let status = StatusCode::from_u16(shared_status.load(Ordering::SeqCst)).unwrap();
            if status != StatusCode::OK {
                return status.into_response();
            }
            let log = zstd::decode_all(&request.body[..]).unwrap();
            let record_count = memchr::memchr_iter(b'\n', &log).count();
            shared_log.lock().unwrap().extend(log);
            json!({"accepted": record_count}).to_string().into_response()
        });
        MockGateway { server, status, acknowledged_log }
    }

    pub fn set_status(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    pub fn get_log(&self) -> String {
        String::from_utf8(self.acknowledged_log.lock().unwrap().clone()).unwrap()
    }

    pub fn count_records(&self) -> usize {
        self.get_log().lines().count()
    }
}
