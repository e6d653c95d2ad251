//! The ingest pipeline: frames the input, parses exchanges, records calls and commits them.

use std::{
    io, mem,
    sync::{Arc, Mutex},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc, watch},
};

use super::{
    destination::{Destination, IngestError},
    ingest_options::IngestOptions,
    parser::{ParsedChunk, Parser, WeightedBatch},
    summary::Summary,
    thread::spawn_thread,
    writer::run_writer,
};
use crate::{
    formats::{
        InputContext,
        framing::{Frame, Framer},
    },
    pricing::{PriceCatalog, Pricer},
    recorder::Recorder,
    store::Store,
};

/// When this many batches wait for the writer, senders wait.
const WRITE_QUEUE_CAPACITY: usize = 256;
/// An input's calls go to the writer in batches of this weight, because a small commit costs as much as a large one.
const BATCH_WEIGHT: usize = 500;
/// The maximum weight of one input's calls that are parsed but not yet committed.
const MAX_UNCOMMITTED_WEIGHT: usize = 8000;
const MAX_PARSER_COUNT: usize = 16;

pub struct IngestOutcome {
    pub summary: Summary,
    /// The number of lines after which a longer version of the input can be resumed, if it can.
    pub resumable_line_count: Option<u64>,
    /// At the end of the input.
    pub context: InputContext,
}

#[derive(Clone)]
pub struct Ingest {
    destination: Arc<dyn Destination>,
    /// A pool with a parser for each core. `parse_permits` bounds its concurrent use.
    parsers: Arc<Mutex<Vec<Parser>>>,
    parse_permits: Arc<Semaphore>,
    parser_count: usize,
    commit_count: watch::Receiver<u64>,
}

/// Returns its parser to the pool, even after a panic.
struct PooledParser<'a> {
    parser: Option<Parser>,
    pool: &'a Mutex<Vec<Parser>>,
}

/// An input that several threads take chunks from.
struct SharedInput {
    framer: Mutex<Framer>,
    context: Mutex<InputContext>,
    options: IngestOptions,
}

struct InputChunk {
    parsed: ParsedChunk,
    is_last: bool,
    /// The next chunk needs the context of this one.
    is_sequential: bool,
}

impl Ingest {
    /// Starts the writer, which ends when the last clone is dropped.
    pub fn start(store: Store, catalog: Arc<PriceCatalog>, keep_text: bool) -> Ingest {
        let parser = Parser::new(Recorder::new(catalog.clone(), keep_text), keep_text);
        let (write_queue, requests) = mpsc::channel(WRITE_QUEUE_CAPACITY);
        let (commit_sender, commit_count) = watch::channel(0);
        spawn_thread(run_writer(store, Pricer::new(catalog), requests, commit_sender));
        Ingest { commit_count, ..Ingest::new(Arc::new(write_queue), parser) }
    }

    /// For a destination that prices the calls itself.
    pub fn with_destination(destination: Arc<dyn Destination>, keep_text: bool) -> Ingest {
        Ingest::new(destination, Parser::new(Recorder::without_prices(keep_text), keep_text))
    }

