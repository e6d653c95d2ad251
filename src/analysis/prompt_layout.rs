//! A prompt as the cache stores it: a list of prefixes, each with a cache key and a length in tokens.

use crate::domain::{Block, BlockKind, Digest, Platform, Prompt, Rate, RequestPath, Section, Segments, Tokens, Ttl};

/// The typical density of text. It is used only where no reported count covers the blocks.
pub const BYTES_PER_TOKEN: u64 = 4;
/// Added to each block's size, because an empty block still takes framing tokens.
const BLOCK_OVERHEAD_BYTES: u64 = 16;

/// The prompt from its start through one block.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prefix {
    pub key: Digest,
    /// In bytes of text. In a layout without blocks, in tokens.
    pub size: u64,
    /// The part of `size` that is in documents.
    opaque_size: u64,
    /// The number of blocks, counted as the cache's lookback counts them.
    pub lookback_position: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Breakpoint {
    pub prefix_index: usize,
    pub ttl: Ttl,
}

/// A block with its path in the request.
#[derive(Clone, Copy, Debug)]
pub struct LocatedBlock<'a> {
    pub path: RequestPath,
    pub block: &'a Block,
}

/// A prefix whose length in tokens the API reported.
#[derive(Clone, Copy, Debug, Default)]
struct CalibrationPoint {
    prefix: Prefix,
    tokens: u64,
}

#[derive(Clone, Debug, Default)]
pub struct PromptLayout<'a> {
    /// Shortest first.
    pub prefixes: Vec<Prefix>,
    /// The last block of each prefix. Empty when the log does not show the whole prompt.
    pub blocks: Vec<LocatedBlock<'a>>,
    /// Ordered by `prefix_index`.
    pub breakpoints: Vec<Breakpoint>,
    /// The index of the first block after the tools.
    pub tools_end: usize,
    /// The index of the first block after the tools and the system prompt.
    pub system_end: usize,
    /// Shortest first.
    calibration_points: Vec<CalibrationPoint>,
}

impl<'a> LocatedBlock<'a> {
    /// `None` outside the `tools` section, although `tool_use` and `tool_result` blocks name a tool too.
    pub fn get_defined_tool_name(&self) -> Option<&'a str> {
        match self.path {
            RequestPath::Tool(_) => self.block.tool_name.as_deref(),
            _ => None,
        }
    }
}

