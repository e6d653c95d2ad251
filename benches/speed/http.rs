//! A minimal HTTP client. A full one would use a significant share of the cores under measurement.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::Mutex,
    thread,
};

const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_BATCH_CALLS: usize = 256;
/// This much of a body is written with the headers, so that a small request takes one system call.
const FIRST_WRITE_BODY_BYTES: usize = 8192;

pub struct Connection(BufReader<TcpStream>);

pub struct HttpMessage {
    start_line: String,
    body: String,
}

impl Connection {
    pub fn new(address: &str) -> Connection {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        Connection(BufReader::new(socket))
    }

    pub fn get_text(&mut self, path: &str) -> String {
        self.send_request("GET", path, &[])
    }

    /// Returns the response body. Panics unless the status is 200.
    pub fn send_request(&mut self, method: &str, path: &str, body: &[u8]) -> String {
        let head = format!("{method} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", body.len());
        let (body_start, body_rest) = body.split_at(body.len().min(FIRST_WRITE_BODY_BYTES));
        self.0.get_mut().write_all(&[head.as_bytes(), body_start].concat()).unwrap();
        self.0.get_mut().write_all(body_rest).unwrap();
        let response = read_message(&mut self.0).expect("the server responds");
        assert!(response.start_line.contains(" 200 "), "{path}: {} {:.400}", response.start_line, response.body);
        response.body
    }
}

/// Returns `None` once the peer has closed the connection.
pub fn read_message(socket: &mut BufReader<TcpStream>) -> Option<HttpMessage> {
    let mut head_lines = socket.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let start_line = head_lines.next()?;
    let content_length =
        head_lines.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last().unwrap_or(0);
    let mut body = String::with_capacity(content_length);
    socket.take(content_length as u64).read_to_string(&mut body).ok()?;
    Some(HttpMessage { start_line, body })
}

/// Splits a log with the same limits as the peers' scripts.
pub fn split_into_batches(log: &[u8]) -> Vec<&[u8]> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut call_count = 0;
    for newline_index in memchr::memchr_iter(b'\n', log) {
        let end = newline_index + 1;
        call_count += 1;
        if call_count == MAX_BATCH_CALLS || end - start >= MAX_BATCH_BYTES || end == log.len() {
            batches.push(&log[start..end]);
            start = end;
            call_count = 0;
        }
    }
    batches
}

/// Each connection posts the next body as soon as its previous one is acknowledged.
pub fn post_bodies(address: &str, connection_count: usize, bodies: impl Iterator<Item = impl AsRef<[u8]>> + Send) {
    let bodies = Mutex::new(bodies);
    let take_next_body = || bodies.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..connection_count {
            scope.spawn(|| {
                let mut connection = Connection::new(address);
                while let Some(body) = take_next_body() {
                    let response = connection.send_request("POST", "/api/v1/ingest", body.as_ref());
                    assert!(response.contains(r#""duplicates":0,"rejected":[]"#), "{response:.400}");
                }
            });
        }
    });
}
