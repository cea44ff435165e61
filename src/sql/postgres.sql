-- leasehold's fence for PostgreSQL 12 or later: leasehold_raise, leasehold_check and leasehold_save.
-- This is one statement. It may be run again, and by several processes at once.
--
-- 1. A checked transaction has its fence's row locked FOR SHARE, so a raise cannot commit before
--    that transaction ends. This alone makes the fence safe. The rest keeps a raise from waiting.
-- 2. Each raise gives the fence a new id, so an id stands for one name and one token.
-- 3. A checked transaction shares the advisory lock (table, id), by which a raise finds it.
-- 4. A raise holds the advisory lock (table, -id). That keeps other raises apart, and turns new
--    checks away.
DO $install$
DECLARE
  version constant integer := 1;
  own_path constant text := current_setting('search_path');
  home text;
  installed integer;
BEGIN
  -- 'leasehol' in ASCII.
  PERFORM pg_advisory_xact_lock(x'6c656173'::integer, x'65686f6c'::integer);
  -- A second fence on the same path would not keep the first one's holders out.
  home := coalesce(
    (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('leasehold_fences')),
    quote_ident(current_schema())
  );
  installed := substring(obj_description(to_regclass('leasehold_fences'), 'pg_class') FROM 'version (\d+)');
  -- An earlier release replaces nothing, and a role that owns none of it may run this too.
  IF installed > version OR installed = version
    AND to_regclass(home || '.leasehold_checkpoints') IS NOT NULL
    AND 5 = (
      SELECT count(*)
      FROM unnest(ARRAY[
        'raise(text, bigint)', 'check(text, bigint)', 'save(text, bigint, text)',
        'enter(text, bigint, boolean)', 'evict(integer, integer, bigint)'
      ]) AS signature
      JOIN pg_proc ON pg_proc.oid = to_regprocedure(home || '.leasehold_' || signature)
      WHERE 'search_path=' || home || ', pg_temp' = ANY (proconfig)
    )
  THEN
    RETURN;
  END IF;
  -- Another process has installed it all since this transaction's snapshot, which hides it above.
  IF to_regclass('leasehold_fences') NOT IN (SELECT oid FROM pg_class) THEN
    RETURN;
  END IF;

  IF home IS NULL THEN
    RAISE invalid_schema_name USING MESSAGE = 'leasehold: the search_path has no schema to install in';
  END IF;
  -- The functions keep this path, so that they find their tables whatever the caller's is. They
  -- avoid table scans, which would make SERIALIZABLE transactions of different fences conflict.
  PERFORM set_config('search_path', home || ', pg_temp', true);

  CREATE TABLE IF NOT EXISTS leasehold_fences (
    name text COLLATE "C" PRIMARY KEY,
    token bigint NOT NULL,
    id integer GENERATED ALWAYS AS IDENTITY (CYCLE) UNIQUE
  );
  -- Apart from the token, so that a save does not wait for the holder's other transactions.
  CREATE TABLE IF NOT EXISTS leasehold_checkpoints (
    name text COLLATE "C" PRIMARY KEY REFERENCES leasehold_fences ON DELETE CASCADE,
    checkpoint text
  );
  EXECUTE format('COMMENT ON TABLE leasehold_fences IS %L', 'leasehold, version ' || version);

  -- Internal. Takes an advisory lock, and ends the connections that keep it for 100 ms. It spares
  -- a raise whose token is no lower. It waits for what it cannot end, up to the lock_timeout.
  CREATE OR REPLACE FUNCTION leasehold_evict(class integer, key integer, token bigint)
  RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
  DECLARE
    -- 'lhtokens' in ASCII. It keeps the locks that show a token away from the application's own.
    mask constant bigint := x'6c68746f6b656e73'::bigint;
    own_timeout constant text := current_setting('lock_timeout');
    give_up constant timestamptz := clock_timestamp() + nullif(own_timeout, '0')::interval;
    cancel constant timestamptz :=
      clock_timestamp() + nullif(current_setting('statement_timeout'), '0')::interval;
    picked text[];
    has_evicted boolean := false;
    victim integer;
  BEGIN
    -- Until it commits, this is how other raises learn this one's token. It is locked as one number
    -- and as two halves, so that no lock of the application passes for a token.
    PERFORM pg_advisory_xact_lock_shared(token # mask),
      pg_advisory_xact_lock_shared(((token # mask) >> 32)::integer, (token # mask)::bit(32)::integer);
    IF pg_try_advisory_xact_lock(class, key) THEN
      RETURN;
    END IF;
    LOOP
      -- pg_locks is read once, so that all parts see the same moment.
      WITH locks AS MATERIALIZED (
        SELECT l.* FROM pg_locks l JOIN pg_database d ON d.oid = l.database
        WHERE d.datname = current_database() AND l.locktype = 'advisory' AND l.granted
      )
      SELECT array_agg(holder.virtualtransaction) INTO picked
      FROM locks holder
      WHERE (holder.classid, holder.objid, holder.objsubid) = (class::oid, key::oid, 2)
        AND holder.pid <> pg_backend_pid()
        AND (holder.mode = 'ShareLock' OR token > (
          SELECT max((shown.classid::bigint << 32 | shown.objid::bigint) # mask)
          FROM locks shown JOIN locks halves USING (pid, classid, objid, mode)
          WHERE (pid, mode, shown.objsubid, halves.objsubid) = (holder.pid, 'ShareLock', 1, 2)
        ));
      BEGIN
        PERFORM set_config('lock_timeout', '100ms', true);
        PERFORM pg_advisory_xact_lock(class, key);
        PERFORM set_config('lock_timeout', own_timeout, true);
        RETURN;
      EXCEPTION WHEN lock_not_available THEN
        -- A backend that finds both timeouts due reports the first, and forgets the other.
        IF clock_timestamp() > cancel THEN
          RAISE query_canceled USING
            MESSAGE = 'leasehold: another transaction kept the fence for longer than the statement_timeout';
        END IF;
        IF has_evicted AND clock_timestamp() > give_up THEN
          RAISE lock_not_available USING
            MESSAGE = 'leasehold: another transaction kept the fence for longer than the lock_timeout',
            HINT = 'Give every loader the same role, or grant pg_signal_backend.';
        END IF;
      END;
      -- Only those that are still in the same transaction: a pooler may have passed the others on.
      FOR victim IN
        SELECT l.pid FROM pg_locks l
        WHERE l.locktype = 'advisory' AND l.granted AND l.virtualtransaction = ANY (picked)
          AND (l.classid, l.objid, l.objsubid) = (class::oid, key::oid, 2)
      LOOP
        BEGIN
          PERFORM pg_terminate_backend(victim);
        EXCEPTION WHEN insufficient_privilege THEN
          NULL;
        END;
      END LOOP;
      has_evicted := true;
    END LOOP;
  END $$;

  -- Internal. Keeps the token the latest until the transaction ends, or fails.
  CREATE OR REPLACE FUNCTION leasehold_enter(name text, token bigint, yields_to_a_raise boolean)
  RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
  DECLARE
    class integer;
    key integer;
    hint text;
  BEGIN
    SELECT f.tableoid::integer, f.id INTO class, key FROM leasehold_fences f
    WHERE f.name = $1 COLLATE "C" AND f.token = $2;
    IF key IS NOT NULL AND (
      -- A session's lock, since a transaction's could not be given back.
      CASE WHEN NOT yields_to_a_raise THEN true
        WHEN pg_try_advisory_lock_shared(class, -key) THEN pg_advisory_unlock_shared(class, -key)
      END
    ) THEN
      PERFORM pg_advisory_xact_lock_shared(class, key);
      BEGIN
        PERFORM FROM leasehold_fences f WHERE f.name = $1 COLLATE "C" AND f.token = $2 FOR SHARE;
        IF FOUND THEN
          RETURN;
        END IF;
      EXCEPTION WHEN serialization_failure THEN
        -- With no hint, the row has changed since the snapshot, which only a raise does.
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        IF hint <> '' THEN
          RAISE;
        END IF;
      END;
    END IF;
    RAISE SQLSTATE 'LH001' USING
      MESSAGE = format('leasehold: token %s is not the latest of the fence %L', coalesce($2::text, 'NULL'), $1),
      HINT = 'A later holder has raised the fence, or this one has not.';
  END $$;

  CREATE OR REPLACE FUNCTION leasehold_raise(name text, token bigint)
  RETURNS text LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
  DECLARE
    class constant integer := 'leasehold_fences'::regclass::oid::integer;
    latest bigint;
    key integer;
    new_key integer;
    hash bit(64);
    has_raised boolean := false;
    saved text;
  BEGIN
    IF $2 IS NULL OR $1 IS NULL OR octet_length($1) NOT BETWEEN 1 AND 1024 THEN
      RAISE invalid_parameter_value USING
        MESSAGE = 'leasehold: a fence needs a name of 1 to 1,024 bytes, and a token';
    END IF;
    LOOP
      SELECT f.token, f.id INTO latest, key FROM leasehold_fences f WHERE f.name = $1 COLLATE "C";
      EXIT WHEN latest = $2;
      IF latest > $2 THEN
        RAISE SQLSTATE 'LH001' USING
          MESSAGE = format('leasehold: token %s is below %s, the latest of the fence %L', $2, latest, $1),
          HINT = 'A later holder has raised the fence.';
      ELSIF latest IS NULL THEN
        -- With no id yet, a hash keeps raises apart. No checked transaction has this lock.
        hash := ('x' || encode(sha256(convert_to(class || ':' || $1, getdatabaseencoding())), 'hex'))::bit(64);
        PERFORM leasehold_evict(hash::bit(32)::integer, (hash << 32)::bit(32)::integer, $2);
      ELSE
        PERFORM leasehold_evict(class, -key, $2);
        PERFORM leasehold_evict(class, key, $2);
      END IF;
      BEGIN
        IF latest IS NULL THEN
          INSERT INTO leasehold_fences (name, token) VALUES ($1, $2)
          ON CONFLICT ON CONSTRAINT leasehold_fences_pkey DO NOTHING;
        ELSE
          UPDATE leasehold_fences f SET token = $2, id = DEFAULT
          WHERE f.name = $1 COLLATE "C" AND f.token = latest RETURNING f.id INTO new_key;
        END IF;
        has_raised := FOUND;
        IF new_key = key THEN
          RAISE unique_violation;
        END IF;
      EXCEPTION WHEN unique_violation THEN
        -- The id is in use: the sequence has wrapped round, or the rows were copied without it.
        has_raised := false;
      END;
    END LOOP;

    IF has_raised THEN
      -- If this snapshot lacks a save that has committed since, this fails with 40001.
      INSERT INTO leasehold_checkpoints AS c (name) VALUES ($1)
      ON CONFLICT ON CONSTRAINT leasehold_checkpoints_pkey DO NOTHING;
    END IF;
    SELECT c.checkpoint INTO saved FROM leasehold_checkpoints c WHERE c.name = $1 COLLATE "C";
    RETURN saved;
  END $$;

  CREATE OR REPLACE FUNCTION leasehold_check(name text, token bigint)
  RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
  BEGIN
    PERFORM leasehold_enter($1, $2, true);
  END $$;

  CREATE OR REPLACE FUNCTION leasehold_save(name text, token bigint, checkpoint text)
  RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
  BEGIN
    IF octet_length($3) > 65535 THEN
      RAISE string_data_right_truncation USING
        MESSAGE = format('leasehold: the checkpoint has %s bytes, and the limit is 65,535', octet_length($3));
    END IF;
    -- A transaction that a raise is waiting for may still finish.
    PERFORM leasehold_enter($1, $2, false);
    INSERT INTO leasehold_checkpoints (name, checkpoint) VALUES ($1, $3)
    ON CONFLICT ON CONSTRAINT leasehold_checkpoints_pkey DO UPDATE SET checkpoint = $3;
  END $$;

  PERFORM set_config('search_path', own_path, true);
END $install$;
