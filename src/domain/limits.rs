//! The limits on input. `docs/operation.md` lists them for users.

pub const MIB: usize = 1 << 20;

/// One HTTP body, as sent and after decompression. A 128 MB API request fits with its response.
pub const MAX_BODY_BYTES: usize = 256 * MIB;
/// One OTLP protobuf body. It is lower, because its conversion to JSON is several times larger.
pub const MAX_PROTOBUF_BYTES: usize = 64 * MIB;
/// One line of a file, or a file that is one JSON document, such as a HAR.
pub const MAX_FILE_RECORD_BYTES: usize = 1024 * MIB;
/// The request bodies that a server holds in memory at once, over all senders.
pub const MAX_IN_FLIGHT_BYTES: usize = 320 * MIB;
/// An index key has at most two labels, and PostgreSQL limits it to 2,704 bytes.
pub const MAX_LABEL_BYTES: usize = 1024;
pub const MAX_TAGS: usize = 64;
/// A `BIGINT` sum overflows only after 9.2 billion iterations at this limit.
pub const MAX_TOKEN_COUNT: u64 = 1_000_000_000;
/// About 116 days. A longer duration is in another unit, or is a timestamp.
pub const MAX_DURATION_MS: u64 = 10_000_000_000;
pub const MAX_ITERATIONS: usize = 10_000;
/// The blocks that are fingerprinted in one request or one response. The API accepts 100,000 messages.
pub const MAX_BLOCKS: usize = 100_000;
/// The fields that are read of one JSON object, or of an array of names and values.
pub const MAX_OBJECT_FIELDS: usize = 100_000;
/// The values of a message that is decoded. Each takes up to 200 bytes of memory.
pub const MAX_DECODED_VALUES: usize = 250_000;
/// The rejections that one response lists. The rest are only counted.
pub const MAX_LISTED_REJECTIONS: usize = 1000;

/// The blocks that are fingerprinted in `json_bytes` of JSON. Each takes far more memory than `{}` takes bytes.
pub fn compute_max_block_count(json_bytes: usize) -> usize {
    /// Less than the smallest block that the API accepts, `{"type":"text","text":"a"}`.
    const MIN_BLOCK_BYTES: usize = 24;
    /// These can have any size.
    const EXEMPT_BLOCK_COUNT: usize = 64;
    (EXEMPT_BLOCK_COUNT + json_bytes / MIN_BLOCK_BYTES).min(MAX_BLOCKS)
}