impl<'a> PromptLayout<'a> {
    /// With `summary`, lays out the prompt after the call's own compaction: the summary replaces all messages.
    pub(super) fn from_prompt(
        prompt: &'a Prompt,
        rate: &Rate,
        segments: &'a Segments,
        summary: Option<&'a Block>,
    ) -> PromptLayout<'a> {
        let platform = rate.terms.platform;
        let mut layout = PromptLayout::default();
        let mut prefix =
            Prefix { key: Digest::from_bytes(&rate.model).chain_bytes([platform as u8]), ..Prefix::default() };
        for section in [Section::Tools, Section::System, Section::Messages] {
            for (setting, value) in &prompt.settings {
                if setting.get_invalidated_section() == Some(section) {
                    prefix.key = prefix.key.chain_digest(*value);
                }
            }
            if section == Section::Messages
                && let Some(block) = summary
            {
                layout.append_block(&mut prefix, LocatedBlock { path: RequestPath::Message(0, 0), block }, platform);
                continue;
            }
            for (block_index, located) in list_effective_blocks(prompt, section, segments) {
                layout.append_block(&mut prefix, located, platform);
                let mut markers = prompt.markers.iter();
                if let Some(marker) =
                    markers.find(|marker| marker.section == section && marker.block_index == block_index)
                {
                    layout.add_trailing_breakpoint(marker.ttl);
                }
            }
            match section {
                Section::Tools => layout.tools_end = layout.prefixes.len(),
                Section::System => layout.system_end = layout.prefixes.len(),
                Section::Messages => {}
            }
        }
        if let Some(ttl) = prompt.automatic_ttl {
            layout.add_trailing_breakpoint(ttl);
        } else if summary.is_some()
            && let Some(marker) = prompt.markers.iter().rfind(|marker| marker.section == Section::Messages)
        {
            // The summary takes over the last marker of the messages that it replaces.
            layout.add_trailing_breakpoint(marker.ttl);
        }
        layout
    }

    /// A layout for a prompt that the log does not show. It has three prefixes: the parent's cache entry,
    /// the cached tokens (under `own_key`) and the whole prompt.
    pub(super) fn from_usage(
        tokens: Tokens,
        ttl: Ttl,
        own_key: Digest,
        parent_entry_key: Option<Digest>,
        new_positions: u32,
    ) -> PromptLayout<'a> {
        let inherited = Prefix { key: parent_entry_key.unwrap_or(own_key.chain_bytes("start")), ..Prefix::default() };
        let cached =
            Prefix { key: own_key, size: tokens.sum_cached(), opaque_size: 0, lookback_position: new_positions };
        let whole = Prefix { key: own_key.chain_bytes("end"), size: tokens.sum_prompt(), ..cached };

        let mut layout = PromptLayout { prefixes: vec![inherited, cached], ..PromptLayout::default() };
        if tokens.sum_cached() > 0 {
            layout.add_trailing_breakpoint(ttl);
        }
        layout.prefixes.push(whole);
        layout
    }

    /// Extends `prefix` by a block, and appends both.
    fn append_block(&mut self, prefix: &mut Prefix, located: LocatedBlock<'a>, platform: Platform) {
        let block = located.block;
        if block.kind == BlockKind::Ignored {
            return;
        }
        let size = u64::from(block.size) + BLOCK_OVERHEAD_BYTES;
        prefix.key = prefix.key.chain_digest(block.digest);
        prefix.size += size;
        if block.is_opaque {
            prefix.opaque_size += size;
        }
        // Anthropic's own API counts consecutive tool calls, or consecutive results, as one position.
        let shares_position = platform == Platform::Anthropic
            && matches!(block.kind, BlockKind::ToolUse | BlockKind::ToolResult)
            && self.blocks.last().is_some_and(|previous| previous.block.kind == block.kind);
        if !shares_position {
            prefix.lookback_position += 1;
        }
        self.prefixes.push(*prefix);
        self.blocks.push(located);
    }

    /// Adds a breakpoint to the last prefix, unless it has one.
    pub(super) fn add_trailing_breakpoint(&mut self, ttl: Ttl) {
        if self.get_marked_end() < self.prefixes.len() {
            self.breakpoints.push(Breakpoint { prefix_index: self.prefixes.len() - 1, ttl });
        }
    }

    /// Records the prefix lengths that the reported `tokens` determine. Token counts are zero until this is called.
    pub(super) fn calibrate_to_usage(&mut self, tokens: Tokens) {
        let mut points = vec![CalibrationPoint::default()];
        if tokens.write_1h > 0
            && tokens.write_5m > 0
            && let Some(breakpoint) = self.breakpoints.iter().rfind(|breakpoint| breakpoint.ttl == Ttl::OneHour)
        {
            let prefix = self.prefixes[breakpoint.prefix_index];
            points.push(CalibrationPoint { prefix, tokens: tokens.read + tokens.write_1h });
        }
        if tokens.sum_cached() > 0
            && let Some(breakpoint) = self.breakpoints.last()
        {
            let prefix = self.prefixes[breakpoint.prefix_index];
            points.push(CalibrationPoint { prefix, tokens: tokens.sum_cached() });
        }
        if let Some(&prefix) = self.prefixes.last() {
            points.push(CalibrationPoint { prefix, tokens: tokens.sum_prompt() });
        }
        self.calibration_points = points;
    }

    /// The length of a prefix: as reported at a calibration point, and interpolated by bytes between two.
    /// Where the interval has documents, its text counts at [`BYTES_PER_TOKEN`] and the documents get the rest.
    pub fn count_tokens_through(&self, prefix_index: usize) -> u64 {
        let prefix = self.prefixes[prefix_index];
        let mut intervals = self.calibration_points.array_windows();
        let Some([start, end]) =
            intervals.find(|[start, end]| prefix.size <= end.prefix.size && start.prefix.size < end.prefix.size)
        else {
            return 0;
        };
        let part = ByteCounts::from_interval(start.prefix, prefix);
        let whole = ByteCounts::from_interval(start.prefix, end.prefix);
        let interval_tokens = end.tokens - start.tokens;
        let text_tokens =
            if whole.opaque == 0 { interval_tokens } else { interval_tokens.min(whole.text / BYTES_PER_TOKEN) };
        let opaque_tokens = interval_tokens - text_tokens;
        start.tokens
            + prorate_tokens(text_tokens, part.text, whole.text)
            + prorate_tokens(opaque_tokens, part.opaque, whole.opaque)
    }

    /// Whether the API reported the number of tokens before the block at `index`.
    pub fn is_length_reported(&self, index: usize) -> bool {
        let size = self.prefixes[..index].last().map_or(0, |prefix| prefix.size);
        self.calibration_points.iter().any(|point| point.prefix.size == size)
    }

    /// The tokens before the block at `index`.
    pub fn count_tokens_before(&self, index: usize) -> u64 {
        if index == 0 { 0 } else { self.count_tokens_through(index - 1) }
    }

    /// Whether the first breakpoint is at `prefix_index`, so that no shorter prefix can explain a read.
    pub fn is_first_breakpoint(&self, prefix_index: usize) -> bool {
        self.breakpoints.first().is_some_and(|first| first.prefix_index == prefix_index)
    }

    /// The size of the whole prompt, in the unit of [`Prefix::size`].
    pub fn get_size(&self) -> u64 {
        self.prefixes.last().map_or(0, |prefix| prefix.size)
    }

    /// False when the layout was built from usage alone.
    pub fn has_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    pub fn find_prefix_index(&self, key: Digest) -> Option<usize> {
        self.prefixes.iter().rposition(|prefix| prefix.key == key)
    }

    /// The index after the last breakpoint, or 0 if there is none. The prefix up to there is the marked prefix.
    pub fn get_marked_end(&self) -> usize {
        self.breakpoints.last().map_or(0, |breakpoint| breakpoint.prefix_index + 1)
    }

    /// The digest of the summary with which the messages begin.
    pub fn get_summary_digest(&self) -> Option<Digest> {
        let first = self.blocks.get(self.system_end)?.block;
        (first.kind == BlockKind::Summary).then_some(first.digest)
    }
}

