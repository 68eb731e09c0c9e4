CREATE TABLE trend_snapshots (
    stream text NOT NULL,
    woeid bigint NOT NULL,
    window_end timestamptz NOT NULL,
    rank integer NOT NULL,
    term text NOT NULL,
    tweet_volume bigint NOT NULL,
    velocity double precision NOT NULL,
    sample_ids text[] NOT NULL,
    name text,
    volume_at_most bigint NOT NULL,
    volume_24h bigint NOT NULL,
    score double precision NOT NULL,
    baseline double precision NOT NULL,
    trending_since timestamptz,
    PRIMARY KEY (stream, woeid, window_end, rank)
) PARTITION BY RANGE (window_end);
CREATE INDEX ON trend_snapshots (woeid, md5(term), window_end);

CREATE TABLE snapshot_minutes (
    stream text NOT NULL,
    window_end timestamptz NOT NULL,
    is_text boolean NOT NULL,
    places jsonb NOT NULL,
    PRIMARY KEY (stream, window_end)
);

CREATE TABLE latest_lists (
    name_hash bigint PRIMARY KEY,
    name text NOT NULL,
    fresh_at bigint NOT NULL,
    tag bigint NOT NULL,
    json text NOT NULL
);

CREATE TABLE moderation_orders (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stream text NOT NULL,
    given_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    json text NOT NULL,
    deleted_post text
);
CREATE INDEX ON moderation_orders USING hash (deleted_post) WHERE deleted_post IS NOT NULL;

CREATE TABLE user_interest_profile (
    user_id text PRIMARY KEY,
    topic_weights jsonb NOT NULL,
    exclude_topics text[] NOT NULL,
    updated_at timestamptz NOT NULL
);
