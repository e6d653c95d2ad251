use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, http::request::Parts, response::Response};
use tokio::{net::TcpListener, runtime::Runtime};

/// A loopback HTTP server that records its requests.
pub struct MockServer {
    pub url: String,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
    _runtime: Runtime,
}

#[derive(Clone)]
pub struct RecordedRequest {
    pub head: Parts,
    pub body: Bytes,
}

impl MockServer {
    /// `build_response` receives the request's index, from 0.
    pub fn start(build_response: impl Fn(usize) -> Response + Clone + Send + Sync + 'static) -> MockServer {
        MockServer::start_with_handler(move |request_index, _| build_response(request_index))
    }

    /// `build_response` receives the request too.
    pub fn start_with_handler(
        build_response: impl Fn(usize, &RecordedRequest) -> Response + Clone + Send + Sync + 'static,
    ) -> MockServer {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let shared_requests = requests.clone();
        let handle_request = move |head: Parts, body: Bytes| async move {
            let mut requests = shared_requests.lock().unwrap();
            requests.push(RecordedRequest { head, body });
            let request_index = requests.len() - 1;
            build_response(request_index, &requests[request_index])
        };
        runtime.spawn(async { axum::serve(listener, Router::new().fallback(handle_request)).await });
        MockServer { url, requests, _runtime: runtime }
    }

    pub fn get_requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }
}
