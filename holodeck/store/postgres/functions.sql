-- Today's functions, which replace the older ones whenever the format changes.
-- A write is a function, so that it is one statement and one round trip.

DROP FUNCTION IF EXISTS
    holodeck.insist_on_disk, holodeck.lock_blobs, holodeck.append, holodeck.bury,
    holodeck.add_words, holodeck.walk_listing, holodeck.find_words;

-- Writes

-- Have this transaction on disk before it is acknowledged, even where that is not the default.
CREATE FUNCTION holodeck.insist_on_disk() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- Keeps one of an owner's journals from bringing a blob just as another lets it go.
CREATE FUNCTION holodeck.lock_blobs(_agent text, _owner text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext(_agent), hashtext(_owner))
$$;

-- Whether the batch is stored. _blobs has the digest, start and size of each piece of _contents.
-- _added has each row's table, order and value in hex, and _removed its table and order.
CREATE FUNCTION holodeck.append(
    _agent text, _owner text, _kind text, _id text, _expected bigint, _nonce bigint,
    _body bytea, _title bytea, _at float8, _replaces boolean, _status text,
    _blobs text[], _contents bytea, _added text[], _removed text[],
    _cost float8, _up integer, _down integer
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _journal bigint;
    _blob bigint;
BEGIN
    PERFORM holodeck.insist_on_disk();
    IF _expected = 0 THEN
        INSERT INTO holodeck.journals
            (agent, owner, kind, id, seq, title, status, created_at, updated_at, cost, up, down)
        VALUES (_agent, _owner, _kind, _id, 1, _title, _status, _at, _at, _cost, _up, _down)
        ON CONFLICT DO NOTHING RETURNING number INTO _journal;
    ELSE
        UPDATE holodeck.journals
        SET seq = seq + 1, title = _title, status = _status, cost = _cost, up = _up, down = _down,
            updated_at = _at, created_at = coalesce(created_at, _at)
        WHERE (agent, owner, kind, id, seq) = (_agent, _owner, _kind, _id, _expected)
        RETURNING number INTO _journal;
    END IF;
    IF _journal IS NULL THEN
        RETURN EXISTS (
            SELECT FROM holodeck.journals JOIN holodeck.batches ON journal = number
            WHERE (agent, owner, kind, id) = (_agent, _owner, _kind, _id)
            AND batches.seq = _expected + 1 AND nonce = _nonce
        );
    END IF;

    IF _replaces THEN
        DELETE FROM holodeck.batches WHERE journal = _journal;
    END IF;
    INSERT INTO holodeck.batches VALUES (_journal, _expected + 1, _nonce, _body);
    IF _kind = 'session' THEN
        INSERT INTO holodeck.unindexed VALUES (_journal, _agent, _owner, _expected)
        ON CONFLICT DO NOTHING;
    END IF;
    FOR i IN 1 .. cardinality(_blobs) BY 3 LOOP
        PERFORM holodeck.lock_blobs(_agent, _owner);
        SELECT number INTO _blob FROM holodeck.blobs
        WHERE (agent, owner, digest) = (_agent, _owner, _blobs[i]);
        IF NOT FOUND THEN
            INSERT INTO holodeck.blobs (agent, owner, digest, content) VALUES (
                _agent, _owner, _blobs[i],
                substr(_contents, _blobs[i + 1]::int + 1, _blobs[i + 2]::int)
            ) RETURNING number INTO _blob;
        END IF;
        INSERT INTO holodeck.blob_users VALUES (_journal, _blob) ON CONFLICT DO NOTHING;
    END LOOP;
    FOR i IN 1 .. cardinality(_added) BY 3 LOOP
        INSERT INTO holodeck.rows
        VALUES (_agent, _added[i], _added[i + 1], _journal, decode(_added[i + 2], 'hex'))
        ON CONFLICT (agent, "table", "order", journal) DO UPDATE SET value = excluded.value;
    END LOOP;
    FOR i IN 1 .. cardinality(_removed) BY 2 LOOP
        DELETE FROM holodeck.rows
        WHERE (agent, "table", "order", journal) = (_agent, _removed[i], _removed[i + 1], _journal);
    END LOOP;
    RETURN true;
END $$;

-- Whether the journal is deleted. A null _expected goes with any seq.
CREATE FUNCTION holodeck.bury(
    _agent text, _owner text, _kind text, _id text, _expected bigint, _nonce bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _journal bigint;
    _seq bigint;
    _deleted_by bigint;
    _blob bigint;
BEGIN
    PERFORM holodeck.insist_on_disk();
    SELECT number, seq, deleted_by INTO _journal, _seq, _deleted_by FROM holodeck.journals
    WHERE (agent, owner, kind, id) = (_agent, _owner, _kind, _id) FOR UPDATE;
    IF _deleted_by = _nonce THEN
        RETURN true;
    ELSIF _expected <> coalesce(_seq, 0) THEN
        RETURN false;
    END IF;

    UPDATE holodeck.journals
    SET seq = seq + 1, title = NULL, status = NULL, created_at = NULL, updated_at = NULL,
        cost = 0, up = 0, down = 0, deleted_by = _nonce
    WHERE number = _journal;
    DELETE FROM holodeck.batches WHERE journal = _journal;
    DELETE FROM holodeck.rows WHERE journal = _journal;
    DELETE FROM holodeck.words WHERE journal = _journal;
    DELETE FROM holodeck.unindexed WHERE journal = _journal;
    FOR _blob IN DELETE FROM holodeck.blob_users WHERE journal = _journal RETURNING blob LOOP
        PERFORM holodeck.lock_blobs(_agent, _owner);
        DELETE FROM holodeck.blobs WHERE number = _blob
        AND NOT EXISTS (SELECT FROM holodeck.blob_users WHERE blob = _blob);
    END LOOP;
    RETURN true;
END $$;

-- Adds the words of a session's batches after _after and up to _seq, unless someone else has.
-- Each part but the first also has the lexeme _split.
CREATE FUNCTION holodeck.add_words(
    _agent text, _owner text, _id text, _after bigint, _seq bigint,
    _words text[], _replace boolean, _split text
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _journal bigint;
    _latest bigint;
    _part integer;
    _is_full boolean;
BEGIN
    -- The lock keeps an append from finding the note just before it is removed.
    SELECT number, seq INTO _journal, _latest FROM holodeck.journals
    WHERE (agent, owner, kind, id) = (_agent, _owner, 'session', _id) FOR UPDATE;
    IF _seq = _latest THEN
        DELETE FROM holodeck.unindexed WHERE journal = _journal AND after = _after;
    ELSE
        UPDATE holodeck.unindexed SET after = _seq WHERE journal = _journal AND after = _after;
    END IF;
    IF NOT FOUND THEN
        RETURN;
    ELSIF _replace THEN
        DELETE FROM holodeck.words WHERE journal = _journal;
    END IF;

    -- A tsvector holds 1 MB, and 2,500 words take at most 420 kB.
    FOR i IN 1 .. cardinality(_words) BY 2500 LOOP
        SELECT part, octet_length(lexemes::text) > 600000 INTO _part, _is_full
        FROM holodeck.words WHERE journal = _journal ORDER BY part DESC LIMIT 1;
        _part := coalesce(_part + _is_full::int, 0);
        INSERT INTO holodeck.words VALUES (_journal, _part, array_to_tsvector(
            _words[i : i + 2499] || CASE WHEN _part > 0 THEN ARRAY[_split] END
        )) ON CONFLICT (journal, part) DO UPDATE SET lexemes = words.lexemes || excluded.lexemes;
    END LOOP;
END $$;

-- Search

-- Of the first _depth sessions in an owner's listing, the first _limit that have every term.
-- A null _status goes with any. The two cases are apart, so that each has its own index.
CREATE FUNCTION holodeck.walk_listing(
    _agent text, _owner text, _terms tsquery[], _status text, _since float8,
    _at float8, _id text, _depth bigint, _limit integer
) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT number FROM ((
            SELECT number FROM holodeck.journals
            WHERE (agent, owner, kind) = (_agent, _owner, 'session')
            AND _status IS NULL AND title IS NOT NULL
            AND updated_at >= _since AND (updated_at, id) < (_at, _id)
            ORDER BY updated_at DESC, id DESC LIMIT _depth
        ) UNION ALL (
            SELECT number FROM holodeck.journals
            WHERE (agent, owner, kind, status) = (_agent, _owner, 'session', _status)
            AND updated_at >= _since AND (updated_at, id) < (_at, _id)
            ORDER BY updated_at DESC, id DESC LIMIT _depth
        )) AS listed WHERE (
            SELECT count(DISTINCT place) FROM holodeck.words
            JOIN unnest(_terms) WITH ORDINALITY AS terms (term, place) ON ts_match_vq(lexemes, term)
            WHERE journal = number
        ) = cardinality(_terms) LIMIT _limit
    );
END $$;

-- Sessions that have every term, among which are the first _limit of the listing's.
-- _likely matches a part of each such session, and few others.
CREATE FUNCTION holodeck.find_words(
    _agent text, _owner text, _terms tsquery[], _likely tsquery, _status text, _since float8,
    _at float8, _id text, _limit integer, _few integer
) RETURNS bigint[] LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _found bigint[] := holodeck.walk_listing(
        _agent, _owner, _terms, _status, _since, _at, _id, _few / 4, _limit
    );
BEGIN
    -- Common words fill the page from the top of the listing, however long that is.
    IF cardinality(_found) BETWEEN 2 AND _limit - 1 THEN
        _found := holodeck.walk_listing(
            _agent, _owner, _terms, _status, _since, _at, _id, _few * 10, _limit
        );
    END IF;
    IF cardinality(_found) = _limit THEN
        RETURN _found;
    END IF;
    _found := ARRAY(SELECT journal FROM holodeck.words WHERE lexemes @@ _likely LIMIT _few + 1);
    -- Many matches lie close enough together to walk on. Few are sorted by the caller.
    IF cardinality(_found) > _few THEN
        RETURN holodeck.walk_listing(
            _agent, _owner, _terms, _status, _since, _at, _id, NULL, _limit
        );
    END IF;
    RETURN ARRAY(
        SELECT DISTINCT number FROM unnest(_found) AS number WHERE (
            SELECT count(DISTINCT place) FROM holodeck.words
            JOIN unnest(_terms) WITH ORDINALITY AS terms (term, place) ON ts_match_vq(lexemes, term)
            WHERE journal = number
        ) = cardinality(_terms)
    );
END $$;