    fn new(destination: Arc<dyn Destination>, parser: Parser) -> Ingest {
        let parser_count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_PARSER_COUNT);
        Ingest {
            destination,
            parsers: Arc::new(Mutex::new(vec![parser; parser_count])),
            parse_permits: Arc::new(Semaphore::new(parser_count)),
            parser_count,
            commit_count: watch::channel(0).1,
        }
    }

    /// The value changes with every commit.
    pub fn subscribe_to_commits(&self) -> watch::Receiver<u64> {
        self.commit_count.clone()
    }

    /// Returns when every valid record of the input is committed.
    pub async fn ingest_input(
        &self,
        framer: Framer,
        context: InputContext,
        options: IngestOptions,
    ) -> Result<IngestOutcome, IngestError> {
        // Moving a small input to another thread takes longer than parsing it.
        let mut is_inline = framer.is_small();
        let input = Arc::new(SharedInput { framer: Mutex::new(framer), context: Mutex::new(context), options });
        let mut parse_tasks = FuturesUnordered::new();
        let mut write_tasks = FuturesUnordered::new();
        let mut summary = Summary::default();
        let mut next_output = WeightedBatch::default();
        let mut input_error = None;
        let mut has_more = true;
        let mut uncommitted_weight = 0;
        // Most inputs are one chunk, so more threads start only after the first.
        let mut max_concurrency = 1;
        loop {
            while has_more && parse_tasks.len() < max_concurrency && uncommitted_weight < MAX_UNCOMMITTED_WEIGHT {
                parse_tasks.push(self.parse_next_chunk(input.clone(), is_inline));
                is_inline = false;
            }
            if next_output.weight >= BATCH_WEIGHT || (parse_tasks.is_empty() && next_output.weight > 0) {
                write_tasks.push(self.write_batch(mem::take(&mut next_output), &input.options));
            }
            tokio::select! {
                Some(parsed) = parse_tasks.next() => match parsed? {
                    Ok(InputChunk { parsed, is_last, is_sequential }) => {
                        summary.add_summary(parsed.summary);
                        has_more &= !is_last;
                        max_concurrency = if is_sequential { 1 } else { self.parser_count + 1 };
                        uncommitted_weight += parsed.output.weight;
                        next_output.weight += parsed.output.weight;
                        next_output.batch.append(parsed.output.batch);
                    }
                    Err(error) => {
                        input_error = Some(error);
                        has_more = false;
                    }
                },
                Some(written) = write_tasks.next() => {
                    let (batch_summary, weight) = written?;
                    summary.add_summary(batch_summary);
                    uncommitted_weight -= weight;
                }
                else => break,
            }
        }
        if let Some(error) = input_error {
            return Err(IngestError::Input(error, Box::new(summary)));
        }
        let resumable_line_count = input.framer.lock().map_err(|_| IngestError::Stopped)?.get_resumable_line_count();
        let context = mem::take(&mut *input.context.lock().map_err(|_| IngestError::Stopped)?);
        Ok(IngestOutcome { summary, resumable_line_count, context })
    }

    async fn parse_next_chunk(
        &self,
        input: Arc<SharedInput>,
        is_inline: bool,
    ) -> Result<io::Result<InputChunk>, IngestError> {
        let permit = self.parse_permits.clone().acquire_owned().await.map_err(|_| IngestError::Stopped)?;
        let ingest = self.clone();
        let parse_chunk = move || {
            let _permit = permit;
            let mut framer = input.framer.lock().expect("framing does not panic");
            let frames = match framer.read_chunk() {
                Ok(frames) => frames,
                Err(error) => return Ok(Err(error)),
            };
            let is_last = framer.is_done();
            let lock_context = || input.context.lock().expect("parsing does not panic");
            let mut shared_context = Some(lock_context()).filter(|context| !context.is_empty());
            drop(framer);
            let mut new_context = InputContext::default();
            let context = shared_context.as_deref_mut().unwrap_or(&mut new_context);
            let parsed = ingest.parse_frames(frames, context, &input.options, is_inline)?;
            let is_sequential = !context.is_empty();
            if !new_context.is_empty() {
                *lock_context() = new_context;
            }
            Ok(Ok(InputChunk { parsed, is_last, is_sequential }))
        };
        if is_inline {
            return parse_chunk();
        }
        tokio::task::spawn_blocking(parse_chunk).await.map_err(|_| IngestError::Stopped)?
    }

    /// Requires a parse permit. Unless `is_inline`, it blocks to commit an output that grows too large.
    fn parse_frames(
        &self,
        frames: Vec<Frame>,
        context: &mut InputContext,
        options: &IngestOptions,
        is_inline: bool,
    ) -> Result<ParsedChunk, IngestError> {
        let parser = self.parsers.lock().expect("the lock is never poisoned").pop();
        let mut pooled = PooledParser { parser, pool: &self.parsers };
        let parser = pooled.parser.as_mut().expect("the pool has a parser for each permit");
        let mut flushed_summary = Summary::default();
        let mut write_error = None;
        let mut chunk = parser.parse_frames(frames, context, options, &mut |output| {
            if is_inline {
                return;
            }
            let output = mem::take(output);
            if write_error.is_none() {
                match Handle::current().block_on(self.write_batch(output, options)) {
                    Ok((summary, _)) => flushed_summary.add_summary(summary),
                    Err(error) => write_error = Some(error),
                }
            }
        });
        if let Some(error) = write_error {
            return Err(error);
        }
        chunk.summary.add_summary(flushed_summary);
        Ok(chunk)
    }

    /// Returns the batch's summary and its weight.
    async fn write_batch(
        &self,
        output: WeightedBatch,
        options: &IngestOptions,
    ) -> Result<(Summary, usize), IngestError> {
        Ok((self.destination.write_batch(output.batch, options).await?, output.weight))
    }
}

impl Drop for PooledParser<'_> {
    fn drop(&mut self) {
        self.pool.lock().expect("the lock is never poisoned").extend(self.parser.take());
    }
}
