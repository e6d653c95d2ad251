//! The latency that the proxy adds to a call, against a mock upstream that responds immediately.

use std::{
    io::{BufReader, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use crate::{
    http::{Connection, read_message},
    measure::{compute_percentile, measure_seconds, print_result},
    product::{Binary, Ledger},
    traffic::format_default_response,
};

const CALL_COUNT: usize = 1000;
const CALL_INTERVAL: Duration = Duration::from_millis(1);

pub fn measure_added_latency(binary: &Binary) {
    let upstream_address = start_mock_upstream();
    let ledger = Ledger::new(binary);
    let server = ledger.start_server("serve");
    let proxy =
        ledger.start_server(&format!("proxy --server http://{} --upstream http://{upstream_address}", server.address));
    for kilobytes in [2, 100] {
        let content = "word ".repeat(kilobytes * 1000 / "word ".len());
        let request = format!(r#"{{"model":"claude-opus-5","messages":[{{"role":"user","content":"{content}"}}]}}"#);
        let mut direct_connection = Connection::new(&upstream_address);
        let mut proxied_connection = Connection::new(&proxy.address);
        let mut direct_ms = Vec::new();
        let mut proxied_ms = Vec::new();
        for _ in 0..CALL_COUNT {
            direct_ms.push(measure_call_ms(&mut direct_connection, &request));
            proxied_ms.push(measure_call_ms(&mut proxied_connection, &request));
        }
        let added_ms = compute_percentile(50, &proxied_ms) - compute_percentile(50, &direct_ms);
        print_result(&format!("Proxy, added median latency, {kilobytes} KB request"), added_ms, "ms", None);
    }
}

fn measure_call_ms(connection: &mut Connection, request: &str) -> f64 {
    thread::sleep(CALL_INTERVAL);
    measure_seconds(|| connection.send_request("POST", "/v1/messages", request.as_bytes())) * 1e3
}

/// Returns the address that the mock listens on.
fn start_mock_upstream() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(|| serve_connection(socket));
        }
    });
    address
}

/// Each response is a single write, so its first and last byte arrive together.
fn serve_connection(socket: TcpStream) {
    socket.set_nodelay(true).unwrap();
    let mut socket = BufReader::new(socket);
    while read_message(&mut socket).is_some() {
        let body = format_default_response(fastrand::u64(..));
        let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        socket.get_mut().write_all(response.as_bytes()).unwrap();
    }
}
