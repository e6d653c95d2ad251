//! The lines of transcripts and of `stream-json` output.
//! Each content block of a response has its own line, and each of those lines is a copy of the call.

use super::{
    session::{ActiveSkill, Root, Session, Sessions, parse_name},
    stream_events, totals,
};
use crate::{
    domain::{
        BRANCH_TAG, CLAUDE_CODE_APP, Component, ConversationLabelKind, Digest, JoinKey, Labels, LogFormat, Micros,
        PROJECT_TAG, SKILL_TAG, SUBAGENT_TAG, TranscriptInput, VERSION_TAG, Warnings, hash_session,
    },
    formats::{
        anthropic::{BlockPayload, Message, describe_user_content, parse_response_object},
        exchange::{Exchange, ExchangeSink, Hints, Response, Unrecorded},
        json::RawObject,
        labels::parse_labels,
        project::name_project,
        timestamp::parse_timestamp_field,
    },
};

/// The tag of a subagent whose type no line shows.
const UNKNOWN_SUBAGENT: &str = "unknown";
/// The branch outside a repository, and of a detached head.
const NO_BRANCH: &str = "HEAD";

/// Passes the calls, boundaries and totals of a line to `sink`, or returns the content of a `user` line.
pub fn parse_line(
    fields: &RawObject,
    sessions: &mut Sessions,
    hints: &Hints,
    sink: &mut ExchangeSink,
) -> Option<TranscriptInput> {
    // Some versions nest a subagent's entry in a progress record of its parent.
    let progress = if fields.has_value("type", "progress") { fields.get_object("data") } else { RawObject::default() };
    let nested_entry = progress.get_object("message");
    let entry = if nested_entry.is_empty() { fields } else { &nested_entry };
    let line = Line::new(fields, &progress, entry, hints);
    line.update_session(sessions, hints);
    let result = match entry.get_text("type").unwrap_or_default().to_ascii_lowercase().as_str() {
        "user" => return line.parse_input(sessions, sink),
        "assistant" | "" => line.parse_call(sessions).map(|exchange| vec![exchange]),
        "stream_event" => line.parse_stream_event(sessions),
        "result" | "cost-state" => line.parse_totals(sessions),
        _ if entry.has_value("subtype", "compact_boundary") => {
            line.parse_boundary(sessions).map(|exchange| vec![exchange])
        }
        _ => return None,
    };
    match result {
        Ok(exchanges) => exchanges.into_iter().for_each(|exchange| sink(Ok(exchange))),
        Err(reason) => sink(Err(reason)),
    }
    None
}

struct Line<'a> {
    /// The top-level object.
    fields: &'a RawObject<'a>,
    /// The object that has the `message`: `fields`, or the one nested in a progress record.
    entry: &'a RawObject<'a>,
    at: Result<Option<Micros>, String>,
    own_session_id: Option<String>,
    /// A fork copies history into a new session. The copy belongs to the session that made the call.
    session_id: Option<String>,
    conversation: String,
    agent: String,
    branch: Option<String>,
}

