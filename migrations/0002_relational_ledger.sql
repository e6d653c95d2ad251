-- Format 2. The words in braces differ between SQLite and PostgreSQL.
-- Times are microseconds since the Unix epoch. An absent label is the empty string.

-- `src/store/migrations/format1` copies these tables into the new ones, and then drops them.
ALTER TABLE state RENAME TO format1_state;
ALTER TABLE rates RENAME TO format1_rates;
ALTER TABLE calls RENAME TO format1_calls;
ALTER TABLE identities RENAME TO format1_identities;
ALTER TABLE segments RENAME TO format1_segments;
ALTER TABLE conversations RENAME TO format1_conversations;
ALTER TABLE analyses RENAME TO format1_analyses;

-- One row. A write transaction locks it first.
CREATE TABLE state (
    -- The next id for a call, a conversation or a queue entry. Ids are never reused.
    next_id BIGINT NOT NULL,
    -- NULL when the migration from format 1 is complete.
    migration_stage TEXT,
    -- The last key that the stage has copied.
    migration_cursor BIGINT,
    -- Random. By it, `import --server` notices that a server has another database.
    ledger_id BIGINT NOT NULL
);
INSERT INTO state VALUES (1, 'segments', NULL, {RANDOM});

-- Rows are never updated. Prices are exact decimals: dollars per million tokens, or per search.
-- They are NULL for a model without a price.
CREATE TABLE rates (
    id {KEY},
    model TEXT NOT NULL,
    platform TEXT NOT NULL,
    region TEXT NOT NULL,
    is_batch BOOLEAN NOT NULL,
    is_fast BOOLEAN NOT NULL,
    is_priority BOOLEAN NOT NULL,
    is_long_context BOOLEAN NOT NULL,
    effective_from TEXT,
    input_price TEXT,
    cache_write_5m_price TEXT,
    cache_write_1h_price TEXT,
    cache_read_price TEXT,
    output_price TEXT,
    web_search_price TEXT,
    input_list_price TEXT,
    cache_write_5m_list_price TEXT,
    cache_write_1h_list_price TEXT,
    cache_read_list_price TEXT,
    output_list_price TEXT,
    web_search_list_price TEXT,
    min_cacheable_tokens BIGINT,
    strips_thinking BOOLEAN NOT NULL,
    default_effort TEXT
);

-- At most one row: the config file whose own prices the database was last written with.
CREATE TABLE price_config (
    id {KEY},
    path TEXT NOT NULL,
    digest BIGINT NOT NULL,
    price_tables TEXT NOT NULL -- TOML, which running writers load when the digest changes
);

-- Calls with equal tags share a tag set. Its id is the hash of the tags, or 0 for none.
CREATE TABLE tags (
    tag_set_id BIGINT NOT NULL,
    name {LABEL} NOT NULL,
    value {LABEL} NOT NULL,
    PRIMARY KEY (tag_set_id, name)
) {CLUSTERED};

-- A call that changes is deleted and inserted with a new id.
CREATE TABLE calls (
    id {KEY},
    at BIGINT NOT NULL,
    rank BIGINT NOT NULL, -- orders calls with the same `at`
    app {LABEL} NOT NULL,
    end_user {LABEL} NOT NULL,
    tag_set_id BIGINT NOT NULL,
    conversation_id BIGINT, -- NULL until analysis has derived a conversation that the log does not name
    is_conversation_logged BOOLEAN NOT NULL,
    agent TEXT NOT NULL,
    label_priorities TEXT, -- JSON, for the labels that came from a flag or from another copy
    time_source TEXT NOT NULL,
    time_priority BIGINT, -- for a logged time that came from another copy
    format TEXT NOT NULL,
    status TEXT NOT NULL, -- a `boundary` or a `total` is not a call, and has no iterations
    confidence TEXT NOT NULL,
    assumptions TEXT NOT NULL, -- separated by commas
    message_id TEXT,
    request_id TEXT,
    digest BIGINT NOT NULL,
    link BIGINT, -- the key by which a later call without a conversation id finds this one
    logged_model TEXT,
    deployment TEXT,
    logged_region TEXT NOT NULL,
    is_region_assumed BOOLEAN NOT NULL,
    rate_id BIGINT NOT NULL, -- of the model that answered
    web_searches BIGINT NOT NULL,
    duration_ms BIGINT,
    first_byte_ms BIGINT,
    fingerprints {BYTES} NOT NULL -- versioned: the blocks of the prompt and of the response, and join keys
);
CREATE INDEX calls_at_idx ON calls (at, rank);
CREATE INDEX calls_app_idx ON calls (app, at);
CREATE INDEX calls_end_user_idx ON calls (end_user, at) WHERE end_user <> '';
CREATE INDEX calls_conversation_idx ON calls (conversation_id, at) WHERE conversation_id IS NOT NULL;
CREATE INDEX calls_link_idx ON calls (link, at) WHERE link IS NOT NULL;

