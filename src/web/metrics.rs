//! Prometheus metrics.

use std::{fmt, time::Duration};

use axum::http::StatusCode;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::jobs::Summary;

type Labels<const COUNT: usize> = [(&'static str, String); COUNT];

pub struct Metrics {
    registry: Registry,
    records: Family<[(&'static str, &'static str); 1], Counter>,
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    pub pending_calls: Gauge,
    pub in_flight_bytes: Gauge,
}

impl Metrics {
    pub fn new() -> Metrics {
        let mut metrics = Metrics {
            registry: Registry::with_prefix("tollbook"),
            records: Family::default(),
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
            pending_calls: Gauge::default(),
            in_flight_bytes: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("records", "Records sent to this server, by result", metrics.records.clone());
        registry.register("http_requests", "Requests by route and status", metrics.requests.clone());
        registry.register("http_request_duration_seconds", "Time to the response headers", metrics.durations.clone());
        registry.register("pending_calls", "Calls queued for analysis", metrics.pending_calls.clone());
        registry.register("in_flight_bytes", "Request bodies in memory", metrics.in_flight_bytes.clone());
        // Creates each `records` series, so that it is exported as zero before the first ingest.
        metrics.record_ingest(&Summary::default());
        metrics
    }

    pub fn record_ingest(&self, summary: &Summary) {
        for (result, count) in [
            ("accepted", summary.accepted),
            ("duplicate", summary.duplicates),
            ("rejected", summary.count_rejections()),
            ("skipped", summary.skipped.values().sum()),
        ] {
            self.records.get_or_create(&[("result", result)]).inc_by(count);
        }
    }

    pub fn record_request(&self, route: String, status: StatusCode, duration: Duration) {
        self.requests.get_or_create(&[("route", route.clone()), ("status", status.as_str().to_owned())]).inc();
        self.durations.get_or_create(&[("route", route)]).observe(duration.as_secs_f64());
    }

    pub fn encode_text(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        encode(&mut text, &self.registry)?;
        Ok(text)
    }
}