impl<'a> Line<'a> {
    fn new(fields: &'a RawObject, progress: &RawObject, entry: &'a RawObject, hints: &Hints) -> Line<'a> {
        let own_session_id = fields.get_string("sessionId").or_else(|| fields.get_string("session_id"));
        let session_id = fields.get_object("forkedFrom").get_string("sessionId").or_else(|| own_session_id.clone());
        let agent = progress
            .get_string("agentId")
            .or_else(|| fields.get_string("agentId"))
            .or_else(|| fields.get_string("parent_tool_use_id"))
            .or_else(|| fields.has_value("isSidechain", "true").then(|| "sidechain".into()));
        Line {
            fields,
            entry,
            at: parse_timestamp_field(entry, "timestamp", hints.zone.as_ref()),
            conversation: fields.get_string("conversation_id").or_else(|| session_id.clone()).unwrap_or_default(),
            own_session_id,
            session_id,
            agent: agent.unwrap_or_default(),
            branch: fields.get_string("gitBranch").filter(|branch| branch != NO_BRANCH),
        }
    }

    fn update_session(&self, sessions: &mut Sessions, hints: &Hints) {
        let fields = self.fields;
        if fields.has_value("type", "summary")
            && let Some((line_id, title)) = fields.get_text("leafUuid").zip(fields.get_string("summary"))
        {
            return sessions.add_summary(&line_id, title);
        }
        let parent_call_id = fields.get_string("parentToolUseID").filter(|_| !self.agent.is_empty());
        if let Some(subagent_type) = parent_call_id.and_then(|id| sessions.find_subagent_type(Digest::from_bytes(id))) {
            sessions.add_subagent_type(&self.agent, subagent_type);
        }
        let session = sessions.get_session(&self.conversation);
        session.add_line(fields.get_text("uuid").as_deref(), self.at.clone().unwrap_or_default());
        if let Some(version) = fields.get_string("version").or_else(|| fields.get_string("claude_code_version")) {
            session.version = Some(version);
        }
        let worktree = fields.get_object("worktreeSession");
        if let Some((path, origin)) = worktree.get_text("worktreePath").zip(worktree.get_text("originalCwd")) {
            session.add_root(Root { directory: path.into(), project: name_project(&origin, hints), has_branch: true });
        }
        if let Some(directory) = fields.get_text("cwd") {
            session.enter_directory(&directory, self.branch.is_some(), hints);
        }
        if self.agent.is_empty() {
            self.update_conversation_labels(session);
        }
    }

    fn update_conversation_labels(&self, session: &mut Session) {
        session.add_label(ConversationLabelKind::Slug, self.fields.get_string("slug"));
        session.add_label(ConversationLabelKind::Project, session.project.clone());
        session.add_label(ConversationLabelKind::Branch, self.branch.clone());
        if let Some(title) = self.fields.get_string("customTitle") {
            session.set_title(title, true);
        } else if let Some(title) = self.fields.get_string("aiTitle") {
            session.set_title(title, false);
        }
    }

    /// Adds the line's time, ids and labels. Those of an exchange, which a log shipper can add, take precedence.
    fn complete_exchange(
        &self,
        mut exchange: Exchange<'static>,
        sessions: &mut Sessions,
    ) -> Result<Exchange<'static>, Unrecorded> {
        let subagent_type = self.find_subagent_type(sessions);
        let session = sessions.get_session(&self.conversation);
        let mut warnings = Warnings::new();
        let mut labels = parse_labels(self.fields, &mut warnings);
        labels.conversation.clone_from(&self.conversation);
        labels.agent.clone_from(&self.agent);
        let tags = [
            (PROJECT_TAG, session.project.clone()),
            (BRANCH_TAG, self.branch.clone()),
            (VERSION_TAG, session.version.clone()),
            (SUBAGENT_TAG, subagent_type),
            (SKILL_TAG, self.find_skill(session, &exchange.response)),
        ];
        for (name, value) in tags {
            if let Some(value) = value {
                labels.tags.entry(name.into()).or_insert(value);
            }
        }
        exchange.default_labels = Labels { app: CLAUDE_CODE_APP.into(), ..Labels::default() };
        if !self.agent.is_empty() {
            exchange.default_labels.tags.insert(SUBAGENT_TAG.into(), UNKNOWN_SUBAGENT.into());
        }
        if let Some(own_id) = self.own_session_id.as_ref().filter(|_| self.own_session_id != self.session_id) {
            exchange.join_keys.push(JoinKey::Session(hash_session(own_id)));
        }
        let logged_request_id = self.entry.get_string("requestId").or_else(|| self.entry.get_string("request_id"));
        Ok(Exchange {
            at: self.at.clone()?.or(exchange.at),
            request_id: exchange.request_id.or(logged_request_id),
            session_id: self.session_id.clone(),
            labels,
            warnings,
            ..exchange
        })
    }

    fn find_subagent_type(&self, sessions: &Sessions) -> Option<String> {
        if self.agent.is_empty() {
            return None;
        }
        let logged_type = ["attributionAgent", "subagent_type"].iter().find_map(|name| self.fields.get_string(name));
        logged_type.or_else(|| sessions.find_subagent_type(Digest::from_bytes(&self.agent)))
    }

    /// Where lines do not name their skill, one lasts from its invocation to the user's next prompt.
    fn find_skill(&self, session: &mut Session, response: &Response) -> Option<String> {
        let Response::Message(message) = response else { return None };
        let logged_skill = self.fields.get_string("attributionSkill");
        session.has_attribution |= logged_skill.is_some();
        if session.has_attribution {
            return logged_skill;
        }
        let skill = session.active_skills.get(&self.agent)?;
        (skill.message_id != message.id).then(|| skill.name.clone())
    }

    fn build_call(&self, message: Message, sessions: &mut Sessions) -> Result<Exchange<'static>, Unrecorded> {
        let session = sessions.get_session(&self.conversation);
        session.has_calls = true;
        if let Some(id) = &message.id {
            session.turn_prompt_tokens.insert(Digest::from_bytes(id), message.usage.counts.sum_prompt());
        }
        if self.agent.is_empty() {
            session.last_message_id.clone_from(&message.id);
        }
        // A stream event without its message is as little detailed as a telemetry event.
        let is_isolated = message.id.is_none() && self.entry.has_value("type", "stream_event");
        let format = if is_isolated { LogFormat::ClaudeCodeEvent } else { LogFormat::Transcript };
        let effort = self.entry.get_string("effort");
        self.complete_exchange(
            Exchange { format, effort, response: Response::Message(message), ..Exchange::default() },
            sessions,
        )
    }

    fn parse_call(&self, sessions: &mut Sessions) -> Result<Exchange<'static>, Unrecorded> {
        let body = self.entry.get_object("message");
        if body.has_value("model", "<synthetic>") || self.entry.has_value("isApiErrorMessage", "true") {
            return Err(Unrecorded::Skipped("a message that Claude Code generated without a call"));
        }
        let mut message = parse_response_object(&body)?;
        // One block does not identify the whole response. A fallback block is the exception, as billing depends on it.
        message.has_content = message.blocks.iter().any(|block| matches!(block.payload, BlockPayload::Fallback { .. }));
        let starts_agent_or_skill =
            message.blocks.iter().any(|block| matches!(block.get_tool_name(), Some("Task" | "Agent" | "Skill")));
        let exchange = self.build_call(message, sessions);
        if starts_agent_or_skill {
            self.record_tool_calls(&body, sessions);
        }
        exchange
    }

    fn record_tool_calls(&self, message: &RawObject, sessions: &mut Sessions) {
        for block in message.iter_objects("content") {
            let input = block.get_object("input");
            if let Some((id, subagent_type)) = block.get_text("id").zip(parse_name(&input, "subagent_type")) {
                sessions.add_subagent_type(&id, subagent_type);
            } else if let Some(name) = parse_name(&input, "skill").filter(|_| block.has_value("name", "Skill")) {
                let skill = ActiveSkill { name, message_id: message.get_string("id") };
                sessions.get_session(&self.conversation).active_skills.insert(self.agent.clone(), skill);
            }
        }
    }

    fn parse_stream_event(&self, sessions: &mut Sessions) -> Result<Vec<Exchange<'static>>, Unrecorded> {
        let json = self.entry.get_raw("event").unwrap_or_default();
        let message = stream_events::parse_event(json, sessions.get_session(&self.conversation), &self.agent)?;
        message.into_iter().map(|message| self.build_call(message, sessions)).collect()
    }

    fn parse_totals(&self, sessions: &mut Sessions) -> Result<Vec<Exchange<'static>>, Unrecorded> {
        if self.conversation.is_empty() {
            return Ok(Vec::new());
        }
        let totals = totals::parse_totals(self.entry, &self.conversation, sessions.get_session(&self.conversation))?;
        totals.into_iter().map(|exchange| self.complete_exchange(exchange, sessions)).collect()
    }

    fn parse_boundary(&self, sessions: &mut Sessions) -> Result<Exchange<'static>, Unrecorded> {
        let camel_case = self.entry.get_object("compactMetadata");
        let snake_case = self.entry.get_object("compact_metadata");
        let response = Response::Boundary {
            id: self.entry.get_string("uuid"),
            before: camel_case.get_count("preTokens")?.or(snake_case.get_count("pre_tokens")?),
            after: camel_case.get_count("postTokens")?.or(snake_case.get_count("post_tokens")?),
        };
        self.complete_exchange(Exchange { format: LogFormat::Transcript, response, ..Exchange::default() }, sessions)
    }

    /// `None` when a required field is absent or invalid. That is not an error, because the line is not billed.
    fn parse_input(&self, sessions: &mut Sessions, sink: &mut ExchangeSink) -> Option<TranscriptInput> {
        let message = self.entry.get_object("message");
        if message.has_field("usage") {
            sink(Err(Unrecorded::USAGE_WITHOUT_CALL));
        }
        let mut blocks = describe_user_content(message.get_raw("content")?);
        let is_summary = self.entry.has_value("isCompactSummary", "true");
        let is_generated =
            is_summary || ["isMeta", "isSynthetic"].iter().any(|name| self.entry.has_value(name, "true"));
        if !is_generated && blocks.iter().all(|block| block.component != Component::ToolResult) {
            sessions.get_session(&self.conversation).active_skills.remove(&self.agent);
        }
        if let Some(subagent_type) = blocks.iter().find_map(|block| sessions.find_subagent_type(block.tool_use_id?))
            && let Some(agent_id) = self.entry.get_object("toolUseResult").get_text("agentId")
        {
            sessions.add_subagent_type(&agent_id, subagent_type);
        }
        // The client sends the model's summary of a compacted history as a user message.
        if is_summary {
            for block in blocks.iter_mut().filter(|block| block.component == Component::UserText) {
                block.component = Component::Compaction;
            }
        }
        Some(TranscriptInput {
            id: Digest::from_bytes(self.entry.get_string("uuid")?),
            conversation: self.conversation.clone(),
            agent: self.agent.clone(),
            at: self.at.clone().ok()??,
            blocks,
        })
    }
}
