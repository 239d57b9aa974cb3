//! Every statement that the log sends to PostgreSQL. `$1` is the log's id. Each can be repeated.

/// How far a log is in its life, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Its groups are being copied in.
    Filling,
    Open,
    /// Its groups are being copied out.
    Sealed,
    /// Its row stays, to tell those who still have it open.
    Discarded,
}

impl State {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Filling => "filling",
            Self::Open => "open",
            Self::Sealed => "sealed",
            Self::Discarded => "discarded",
        }
    }

    pub(super) fn named(name: &str) -> Self {
        let known = [Self::Filling, Self::Open, Self::Sealed];
        known.into_iter().find(|state| state.name() == name).unwrap_or(Self::Discarded)
    }
}

/// Whatever the server's defaults. A plan that was made while a table was small must use its index.
pub(super) const SETTINGS: &str = "
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply'
        ELSE 'on' END, false);
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '60s';
    SET lock_timeout = 0;
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET jit = off";

/// The first test spares a role the right to create, and the lock keeps two from creating at once.
pub(super) const CREATE_TABLES: &str = "
    DO $$ BEGIN
        IF to_regclass('fulmar_logs') IS NULL OR to_regclass('fulmar_groups') IS NULL THEN
            PERFORM pg_advisory_xact_lock(hashtext('fulmar_logs'));
            CREATE TABLE IF NOT EXISTS fulmar_logs (
                id bigint PRIMARY KEY,
                database text NOT NULL,
                state text NOT NULL DEFAULT 'filling',
                trimmed_version bigint NOT NULL DEFAULT 0,
                last_version bigint NOT NULL DEFAULT 0,
                epoch bigint NOT NULL DEFAULT 0,
                contender text NOT NULL DEFAULT '',
                holder text NOT NULL DEFAULT '',
                expires_at timestamptz
            ) WITH (fillfactor = 20);
            CREATE TABLE IF NOT EXISTS fulmar_groups (
                log bigint,
                first_version bigint,
                epoch bigint NOT NULL,
                header bytea NOT NULL,
                payload bytea NOT NULL,
                PRIMARY KEY (log, first_version)
            );
            -- Compressing would take longer than the rest of an append.
            ALTER TABLE fulmar_groups ALTER payload SET STORAGE EXTERNAL;
        END IF;
    END $$";

pub(super) const CREATE_LOG: &str =
    "INSERT INTO fulmar_logs (id, database) VALUES ($1, $2) ON CONFLICT DO NOTHING";

pub(super) const HEAD: &str = "
    SELECT state, epoch, contender, holder,
           extract(epoch FROM expires_at - clock_timestamp())::float8
    FROM fulmar_logs WHERE id = $1";

pub(super) const TAKE_EPOCH: &str = "
    UPDATE fulmar_logs
    SET epoch = $2::bigint, state = $3, contender = $4::text, holder = $5,
        expires_at = clock_timestamp() + make_interval(secs => $6)
    WHERE id = $1 AND epoch = $2::bigint - 1 AND state = 'open'
        AND (contender = $4::text OR (expires_at > clock_timestamp()) IS NOT TRUE)
    RETURNING 1";

/// Ends the session that has locked the log's row and waits for its client.
pub(super) const EVICT: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE wait_event = 'ClientRead' AND usename = current_user
        AND backend_xid = (SELECT xmax FROM fulmar_logs WHERE id = $1)";

pub(super) const RENEW: &str = "
    UPDATE fulmar_logs SET expires_at = clock_timestamp() + make_interval(secs => $3)
    WHERE id = $1 AND epoch = $2 AND expires_at IS NOT NULL
    RETURNING 1";

pub(super) const RELEASE: &str =
    "UPDATE fulmar_logs SET expires_at = NULL WHERE id = $1 AND epoch = $2";

pub(super) const APPEND: &str = "
    WITH head AS (
        UPDATE fulmar_logs SET last_version = $4
        WHERE id = $1 AND epoch = $2 AND last_version = $3::bigint - 1
        RETURNING id, epoch
    )
    INSERT INTO fulmar_groups SELECT id, $3::bigint, epoch, $5::bytea, $6::bytea FROM head
    RETURNING 1";

/// It writes, because a commit whose session was ended may not have reached the standby yet.
pub(super) const READ_BACK: &str = "
    UPDATE fulmar_logs SET epoch = epoch WHERE id = $1
    RETURNING (SELECT epoch FROM fulmar_groups WHERE log = $1 AND first_version = $2),
              trimmed_version";

/// The log's bounds, with each group after `$2` that begins within `$3` bytes, or alone.
pub(super) const READ: &str = "
    SELECT state, trimmed_version, last_version, header, payload
    FROM fulmar_logs LEFT JOIN (
        SELECT header, payload,
               sum(octet_length(payload)) OVER (ORDER BY first_version ROWS UNBOUNDED PRECEDING)
                   - octet_length(payload) AS bytes_before
        FROM (SELECT * FROM fulmar_groups WHERE log = $1 AND first_version > $2
              ORDER BY first_version LIMIT 4096) AS later
    ) AS measured ON bytes_before < $3
    WHERE id = $1";

/// The first version and the bytes of the groups between each two of the versions in `$2`.
pub(super) const SIZES: &str = "
    SELECT min(first_version), sum(octet_length(payload) + 256)::bigint FROM fulmar_groups
    WHERE log = $1 AND first_version >= ($2::bigint[])[1]
        AND first_version < ($2::bigint[])[cardinality($2::bigint[])]
    GROUP BY width_bucket(first_version, $2::bigint[])";

pub(super) const TRIM: &str =
    "UPDATE fulmar_logs SET trimmed_version = greatest(trimmed_version, $2) WHERE id = $1";

/// A few at a time, to keep within the time limit. It gives the last one's version.
pub(super) const DELETE: &str = "
    WITH chosen AS (
        SELECT max(first_version) AS through FROM (
            SELECT first_version FROM fulmar_groups
            WHERE log = $1 AND first_version > $2 AND first_version <= $3
            ORDER BY first_version LIMIT 1024
        ) AS oldest
    ), deleted AS (
        DELETE FROM fulmar_groups
        WHERE log = $1 AND first_version > $2 AND first_version <= (SELECT through FROM chosen)
    )
    SELECT through FROM chosen";

pub(super) const BEGIN_FILLING: &str = "
    UPDATE fulmar_logs
    SET trimmed_version = greatest(trimmed_version, $2), last_version = greatest(last_version, $2)
    WHERE id = $1 AND state = 'filling'";

pub(super) const FILL: &str = "
    WITH head AS (
        UPDATE fulmar_logs SET last_version = greatest(last_version, $2)
        WHERE id = $1 AND state = 'filling'
        RETURNING id
    )
    INSERT INTO fulmar_groups
    SELECT id, first_version, 0, header, payload
    FROM head, unnest($3::bigint[], $4::bytea[], $5::bytea[]) AS new(first_version, header, payload)
    ON CONFLICT DO NOTHING";

pub(super) const OPEN: &str =
    "UPDATE fulmar_logs SET state = 'open' WHERE id = $1 AND state = 'filling'";

pub(super) const DISCARD: &str = "UPDATE fulmar_logs SET state = 'discarded' WHERE id = $1";