-- Where the top-level `usage` differs from the only iteration, it is an extra row of the kind `top_level`,
-- which is not billed.
CREATE TABLE iterations (
    call_id BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    kind TEXT NOT NULL,
    logged_model TEXT, -- NULL when it ran on the call's model
    rate_id BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    cache_write_5m_tokens BIGINT NOT NULL,
    cache_write_1h_tokens BIGINT NOT NULL,
    cache_read_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    web_searches BIGINT NOT NULL, -- the call's searches, on its last billed iteration of the model that answered
    is_billed BOOLEAN NOT NULL,
    refusal_category TEXT,
    PRIMARY KEY (call_id, ordinal)
) {CLUSTERED};

-- For the calls with the status `failed`.
CREATE TABLE call_errors (
    call_id {KEY},
    http_status BIGINT,
    error_type TEXT NOT NULL,
    fault TEXT,
    path TEXT
);

-- For the calls with the status `boundary`: a client's record of a compaction.
CREATE TABLE boundaries (
    call_id {KEY},
    tokens_before BIGINT,
    tokens_after BIGINT
);

-- For the calls with the status `total`: a client's sum over a session or an agent's run, for one model.
CREATE TABLE usage_totals (
    call_id {KEY},
    record_id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    scope BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    cache_read_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    cache_write_5m_tokens BIGINT NOT NULL, -- the parts of `cache_write_tokens` whose TTL is known
    cache_write_1h_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    web_searches BIGINT NOT NULL,
    has_turn_ttls BOOLEAN NOT NULL,
    turn_prompt_tokens BIGINT,
    last_message_id TEXT,
    started_at BIGINT
);

-- The keys by which copies of a call are found, and the calls and totals of a scope.
CREATE TABLE identities (
    key BIGINT NOT NULL, -- the hash of an id or else of the content, or a join key
    prompt_tokens BIGINT NOT NULL, -- narrows the search where a gateway gives many calls one id
    call_id BIGINT NOT NULL,
    PRIMARY KEY (key, prompt_tokens, call_id)
) {CLUSTERED};

-- Runs of block fingerprints, addressed by content and shared between calls.
CREATE TABLE segments (
    id {KEY},
    previous_id BIGINT,
    is_attributed BOOLEAN NOT NULL, -- every block has a component
    blocks {BYTES} NOT NULL -- versioned
);

-- The user messages and tool results of transcripts, which have no request bodies.
CREATE TABLE transcript_inputs (
    id {KEY},
    conversation {LABEL} NOT NULL,
    agent TEXT NOT NULL,
    at BIGINT NOT NULL,
    blocks {BYTES} NOT NULL -- versioned
);
CREATE INDEX transcript_inputs_conversation_idx ON transcript_inputs (conversation, at);

-- The slug, project, branches and title of a transcript's conversation.
CREATE TABLE conversation_labels (
    id {KEY}, -- the hash of the next three columns
    conversation {LABEL} NOT NULL,
    kind TEXT NOT NULL,
    value TEXT NOT NULL,
    lowercase_value TEXT NOT NULL, -- SQLite can convert only ASCII
    at BIGINT NOT NULL
);
CREATE INDEX conversation_labels_conversation_idx ON conversation_labels (conversation);

-- How far `tollbook import` has read each file.
CREATE TABLE bookmarks (
    path_digest {KEY},
    size BIGINT NOT NULL,
    modified_at BIGINT NOT NULL,
    is_clean BOOLEAN NOT NULL,
    was_settled BOOLEAN NOT NULL,
    resume_offset BIGINT,
    resume_line_count BIGINT NOT NULL,
    resume_sample_digest BIGINT NOT NULL,
    flags_digest BIGINT NOT NULL,
    file_id BIGINT, -- finds the bookmark of a file that was renamed
    parser_digest BIGINT NOT NULL,
    prefix_digest BIGINT,
    rejections TEXT -- JSON
);

