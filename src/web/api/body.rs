//! Reads a request body within the limits on size, transfer rate and total memory.

use std::{
    collections::VecDeque,
    io::{self, Read},
    time::Duration,
};

use axum::{
    body::HttpBody,
    extract::Request,
    http::{HeaderMap, StatusCode, header},
};
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    domain::limits::{MAX_BODY_BYTES, MIB},
    formats::framing::{Input, decompress_input},
    web::{error::HttpError, state::BYTES_PER_PERMIT},
};

/// The longest pause between chunks, and the furthest that a sender may fall behind `MIN_BYTES_PER_SECOND`.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const MIN_BYTES_PER_SECOND: u64 = 32 * 1024;
/// How long a request waits for other requests to release body memory.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(5);
/// Smaller chunks are copied together, because each would retain its connection's whole read buffer.
const MIN_CHUNK_BYTES: usize = 4096;
const GZIP_FIRST_BYTE: u8 = 0x1f;
const ZSTD_FIRST_BYTE: u8 = 0x28;

pub struct ReceivedBody<'a> {
    /// The decompressed content.
    pub input: Input,
    pub decompressed_size: usize,
    /// Must be held until the content is stored.
    pub reservation: MemoryReservation<'a>,
}

pub async fn receive_body(request: Request, memory_permits: &Semaphore) -> Result<ReceivedBody<'_>, HttpError> {
    validate_content_encoding(request.headers())?;
    let body = request.into_body();
    validate_size(body.size_hint().lower(), "")?;

    let start_time = Instant::now();
    let mut stream = body.into_data_stream();
    let mut chunks = ChunkQueue::default();
    let mut reservation = MemoryReservation { semaphore: memory_permits, permit: None };
    let mut size = 0;
    while let Some(chunk) = timeout_at(compute_deadline(start_time, size), stream.next()).await.map_err(|_| {
        let message = format!(
            "timed out reading the request body; the minimum rate is {} KiB/s and the idle timeout is {} s",
            MIN_BYTES_PER_SECOND / 1024,
            IDLE_TIMEOUT.as_secs()
        );
        HttpError::new(StatusCode::REQUEST_TIMEOUT, message)
    })? {
        let chunk = chunk.map_err(HttpError::from_body_error)?;
        size += chunk.len();
        validate_size(size as u64, "")?;
        reservation.grow_to(size).await?;
        chunks.push_chunk(chunk);
    }
    if chunks.is_compressed() {
        size = measure_decompressed_size(chunks.clone()).await?;
        reservation.grow_to(size).await?;
    }
    let input = decompress_input(chunks).map_err(HttpError::from_body_error)?;
    Ok(ReceivedBody { input, decompressed_size: size, reservation })
}

fn validate_content_encoding(headers: &HeaderMap) -> Result<(), HttpError> {
    let encoding = headers.get(header::CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
    match encoding.as_deref() {
        None | Some(b"gzip" | b"x-gzip" | b"zstd" | b"identity") => Ok(()),
        Some(_) => Err(HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "`Content-Encoding` must be gzip or zstd")),
    }
}

/// `qualifier` follows the limit in the error message.
fn validate_size(size: u64, qualifier: &str) -> Result<(), HttpError> {
    if size <= MAX_BODY_BYTES as u64 {
        return Ok(());
    }
    let limit_mib = MAX_BODY_BYTES / MIB;
    let message = format!("the request body exceeds the limit of {limit_mib} MiB{qualifier}; send smaller batches");
    Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message))
}

/// Returns the time by which the next chunk must arrive.
fn compute_deadline(start_time: Instant, received_bytes: usize) -> Instant {
    let time_at_min_rate = start_time + Duration::from_secs(received_bytes as u64 / MIN_BYTES_PER_SECOND);
    time_at_min_rate.min(Instant::now()) + IDLE_TIMEOUT
}

/// Discards the output, so that a decompression bomb allocates no memory and stores no calls.
async fn measure_decompressed_size(chunks: ChunkQueue) -> Result<usize, HttpError> {
    let count_bytes = move || io::copy(&mut decompress_input(chunks)?.take(MAX_BODY_BYTES as u64 + 1), &mut io::sink());
    let result = tokio::task::spawn_blocking(count_bytes).await.map_err(HttpError::from_internal_error)?;
    let size = result.map_err(HttpError::from_body_error)?;
    validate_size(size, " once decompressed")?;
    Ok(size as usize)
}

/// One request's share of the body memory limit. Dropping it releases the share.
pub struct MemoryReservation<'a> {
    semaphore: &'a Semaphore,
    permit: Option<SemaphorePermit<'a>>,
}

impl MemoryReservation<'_> {
    async fn grow_to(&mut self, total_bytes: usize) -> Result<(), HttpError> {
        let held_count = self.permit.as_ref().map_or(0, SemaphorePermit::num_permits);
        let missing_count = total_bytes.div_ceil(BYTES_PER_PERMIT).saturating_sub(held_count);
        let Ok(result) = timeout(MEMORY_TIMEOUT, self.semaphore.acquire_many(missing_count as u32)).await else {
            let message = "the memory limit for in-flight request bodies is reached; retry the request";
            return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message));
        };
        let acquired = result.map_err(HttpError::from_internal_error)?;
        match &mut self.permit {
            Some(permit) => permit.merge(acquired),
            None => self.permit = Some(acquired),
        }
        Ok(())
    }
}

/// A reader over non-empty chunks that frees each chunk after reading it.
#[derive(Clone, Default)]
struct ChunkQueue(VecDeque<Bytes>);

impl ChunkQueue {
    fn push_chunk(&mut self, chunk: Bytes) {
        if let Some(last) = self.0.back_mut()
            && last.len() + chunk.len() < MIN_CHUNK_BYTES
        {
            *last = [&last[..], &chunk[..]].concat().into();
        } else if !chunk.is_empty() {
            self.0.push_back(chunk);
        }
    }

    fn is_compressed(&self) -> bool {
        self.0.front().is_some_and(|chunk| matches!(chunk[0], GZIP_FIRST_BYTE | ZSTD_FIRST_BYTE))
    }
}

impl Read for ChunkQueue {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(chunk) = self.0.front_mut() else { return Ok(0) };
        let byte_count = chunk.len().min(buffer.len());
        chunk.copy_to_slice(&mut buffer[..byte_count]);
        self.0.pop_front_if(|chunk| chunk.is_empty());
        Ok(byte_count)
    }
}
