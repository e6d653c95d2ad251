-- One schema for SQLite and PostgreSQL. Three words in braces differ between them.
-- Times are microseconds since the epoch. Each `body` is a packed Rust value, named beside it.

-- One row. Writers take turns by locking it.
CREATE TABLE state (
    next_id BIGINT NOT NULL,
    rates BIGINT NOT NULL
);
INSERT INTO state VALUES (1, 0);

-- Rows are added, never edited.
CREATE TABLE rates (
    id {KEY},
    model TEXT NOT NULL,
    body {BYTES} NOT NULL -- Rate
);

CREATE TABLE calls (
    id {KEY}, -- never reused: a call that changes gets a new one
    at BIGINT NOT NULL,
    rank BIGINT NOT NULL,
    app BIGINT NOT NULL, -- digest of the name
    end_user BIGINT, -- the same
    mask BIGINT NOT NULL, -- a few bits for each label, to pass over most other calls unread
    conversation BIGINT,
    link BIGINT, -- how a later call without a conversation id finds this one
    body {BYTES} NOT NULL -- the ids of its rates, then Call
);
CREATE INDEX calls_by_time ON calls (at, rank, mask);
CREATE INDEX calls_by_app ON calls (app, at);
CREATE INDEX calls_by_user ON calls (end_user, at) WHERE end_user IS NOT NULL;
CREATE INDEX calls_by_conversation ON calls (conversation, at) WHERE conversation IS NOT NULL;
CREATE INDEX calls_by_link ON calls (link, at) WHERE link IS NOT NULL;

CREATE TABLE identities (
    key BIGINT NOT NULL, -- digest of a message id, a request id, or else the content
    shape BIGINT NOT NULL, -- tells apart the many calls of a gateway that reuses one id
    call_id BIGINT NOT NULL,
    PRIMARY KEY (key, shape, call_id)
) {CLUSTERED};

-- Runs of block fingerprints, addressed by content and shared between calls.
CREATE TABLE segments (
    id {KEY},
    previous BIGINT,
    body {BYTES} NOT NULL -- Segment
);

-- Filled only under --keep-text.
CREATE TABLE texts (
    id {KEY},
    body {BYTES} NOT NULL -- UTF-8
);

CREATE TABLE access_keys (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL,
    hash TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL
);

CREATE TABLE sessions (
    hash TEXT PRIMARY KEY,
    key_hash TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- Each alert that was ever due, so that none fires twice.
CREATE TABLE alerts (
    name TEXT PRIMARY KEY,
    message TEXT NOT NULL,
    raised_at BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    next_try_at BIGINT -- null once delivered or given up
);

-- How far `tollbook import` has read each file.
CREATE TABLE imports (
    path {KEY}, -- digest
    body {BYTES} NOT NULL -- Bookmark
);

-- Everything below is derived from the calls; `tollbook rebuild` makes it anew.

CREATE TABLE analyses (
    call_id {KEY},
    codes BIGINT NOT NULL,
    awaits BIGINT, -- a link under which an older call could change this row
    body {BYTES} NOT NULL -- Analysis
);
CREATE INDEX analyses_by_awaited_link ON analyses (awaits) WHERE awaits IS NOT NULL;

-- Stretches of an app's calls that wait for analysis.
CREATE TABLE work (
    id {KEY},
    app BIGINT NOT NULL,
    from_at BIGINT NOT NULL,
    from_rank BIGINT NOT NULL,
    to_at BIGINT NOT NULL,
    calls BIGINT NOT NULL
);
CREATE INDEX work_by_app ON work (app, from_at);

-- Counts an app's rounds of analysis, so that of two at once only one commits.
CREATE TABLE rounds (
    app {KEY},
    round BIGINT NOT NULL
);

CREATE TABLE conversations (
    id {KEY},
    key BIGINT NOT NULL UNIQUE, -- digest of the name
    name TEXT NOT NULL,
    app TEXT NOT NULL,
    mask BIGINT NOT NULL,
    kind BIGINT NOT NULL, -- the part of the mask that is of apps and models
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    cost_band BIGINT NOT NULL, -- rounded hard, so that its index grows in a few places, not at random
    cost BIGINT NOT NULL, -- microdollars, for sorting only
    avoidable BIGINT NOT NULL, -- the same
    compactions BIGINT NOT NULL,
    body {BYTES} NOT NULL -- ConversationTotals
);
CREATE INDEX conversations_by_time ON conversations (last_at);
-- It holds all that filters and a search look at, so that they pass over other rows unread.
CREATE INDEX conversations_by_cost ON conversations (cost_band, last_at, first_at, mask, kind, name, app);
CREATE INDEX conversations_by_calls ON conversations (calls);
CREATE INDEX conversations_by_avoidable ON conversations (avoidable, last_at, first_at, mask) WHERE avoidable > 0;
CREATE INDEX conversations_by_compactions ON conversations (compactions, last_at, first_at, mask) WHERE compactions > 0;

-- The highest values that conversations of some apps and models ever had. A filtered ranking starts there.
CREATE TABLE peaks (
    kind {KEY},
    cost_band BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    avoidable BIGINT NOT NULL,
    compactions BIGINT NOT NULL,
    duration BIGINT NOT NULL
);

-- Sums for each UTC month, day and quarter-hour: of all calls, of those with each user and tag, and
-- of those with each combination of two or more.
CREATE TABLE rollups (
    owner TEXT NOT NULL, -- '', 'user', 'tag.NAME' or '*'
    span BIGINT NOT NULL, -- Span
    start BIGINT NOT NULL, -- in quarter-hours since the epoch
    value TEXT NOT NULL, -- of a combination, its digest
    mask BIGINT NOT NULL, -- of a combination, its labels' bits
    body {BYTES} NOT NULL, -- a combination's labels, then cells of app, rate, topic and counts
    PRIMARY KEY (owner, span, start, value, mask)
);