-- What `tollbook import` needs to recognize the copies of a deleted call. A call has a row for each identity key.
CREATE TABLE tombstones (
    id {KEY}, -- the hash of the other columns
    key BIGINT NOT NULL,
    format TEXT NOT NULL,
    logged_at BIGINT,
    prompt_tokens BIGINT,
    usage_digest BIGINT
);
CREATE INDEX tombstones_key_idx ON tombstones (key);

-- The remaining tables are derived from the calls. `tollbook rebuild` fills them again.

CREATE TABLE analyses (
    call_id {KEY},
    awaited_link BIGINT, -- the arrival of an older call with this link key can change the result
    awaited_at BIGINT, -- with `awaited_link`, the time of the call
    parent_at BIGINT, -- with `awaited_link`, the time of the parent that was found
    result {BYTES} NOT NULL -- versioned
);
CREATE INDEX analyses_awaited_link_idx ON analyses (awaited_link, awaited_at) WHERE awaited_link IS NOT NULL;

-- The calls that sent a prefix which other conversations can share. `key` is a hash of the app and the prefix.
CREATE TABLE prefix_uses (
    key BIGINT NOT NULL,
    at BIGINT NOT NULL,
    call_id BIGINT NOT NULL,
    PRIMARY KEY (key, at, call_id)
) {CLUSTERED};

-- A call's miss cause, the codes of its findings, and `compacted`.
CREATE TABLE call_codes (
    call_id BIGINT NOT NULL,
    code TEXT NOT NULL,
    PRIMARY KEY (call_id, code)
) {CLUSTERED};

-- Time ranges in which an app's calls were added, changed or removed.
CREATE TABLE analysis_queue (
    id {KEY},
    app {LABEL} NOT NULL,
    from_at BIGINT NOT NULL,
    from_rank BIGINT NOT NULL,
    to_at BIGINT NOT NULL,
    call_count BIGINT NOT NULL
);
CREATE INDEX analysis_queue_app_idx ON analysis_queue (app, from_at);

-- The number of committed analysis rounds of each app. Of two concurrent rounds, only one commits.
CREATE TABLE analysis_rounds (
    app {LABEL} PRIMARY KEY,
    round BIGINT NOT NULL
);

-- A conversation is identified by its app and its name. Its lifetime totals are upper bounds for
-- its totals in any period and under any filter, so a ranking can stop early.
CREATE TABLE conversations (
    id {KEY},
    name {LABEL} NOT NULL,
    app {LABEL} NOT NULL,
    -- No call is outside this range. Removing a call does not narrow it.
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    -- The value that all of its calls share, or -1.
    sole_model_digest BIGINT NOT NULL,
    sole_user_digest BIGINT NOT NULL,
    sole_tag_set_id BIGINT NOT NULL,
    contribution_count BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    compactions BIGINT NOT NULL,
    -- Whole nanodollars, rounded up, for ranking only. Unlike a BIGINT, they cannot overflow.
    cost_nanos DOUBLE PRECISION NOT NULL,
    avoidable_nanos DOUBLE PRECISION NOT NULL
);
CREATE UNIQUE INDEX conversations_name_idx ON conversations (name, app);
CREATE INDEX conversations_cost_idx
    ON conversations (sole_model_digest, cost_nanos, id, first_at, last_at, sole_user_digest, sole_tag_set_id, app, name);
CREATE INDEX conversations_calls_idx ON conversations (calls, id, first_at, last_at);
CREATE INDEX conversations_avoidable_idx
    ON conversations (avoidable_nanos, id, first_at, last_at, sole_model_digest, sole_user_digest, sole_tag_set_id, app, name)
    WHERE avoidable_nanos > 0;
CREATE INDEX conversations_compactions_idx
    ON conversations (compactions, id, first_at, last_at, sole_model_digest, sole_user_digest, sole_tag_set_id, app, name)
    WHERE compactions > 0;
CREATE INDEX conversations_last_at_idx ON conversations (last_at, id, first_at);
CREATE INDEX conversations_multi_day_idx ON conversations (last_at, id, first_at) WHERE last_at - first_at > 86400000000;

-- Rollups hold the sums of `src/domain/metrics.rs` for UTC buckets of time.
--   grain               0: by app; 1: by app and tags; 2: by app, tags and user. Each call is in all three.
--   span                0: month; 1: day; 2: quarter-hour.
--   contribution_count  The row is deleted when this reaches 0.
-- An exact amount is three columns, which are summed separately: dollars + nanos / 10^9 + attos / 10^18.

