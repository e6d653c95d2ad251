use std::time::Duration;

use reqwest::{
    blocking::{Client, RequestBuilder},
    header::HeaderMap,
    redirect,
};
use serde_json::Value;
pub use tollbook::web::list_routes;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub fn build_client() -> Client {
    // Called for its side effect: it installs the TLS provider that reqwest requires.
    tollbook::system::build_http_client(&"http://localhost".parse().unwrap()).unwrap();
    Client::builder().no_proxy().redirect(redirect::Policy::none()).timeout(REQUEST_TIMEOUT).build().unwrap()
}

pub fn send_request(request: RequestBuilder) -> HttpResponse {
    let response = request.send().unwrap();
    HttpResponse {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        body: response.bytes().unwrap().into(),
    }
}

impl HttpResponse {
    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn to_json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("the body of a {} response is not JSON: {}", self.status, self.to_text()))
    }

    /// Returns an empty string if the header is absent.
    pub fn get_header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn expect_status(self, expected: u16) -> HttpResponse {
        assert_eq!(self.status, expected, "{:.600}", self.to_text());
        self
    }
}
