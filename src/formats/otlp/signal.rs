/// The kind of telemetry in an export request.
#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Traces,
    Logs,
    Metrics,
}