CREATE TABLE spend_rollups (
    grain BIGINT NOT NULL, span BIGINT NOT NULL, start BIGINT NOT NULL,
    end_user {LABEL} NOT NULL, app {LABEL} NOT NULL, tag_set_id BIGINT NOT NULL, rate_id BIGINT NOT NULL,
    contribution_count BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    cache_write_5m_tokens BIGINT NOT NULL,
    cache_write_1h_tokens BIGINT NOT NULL,
    cache_read_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    web_searches BIGINT NOT NULL,
    hidden_input_tokens BIGINT NOT NULL,
    hidden_cache_write_5m_tokens BIGINT NOT NULL,
    hidden_cache_write_1h_tokens BIGINT NOT NULL,
    hidden_cache_read_tokens BIGINT NOT NULL,
    hidden_output_tokens BIGINT NOT NULL,
    compactions BIGINT NOT NULL,
    failed_calls BIGINT NOT NULL,
    incomplete_calls BIGINT NOT NULL,
    assumed_calls BIGINT NOT NULL,
    unpriced_calls BIGINT NOT NULL,
    transcript_calls BIGINT NOT NULL,
    PRIMARY KEY (grain, span, start, end_user, app, tag_set_id, rate_id)
) {CLUSTERED};

CREATE TABLE cache_rollups (
    grain BIGINT NOT NULL, span BIGINT NOT NULL, start BIGINT NOT NULL,
    end_user {LABEL} NOT NULL, app {LABEL} NOT NULL, tag_set_id BIGINT NOT NULL, rate_id BIGINT NOT NULL,
    outcome {LABEL} NOT NULL,
    cause {LABEL} NOT NULL,
    placements {LABEL} NOT NULL,
    ttls {LABEL} NOT NULL,
    contribution_count BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    prompt_tokens BIGINT NOT NULL,
    read_tokens BIGINT NOT NULL,
    missed_tokens BIGINT NOT NULL,
    cost_dollars BIGINT NOT NULL, cost_nanos BIGINT NOT NULL, cost_attos BIGINT NOT NULL,
    miss_cost_dollars BIGINT NOT NULL, miss_cost_nanos BIGINT NOT NULL, miss_cost_attos BIGINT NOT NULL,
    write_premium_dollars BIGINT NOT NULL, write_premium_nanos BIGINT NOT NULL, write_premium_attos BIGINT NOT NULL,
    PRIMARY KEY (grain, span, start, end_user, app, tag_set_id, rate_id, outcome, cause, placements, ttls)
) {CLUSTERED};

CREATE TABLE finding_rollups (
    grain BIGINT NOT NULL, span BIGINT NOT NULL, start BIGINT NOT NULL,
    end_user {LABEL} NOT NULL, app {LABEL} NOT NULL, tag_set_id BIGINT NOT NULL, rate_id BIGINT NOT NULL,
    code {LABEL} NOT NULL,
    path {LABEL} NOT NULL,
    contribution_count BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    miss_cost_dollars BIGINT NOT NULL, miss_cost_nanos BIGINT NOT NULL, miss_cost_attos BIGINT NOT NULL,
    PRIMARY KEY (grain, span, start, end_user, app, tag_set_id, rate_id, code, path)
) {CLUSTERED};

CREATE TABLE compaction_rollups (
    grain BIGINT NOT NULL, span BIGINT NOT NULL, start BIGINT NOT NULL,
    end_user {LABEL} NOT NULL, app {LABEL} NOT NULL, tag_set_id BIGINT NOT NULL, rate_id BIGINT NOT NULL,
    kind {LABEL} NOT NULL,
    contribution_count BIGINT NOT NULL,
    compactions BIGINT NOT NULL,
    break_even_count BIGINT NOT NULL,
    turns_to_break_even BIGINT NOT NULL,
    interval_count BIGINT NOT NULL,
    interval_turns BIGINT NOT NULL,
    interval_tokens BIGINT NOT NULL,
    summary_cost_dollars BIGINT NOT NULL, summary_cost_nanos BIGINT NOT NULL, summary_cost_attos BIGINT NOT NULL,
    cache_rebuild_cost_dollars BIGINT NOT NULL, cache_rebuild_cost_nanos BIGINT NOT NULL, cache_rebuild_cost_attos BIGINT NOT NULL,
    saved_dollars BIGINT NOT NULL, saved_nanos BIGINT NOT NULL, saved_attos BIGINT NOT NULL,
    PRIMARY KEY (grain, span, start, end_user, app, tag_set_id, rate_id, kind)
) {CLUSTERED};