/// The bytes between two prefixes.
struct ByteCounts {
    text: u64,
    opaque: u64,
}

impl ByteCounts {
    fn from_interval(start: Prefix, end: Prefix) -> ByteCounts {
        let opaque = end.opaque_size - start.opaque_size;
        ByteCounts { text: end.size - start.size - opaque, opaque }
    }
}

fn prorate_tokens(tokens: u64, part_bytes: u64, whole_bytes: u64) -> u64 {
    (u128::from(tokens) * u128::from(part_bytes) / u128::from(whole_bytes.max(1))) as u64
}

/// The blocks of `section` that the API uses, each with its index in the section.
fn list_effective_blocks<'a>(
    prompt: &'a Prompt,
    section: Section,
    segments: &'a Segments,
) -> Vec<(u32, LocatedBlock<'a>)> {
    let chain = match section {
        Section::Tools => &prompt.tools,
        Section::System => &prompt.system,
        Section::Messages => &prompt.messages,
    };
    let mut blocks = Vec::new();
    let mut message_count = 0u32;
    let mut message_start = 0;
    for (index, block) in (0..).zip(chain.iter_blocks(segments)) {
        if block.is_message_start {
            message_count += 1;
            message_start = index;
        }
        // The API ignores the messages before the last summary.
        if section == Section::Messages && block.kind == BlockKind::Summary {
            blocks.clear();
        }
        let path = match section {
            Section::Tools => RequestPath::Tool(index),
            Section::System => RequestPath::System(index),
            Section::Messages => RequestPath::Message(message_count.saturating_sub(1), index - message_start),
        };
        blocks.push((index, LocatedBlock { path, block }));
    }
    blocks
}
