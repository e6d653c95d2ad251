//! Records one call while the proxy forwards it.

use std::{
    mem,
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use reqwest::Url;
use serde_json::{Value, json};

use super::{
    headers::{apply_label_headers, select_recorded_headers},
    queue::UploadQueue,
    recording::{RecordedBody, Recording},
};

/// A recording in progress. Dropping it enqueues the recording, however the call ended.
pub struct Capture {
    started_at: Instant,
    envelope: Value,
    /// Shared with the request stream, which the HTTP client owns.
    request_body: Arc<Mutex<RecordedBody>>,
    response_body: RecordedBody,
    queue: Arc<UploadQueue>,
}

impl Capture {
    pub fn new(url: &Url, headers: &HeaderMap, default_app: Option<&str>, queue: Arc<UploadQueue>) -> Capture {
        let mut envelope = json!({
            "timestamp": jiff::Timestamp::now(),
            "app": default_app,
            "url": format!("{}{}", url.origin().ascii_serialization(), url.path()),
            "request_headers": select_recorded_headers(headers),
            // With `cut`, the server stores an unparsable response as a call of unknown cost instead of rejecting it.
            "cut": true,
        });
        apply_label_headers(headers, &mut envelope);
        Capture {
            started_at: Instant::now(),
            envelope,
            request_body: Arc::new(Mutex::new(RecordedBody::from_headers(headers))),
            response_body: RecordedBody::default(),
            queue,
        }
    }

    /// Returns a callback that records each chunk of the request body.
    pub fn create_request_sink(&self) -> impl Fn(&Bytes) + use<> {
        let request_body = self.request_body.clone();
        move |chunk| request_body.lock().expect("the mutex is never poisoned").append_chunk(chunk)
    }

    pub fn record_response_head(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.response_body = RecordedBody::from_headers(headers);
        self.envelope["status"] = status.as_u16().into();
        self.envelope["response_headers"] = select_recorded_headers(headers);
        self.envelope["first_byte_ms"] = self.get_elapsed_ms().into();
    }

    pub fn record_response_chunk(&mut self, chunk: &Bytes) {
        self.response_body.append_chunk(chunk);
    }

    /// A request that never reached the upstream is not billed. After any other failure, its cost is unknown.
    pub fn record_connect_error(&mut self) {
        self.envelope["status"] = StatusCode::BAD_GATEWAY.as_u16().into();
    }

    fn get_elapsed_ms(&self) -> u64 {
        self.started_at.elapsed().as_millis() as u64
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.envelope["duration_ms"] = self.get_elapsed_ms().into();
        let request_body = mem::take(&mut *self.request_body.lock().expect("the mutex is never poisoned"));
        let response_body = mem::take(&mut self.response_body);
        self.queue.enqueue_recording(Recording::new(self.envelope.take(), request_body, response_body));
    }
}
