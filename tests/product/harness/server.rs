use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command, ExitStatus, Stdio},
};

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{
    http::{HttpResponse, build_client, send_request},
    output::as_array,
    polling::wait_until,
};

/// A running `serve` or `proxy` process, which is killed on drop. `filters` parameters are query strings.
pub struct Server {
    process: Child,
    log_file: NamedTempFile,
    client: Client,
    bearer_key: Option<String>,
    pub url: String,
}

impl Server {
    pub fn spawn(mut command: Command) -> Server {
        let log_file = NamedTempFile::new().unwrap();
        let mut process = command.stdout(Stdio::piped()).stderr(log_file.reopen().unwrap()).spawn().unwrap();
        let mut first_line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut first_line).unwrap();
        let url = first_line.find("http://").map_or_default(|start| first_line[start..].trim().to_owned());
        let server = Server { process, log_file, client: build_client(), bearer_key: None, url };
        assert!(!server.url.is_empty(), "the server printed no URL: {}", server.read_log());
        server
    }

    /// Sends `key` with every later request.
    pub fn with_key(mut self, key: &str) -> Server {
        self.bearer_key = Some(key.to_owned());
        self
    }

    pub fn read_log(&self) -> String {
        std::fs::read_to_string(&self.log_file).unwrap()
    }

    pub fn get_pid(&self) -> u32 {
        self.process.id()
    }

    #[cfg(target_os = "linux")]
    pub fn read_peak_memory_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.get_pid())).unwrap();
        let kibibytes = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        kibibytes.parse::<usize>().unwrap() * 1024
    }

    pub fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        match &self.bearer_key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    pub fn send_get(&self, path: &str) -> HttpResponse {
        send_request(self.build_request(Method::GET, path))
    }

    pub fn send_post(&self, path: &str, body: impl AsRef<[u8]>) -> HttpResponse {
        send_request(self.build_request(Method::POST, path).body(body.as_ref().to_vec()))
    }

    #[track_caller]
    pub fn get_json(&self, path: &str) -> Value {
        self.send_get(path).expect_status(200).to_json()
    }

    #[track_caller]
    pub fn get_text(&self, path: &str) -> String {
        self.send_get(path).expect_status(200).to_text()
    }

    #[track_caller]
    pub fn ingest_log(&self, log: impl AsRef<[u8]>) -> Value {
        self.send_post("/api/v1/ingest", log).expect_status(200).to_json()
    }

    pub fn wait_for_analysis(&self) {
        wait_until("no call is pending analysis", || self.get_json("/healthz")["pending"] == 0);
    }

    #[track_caller]
    pub fn get_total(&self, filters: &str) -> Value {
        self.get_json(&format!("/api/v1/report?{filters}"))["total"].take()
    }

    #[track_caller]
    pub fn get_findings(&self, filters: &str) -> Vec<Value> {
        as_array(&self.get_json(&format!("/api/v1/findings?{filters}"))["findings"]).to_vec()
    }

    /// Returns one page.
    #[track_caller]
    pub fn get_conversations(&self, filters: &str) -> Vec<Value> {
        as_array(&self.get_json(&format!("/api/v1/conversations?{filters}"))["conversations"]).to_vec()
    }

    /// Follows the cursor to the last page.
    #[track_caller]
    pub fn get_calls(&self, filters: &str) -> Vec<Value> {
        let mut calls = Vec::new();
        let mut cursor = String::new();
        loop {
            let page = self.get_json(&format!("/api/v1/calls?limit=700&cursor={cursor}&{filters}"));
            calls.extend_from_slice(as_array(&page["calls"]));
            let Some(next_cursor) = page["next"].as_str() else { return calls };
            cursor = next_cursor.into();
        }
    }

    pub fn open_socket(&self) -> TcpStream {
        let address = self.url.trim_prefix("http://").split('/').next().unwrap();
        TcpStream::connect(address).unwrap()
    }

    /// Writes `request` to a socket, and returns the response's protocol and status, such as `HTTP/1.1 200`.
    pub fn send_raw_request(&self, request: &str) -> String {
        let mut socket = self.open_socket();
        socket.write_all(request.as_bytes()).unwrap();
        let mut status_line = [0; "HTTP/1.1 200".len()];
        socket.read_exact(&mut status_line).unwrap();
        String::from_utf8_lossy(&status_line).into()
    }

    pub fn send_sigterm(&self) {
        self.send_signal("TERM");
    }

    pub fn send_signal(&self, name: &str) {
        let status = Command::new("bash").args(["-c", &format!("kill -{name} {}", self.get_pid())]).status().unwrap();
        assert!(status.success());
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
