//! The requests of an app. Its inputs, replies and timing depend on the seed alone, never on the settings.

use std::ops::Range;

/// TTLs in seconds.
const FIVE_MINUTES: Option<i64> = Some(300);
pub const ONE_HOUR: Option<i64> = Some(3600);
const REFRESH_INTERVAL_SECONDS: i64 = 270;
const SUMMARY_TOKENS: u64 = 900;
const TIMESTAMP_TOKENS: u64 = 12;

#[derive(Clone, Debug)]
pub struct Traffic {
    pub seed: u64,
    pub conversation_count: u64,
    /// Between the starts of conversations, in seconds.
    pub start_gap: Range<i64>,
    pub turn_count: usize,
    pub input_tokens: Range<u64>,
    pub system_tokens: u64,
    /// The conversations take turns on this many system prompts.
    pub system_count: u64,
    /// Of a document with which every conversation begins, or 0.
    pub document_tokens: u64,
    /// The percentage of turns that follow a `pause`, in seconds, instead of a short gap.
    pub pause_percent: u8,
    pub pause: Range<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub system_ttl: Option<i64>,
    /// On the first message.
    pub document_ttl: Option<i64>,
    pub message_ttl: Option<i64>,
    pub refresh_count: i64,
    /// The system prompt begins with the time and a name.
    pub has_timestamp: bool,
    /// The most messages that the client keeps.
    pub max_messages: usize,
    pub compaction: Compaction,
    pub trigger: u64,
    pub sends_summary_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compaction {
    Never,
    Threshold,
    Paused,
    OnDemand,
    /// The summary call is not in the log.
    Client,
    /// The client asks for a summary in an ordinary call, and sends it as its first message.
    Rewrite,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Block {
    /// Seeds the text.
    pub id: u64,
    pub tokens: u64,
    pub role: &'static str,
    pub is_summary: bool,
    /// Set for a system prompt with a timestamp.
    pub timestamp: Option<i64>,
}

/// One model run.
#[derive(Clone)]
pub struct Run {
    /// The system prompt first.
    pub prompt: Vec<Block>,
    /// `None` for a cache refresh.
    pub output: Option<Block>,
}

#[derive(Clone)]
pub struct Request {
    pub at: i64,
    pub conversation: u64,
    /// Empty for a client's compaction of `context_tokens`.
    pub runs: Vec<Run>,
    pub context_tokens: u64,
}

impl Traffic {
    pub fn new(seed: u64) -> Traffic {
        Traffic {
            seed,
            conversation_count: 6,
            start_gap: 30..900,
            turn_count: 12,
            input_tokens: 300..1500,
            system_tokens: 4000,
            system_count: 1,
            document_tokens: 0,
            pause_percent: 0,
            pause: 360..1500,
        }
    }

    /// In time order.
    pub(super) fn list_requests(&self, settings: &Settings) -> Vec<Request> {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let mut requests = Vec::new();
        let mut start = 0;
        for conversation in 0..self.conversation_count {
            start += rng.i64(self.start_gap.clone());
            let system_id = self.seed << 32 | (conversation % self.system_count);
            let document = Block::new(u64::MAX, self.document_tokens, "user");
            let mut client = Client {
                settings,
                system: Block::new(system_id, self.system_tokens, "system"),
                messages: if document.tokens > 0 { vec![document] } else { Vec::new() },
                conversation,
                requests: &mut requests,
            };
            let mut at = start;
            for turn_index in 0..self.turn_count {
                let input = Block::new(rng.u64(..), rng.u64(self.input_tokens.clone()), "user");
                let reply = Block::new(rng.u64(..), rng.u64(100..400), "assistant");
                let is_pause = rng.u8(..100) < self.pause_percent;
                let next_at = at + rng.i64(if is_pause { self.pause.clone() } else { 20..90 });
                client.run_turn(at, input, reply, (turn_index + 1 < self.turn_count).then_some(next_at));
                at = next_at;
            }
        }
        requests.sort_by_key(|request| request.at);
        requests
    }
}

impl Settings {
    pub const CACHED: Settings = Settings {
        system_ttl: FIVE_MINUTES,
        document_ttl: None,
        message_ttl: FIVE_MINUTES,
        refresh_count: 0,
        has_timestamp: false,
        max_messages: usize::MAX,
        compaction: Compaction::Never,
        trigger: 50_000,
        sends_summary_back: true,
    };
    pub const UNCACHED: Settings = Settings { system_ttl: None, message_ttl: None, ..Settings::CACHED };

    /// With one hour on each breakpoint that it has.
    pub fn with_one_hour(self) -> Settings {
        Settings { system_ttl: self.system_ttl.and(ONE_HOUR), message_ttl: self.message_ttl.and(ONE_HOUR), ..self }
    }
}

impl Block {
    fn new(id: u64, tokens: u64, role: &'static str) -> Block {
        Block { id, tokens, role, is_summary: false, timestamp: None }
    }
}

struct Client<'a> {
    settings: &'a Settings,
    system: Block,
    messages: Vec<Block>,
    conversation: u64,
    requests: &'a mut Vec<Request>,
}

impl Client<'_> {
    fn run_turn(&mut self, at: i64, input: Block, reply: Block, next_at: Option<i64>) {
        let settings = self.settings;
        let summary = Block { is_summary: true, ..Block::new(!input.id, SUMMARY_TOKENS, "assistant") };
        if settings.compaction == Compaction::OnDemand && self.count_tokens() > settings.trigger {
            let run = self.summarize(at - 10, summary);
            self.send(at - 10, vec![run]);
        }
        if settings.compaction == Compaction::Rewrite && self.count_tokens() > settings.trigger {
            let reply = Block { is_summary: false, ..summary };
            self.messages.push(Block::new(1 << 62, 20, "user"));
            self.send(at - 10, vec![self.build_run(at - 10, Some(reply))]);
            self.messages = vec![Block { role: "user", ..reply }, Block::new(1 << 63, 5, "assistant")];
        }
        self.messages.push(input);
        self.messages.drain(..self.messages.len().saturating_sub(settings.max_messages));
        let mut runs = Vec::new();
        let is_over_trigger = self.count_tokens() > settings.trigger;
        let history = self.messages.clone();
        match settings.compaction {
            Compaction::Threshold if is_over_trigger => {
                runs.push(self.summarize(at, summary));
                self.messages = vec![summary];
            }
            Compaction::Paused if is_over_trigger => {
                let run = self.summarize(at - 3, summary);
                self.send(at - 3, vec![run]);
            }
            Compaction::Client if is_over_trigger => {
                self.send(at - 3, Vec::new());
                self.messages = vec![summary];
            }
            _ => {}
        }
        let answer = self.build_run(at, Some(reply));
        self.send(at, [runs, vec![answer.clone()]].concat());
        for refresh_at in (1..=settings.refresh_count).map(|index| at + index * REFRESH_INTERVAL_SECONDS) {
            if next_at.is_none_or(|next_at| refresh_at < next_at) {
                self.send(refresh_at, vec![Run { output: None, ..answer.clone() }]);
            }
        }
        if !settings.sends_summary_back {
            self.messages = history;
        }
        self.messages.push(reply);
    }

    fn summarize(&mut self, at: i64, summary: Block) -> Run {
        let run = self.build_run(at, Some(summary));
        if self.settings.sends_summary_back {
            self.messages = vec![summary];
        }
        run
    }

    fn build_run(&self, at: i64, output: Option<Block>) -> Run {
        let mut system = self.system;
        if self.settings.has_timestamp {
            system = Block { tokens: system.tokens + TIMESTAMP_TOKENS, timestamp: Some(at), ..system };
        }
        Run { prompt: [&[system], self.messages.as_slice()].concat(), output }
    }

    fn count_tokens(&self) -> u64 {
        self.system.tokens + self.messages.iter().map(|block| block.tokens).sum::<u64>()
    }

    fn send(&mut self, at: i64, runs: Vec<Run>) {
        self.requests.push(Request { at, conversation: self.conversation, runs, context_tokens: self.count_tokens() });
    }
}