-- One row for each conversation, UTC day, user, tag set and rate.
CREATE TABLE conversation_rollups (
    conversation_id BIGINT NOT NULL, start BIGINT NOT NULL,
    end_user {LABEL} NOT NULL, tag_set_id BIGINT NOT NULL, rate_id BIGINT NOT NULL,
    contribution_count BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    prompt_tokens BIGINT NOT NULL,
    read_tokens BIGINT NOT NULL,
    compactions BIGINT NOT NULL,
    uncertain_calls BIGINT NOT NULL,
    cost_dollars BIGINT NOT NULL, cost_nanos BIGINT NOT NULL, cost_attos BIGINT NOT NULL,
    avoidable_dollars BIGINT NOT NULL, avoidable_nanos BIGINT NOT NULL, avoidable_attos BIGINT NOT NULL,
    PRIMARY KEY (conversation_id, start, end_user, tag_set_id, rate_id)
) {CLUSTERED};

-- A row for each billed iteration. `docs/sql.md` describes the columns.
CREATE VIEW line_items AS
SELECT
    {TIMESTAMP} AS at,
    c.at AS at_micros,
    NULLIF(c.app, '') AS app,
    NULLIF(c.end_user, '') AS end_user,
    v.name AS conversation,
    c.tag_set_id,
    c.id AS call_id,
    c.message_id,
    c.confidence,
    i.kind,
    r.model,
    coalesce(i.logged_model, c.logged_model) AS logged_model,
    i.rate_id,
    i.input_tokens,
    i.cache_write_5m_tokens,
    i.cache_write_1h_tokens,
    i.cache_read_tokens,
    i.output_tokens,
    i.web_searches,
    coalesce(
        (i.input_tokens * CAST(r.input_price AS NUMERIC)
            + i.cache_write_5m_tokens * CAST(r.cache_write_5m_price AS NUMERIC)
            + i.cache_write_1h_tokens * CAST(r.cache_write_1h_price AS NUMERIC)
            + i.cache_read_tokens * CAST(r.cache_read_price AS NUMERIC)
            + i.output_tokens * CAST(r.output_price AS NUMERIC)) * 0.000001
            + coalesce(i.web_searches * CAST(f.web_search_price AS NUMERIC), 0),
        NULLIF(i.web_searches, 0) * CAST(f.web_search_price AS NUMERIC)
    ) AS cost_usd,
    coalesce(
        (i.input_tokens * CAST(r.input_list_price AS NUMERIC)
            + i.cache_write_5m_tokens * CAST(r.cache_write_5m_list_price AS NUMERIC)
            + i.cache_write_1h_tokens * CAST(r.cache_write_1h_list_price AS NUMERIC)
            + i.cache_read_tokens * CAST(r.cache_read_list_price AS NUMERIC)
            + i.output_tokens * CAST(r.output_list_price AS NUMERIC)) * 0.000001
            + coalesce(i.web_searches * CAST(f.web_search_list_price AS NUMERIC), 0),
        NULLIF(i.web_searches, 0) * CAST(f.web_search_list_price AS NUMERIC)
    ) AS list_usd
FROM calls c
JOIN iterations i ON i.call_id = c.id AND i.is_billed
JOIN rates r ON r.id = i.rate_id
JOIN rates f ON f.id = c.rate_id
LEFT JOIN conversations v ON v.id = c.conversation_id
UNION ALL
-- The search fees of a call that has no billed iteration to carry them.
SELECT
    {TIMESTAMP}, c.at, NULLIF(c.app, ''), NULLIF(c.end_user, ''), v.name, c.tag_set_id, c.id, c.message_id,
    c.confidence, 'web_search', f.model, c.logged_model, c.rate_id, 0, 0, 0, 0, 0, c.web_searches,
    c.web_searches * CAST(f.web_search_price AS NUMERIC),
    c.web_searches * CAST(f.web_search_list_price AS NUMERIC)
FROM calls c
JOIN rates f ON f.id = c.rate_id
LEFT JOIN conversations v ON v.id = c.conversation_id
WHERE c.web_searches > 0 AND NOT EXISTS (SELECT 1 FROM iterations i WHERE i.call_id = c.id AND i.web_searches > 0);

-- One row. No server posts an alert before this time.
CREATE TABLE webhook_state (
    paused_until BIGINT NOT NULL
);
INSERT INTO webhook_state VALUES (0);
