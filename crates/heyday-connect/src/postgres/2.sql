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
    insight jsonb NOT NULL DEFAULT '{}',
    PRIMARY KEY (stream, woeid, window_end, rank)
) PARTITION BY RANGE (window_end);
CREATE INDEX ON trend_snapshots (woeid, md5(term), window_end);

CREATE TABLE snapshot_minutes (
    stream text NOT NULL,
    window_end timestamptz NOT NULL,
    is_text boolean NOT NULL,
    places jsonb NOT NULL,
    total numeric NOT NULL,
    recounted_at bigint NOT NULL,
    reconciled jsonb NOT NULL,
    revision integer NOT NULL DEFAULT 0,
    written_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (stream, window_end)
);

-- The replica that claims the minute writes its rows.
CREATE FUNCTION put_snapshot(text, timestamptz, boolean, jsonb, numeric, jsonb, bigint, jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO snapshot_minutes AS known VALUES ($1, $2, $3, $4, $5, $7, $8)
    ON CONFLICT (stream, window_end) DO UPDATE
    SET (is_text, places, total, recounted_at, reconciled, revision, written_at)
        = ($3, $4, $5, $7, $8, known.revision + 1, now())
    WHERE (known.recounted_at, known.total) < ($7, $5);
    IF FOUND THEN
        DELETE FROM trend_snapshots
        WHERE (stream, window_end) = ($1, $2) AND woeid = ANY (ARRAY(SELECT jsonb_object_keys($4)::bigint));
        INSERT INTO trend_snapshots
        SELECT $1, woeid, $2, rank, term, tweet_volume, velocity, sample_ids, name,
            volume_at_most, volume_24h, score, baseline, trending_since, coalesce(insight, '{}')
        FROM jsonb_populate_recordset(NULL::trend_snapshots, $6);
    END IF;
END
$$;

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

CREATE TABLE alert_episodes (
    rule text,
    item_hash bigint,
    folder text NOT NULL,
    over_at timestamptz NOT NULL,
    PRIMARY KEY (rule, item_hash)
);
