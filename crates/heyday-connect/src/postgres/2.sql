ALTER TABLE trend_snapshots ADD COLUMN insight jsonb NOT NULL DEFAULT '{}';

CREATE OR REPLACE FUNCTION put_snapshot(text, timestamptz, boolean, jsonb, numeric, jsonb, bigint, jsonb)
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

CREATE TABLE alert_episodes (
    rule text,
    item_hash bigint,
    folder text NOT NULL,
    over_at timestamptz NOT NULL,
    PRIMARY KEY (rule, item_hash)
);
