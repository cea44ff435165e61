-- leasehold's fence for MySQL 8.0.29 and MariaDB 10.6, or later ones: the procedures leasehold_raise,
-- leasehold_check and leasehold_save. It may be run again, and by several processes at once.
--
-- 1. A checked transaction has a shared lock on its fence's row, so a raise cannot commit before
--    that transaction ends. This alone makes the fence safe. The rest keeps a raise from waiting.
-- 2. It then locks a row in leasehold_writers that names its connection. A raise finds it by that.
-- 3. A raise holds a user lock that is named after the token to be replaced, which turns new checks
--    away. Other raises evict without it, since its holder may lack the right to.
-- 4. leasehold_check and leasehold_save call no other procedure. That would stay locked until their
--    transaction ends, and running this script again would wait for a frozen loader.
--
-- Servers skip the two comments that hold a double quote. To the command-line client all between
-- them is one string, so it sends that in one piece, as a driver does, and needs no DELIMITER.
/*!999999 " */
CREATE TABLE IF NOT EXISTS leasehold_fences (
  name VARBINARY(1024) PRIMARY KEY,
  token BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS leasehold_checkpoints (
  name VARBINARY(1024) PRIMARY KEY,
  checkpoint TEXT CHARACTER SET utf8mb4
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS leasehold_writers (
  name VARBINARY(1024),
  connection_id BIGINT UNSIGNED,
  PRIMARY KEY (name, connection_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Internal. Ends the connections that are in a transaction checked with this token, if it may.
CREATE PROCEDURE IF NOT EXISTS leasehold_evict(
  fence_name LONGTEXT CHARACTER SET utf8mb4, fence_token BIGINT, wait_seconds INT
) SQL SECURITY INVOKER COMMENT 'leasehold, version 1'
BEGIN
  DECLARE fence LONGBLOB DEFAULT fence_name;
  -- One looks at a time: looking locks a free row, which another would take for a writer's.
  DECLARE lock_name CHAR(64) CHARACTER SET ascii
    DEFAULT SHA2(CONCAT_WS(':', 'leasehold_evict', HEX(DATABASE()), HEX(fence), fence_token), 256);
  DECLARE is_latest, is_free, is_there, is_done BOOLEAN DEFAULT FALSE;
  DECLARE writer BIGINT UNSIGNED;
  DECLARE writers CURSOR FOR SELECT connection_id FROM leasehold_writers WHERE name = fence;
  DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
    ROLLBACK AND NO CHAIN NO RELEASE;
    DO RELEASE_LOCK(lock_name);
    RESIGNAL;
  END;

  IF GET_LOCK(lock_name, wait_seconds) THEN
    -- A writer's row is not committed before its first transaction is.
    SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;
    START TRANSACTION;
    -- While this lock lasts, every writer has this token.
    SELECT COUNT(*) INTO is_latest FROM leasehold_fences
    WHERE name = fence AND token = fence_token LOCK IN SHARE MODE;
    OPEN writers;
    WHILE is_latest AND NOT is_done DO
      BEGIN
        DECLARE EXIT HANDLER FOR NOT FOUND SET is_done = TRUE;
        -- The connection has gone, or is another user's.
        DECLARE CONTINUE HANDLER FOR 1094, 1095 BEGIN END;
        FETCH writers INTO writer;
        SELECT COUNT(*) INTO is_free FROM leasehold_writers
        WHERE name = fence AND connection_id = writer FOR UPDATE SKIP LOCKED;
        SELECT COUNT(*) INTO is_there FROM leasehold_writers
        WHERE name = fence AND connection_id = writer;
        IF is_there AND NOT is_free THEN
          KILL CONNECTION writer;
        END IF;
      END;
    END WHILE;
    CLOSE writers;
    COMMIT AND NO CHAIN NO RELEASE;
    DO RELEASE_LOCK(lock_name);
  END IF;
END;

CREATE PROCEDURE IF NOT EXISTS leasehold_check(
  fence_name LONGTEXT CHARACTER SET utf8mb4, fence_token BIGINT
) SQL SECURITY INVOKER COMMENT 'leasehold, version 1'
BEGIN
  DECLARE fence LONGBLOB DEFAULT fence_name;
  DECLARE is_latest BOOLEAN DEFAULT FALSE;
  DECLARE in_transaction BOOLEAN DEFAULT TRUE;
  -- An error does not end a transaction here. A caller that ignores it must still write nothing.
  DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
    ROLLBACK AND NO CHAIN NO RELEASE;
    IF in_transaction THEN
      START TRANSACTION READ ONLY;
    END IF;
    RESIGNAL;
  END;

  BEGIN
    DECLARE EXIT HANDLER FOR 1305 SET in_transaction = FALSE;
    SAVEPOINT leasehold_probe;
    RELEASE SAVEPOINT leasehold_probe;
  END;
  IF IS_FREE_LOCK(SHA2(CONCAT_WS(':', 'leasehold', HEX(DATABASE()), HEX(fence), fence_token), 256)) THEN
    BEGIN
      -- With innodb_snapshot_isolation, the row has changed since the snapshot.
      DECLARE EXIT HANDLER FOR 1020 SET is_latest = FALSE;
      SELECT COUNT(*) INTO is_latest FROM leasehold_fences
      WHERE name = fence AND token = fence_token LOCK IN SHARE MODE;
    END;
  END IF;
  IF NOT is_latest THEN
    SIGNAL SQLSTATE 'LH001' SET MESSAGE_TEXT =
      'leasehold: the token is not the latest of the fence: a later holder has raised it, or this one has not';
  ELSEIF in_transaction THEN
    INSERT INTO leasehold_writers VALUES (fence, CONNECTION_ID()) ON DUPLICATE KEY UPDATE name = fence;
  END IF;
END;

-- It checks the token too, but lets a transaction finish that a raise is waiting for.
CREATE PROCEDURE IF NOT EXISTS leasehold_save(
  fence_name LONGTEXT CHARACTER SET utf8mb4, fence_token BIGINT, new_checkpoint LONGTEXT CHARACTER SET utf8mb4
) SQL SECURITY INVOKER COMMENT 'leasehold, version 1'
BEGIN
  DECLARE fence LONGBLOB DEFAULT fence_name;
  DECLARE is_latest BOOLEAN DEFAULT FALSE;
  DECLARE in_transaction BOOLEAN DEFAULT TRUE;
  -- The rows must not commit without their checkpoint.
  DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
    ROLLBACK AND NO CHAIN NO RELEASE;
    IF in_transaction THEN
      START TRANSACTION READ ONLY;
    END IF;
    RESIGNAL;
  END;

  BEGIN
    DECLARE EXIT HANDLER FOR 1305 SET in_transaction = FALSE;
    SAVEPOINT leasehold_probe;
    RELEASE SAVEPOINT leasehold_probe;
  END;
  IF LENGTH(new_checkpoint) > 65535 THEN
    SIGNAL SQLSTATE '22001' SET MESSAGE_TEXT = 'leasehold: the checkpoint is over the limit of 65,535 bytes';
  ELSEIF NOT in_transaction THEN
    START TRANSACTION;
  END IF;
  BEGIN
    DECLARE EXIT HANDLER FOR 1020 SET is_latest = FALSE;
    SELECT COUNT(*) INTO is_latest FROM leasehold_fences
    WHERE name = fence AND token = fence_token LOCK IN SHARE MODE;
  END;
  IF NOT is_latest THEN
    SIGNAL SQLSTATE 'LH001' SET MESSAGE_TEXT =
      'leasehold: the token is not the latest of the fence: a later holder has raised it, or this one has not';
  END IF;
  INSERT INTO leasehold_writers VALUES (fence, CONNECTION_ID()) ON DUPLICATE KEY UPDATE name = fence;
  INSERT INTO leasehold_checkpoints VALUES (fence, new_checkpoint)
  ON DUPLICATE KEY UPDATE checkpoint = new_checkpoint;
  IF NOT in_transaction THEN
    COMMIT AND NO CHAIN NO RELEASE;
  END IF;
END;

-- It runs transactions of its own, so a caller that is frozen meanwhile holds no row's lock.
-- KILL QUERY runs no handler and can leave locks behind, so close a connection after that.
CREATE PROCEDURE IF NOT EXISTS leasehold_raise(
  fence_name LONGTEXT CHARACTER SET utf8mb4, fence_token BIGINT
) SQL SECURITY INVOKER COMMENT 'leasehold, version 1'
BEGIN
  DECLARE fence LONGBLOB DEFAULT fence_name;
  DECLARE give_up DATETIME(6) DEFAULT UTC_TIMESTAMP(6) + INTERVAL @@innodb_lock_wait_timeout SECOND;
  DECLARE evict_at DATETIME(6);
  DECLARE latest, replacing BIGINT;
  DECLARE lock_name CHAR(64) CHARACTER SET ascii;
  DECLARE has_lock, is_free BOOLEAN;
  DECLARE saved TEXT CHARACTER SET utf8mb4;

  IF fence IS NULL OR fence_token IS NULL OR LENGTH(fence) NOT BETWEEN 1 AND 1024 THEN
    SIGNAL SQLSTATE '22023' SET MESSAGE_TEXT = 'leasehold: a fence needs a name of 1 to 1,024 bytes, and a token';
  END IF;
  -- Inside the caller's transaction this fails, and leaves that as it is.
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;

  BEGIN
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
      ROLLBACK AND NO CHAIN NO RELEASE;
      IF lock_name IS NOT NULL THEN
        DO RELEASE_LOCK(lock_name);
      END IF;
      RESIGNAL;
    END;

    attempts: LOOP
      START TRANSACTION;
      SELECT MAX(f.token), MAX(c.checkpoint) INTO latest, saved
      FROM leasehold_fences f LEFT JOIN leasehold_checkpoints c ON c.name = f.name WHERE f.name = fence;
      IF lock_name IS NOT NULL AND NOT latest <=> replacing THEN
        DO RELEASE_LOCK(lock_name);
        SET lock_name = NULL;
      END IF;

      IF latest = fence_token THEN
        LEAVE attempts;
      ELSEIF latest > fence_token THEN
        SIGNAL SQLSTATE 'LH001' SET MESSAGE_TEXT =
          'leasehold: the token is below the latest of the fence: a later holder has raised it';
      ELSEIF latest IS NULL THEN
        INSERT INTO leasehold_fences VALUES (fence, fence_token) ON DUPLICATE KEY UPDATE name = fence;
      ELSE
        IF lock_name IS NULL THEN
          SET lock_name = SHA2(CONCAT_WS(':', 'leasehold', HEX(DATABASE()), HEX(fence), latest), 256);
          SET replacing = latest, has_lock = FALSE;
          SET evict_at = UTC_TIMESTAMP(6) + INTERVAL 100000 MICROSECOND;
        END IF;
        IF NOT has_lock THEN
          SET has_lock = GET_LOCK(lock_name, 0) IS TRUE;
        END IF;
        SELECT COUNT(*) INTO is_free FROM leasehold_fences
        WHERE name = fence AND token = latest FOR UPDATE SKIP LOCKED;
        IF is_free THEN
          UPDATE leasehold_fences SET token = fence_token WHERE name = fence;
          DELETE w FROM leasehold_writers w FORCE INDEX (PRIMARY) WHERE w.name = fence;
        ELSEIF UTC_TIMESTAMP(6) > give_up THEN
          SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1205, MESSAGE_TEXT =
            'leasehold: another transaction kept the fence for longer than the innodb_lock_wait_timeout';
        ELSE
          COMMIT AND NO CHAIN NO RELEASE;
          IF UTC_TIMESTAMP(6) >= evict_at THEN
            CALL leasehold_evict(fence_name, latest, 0);
          END IF;
          DO SLEEP(0.01);
        END IF;
      END IF;
      COMMIT AND NO CHAIN NO RELEASE;
      SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END LOOP;
    COMMIT AND NO CHAIN NO RELEASE;
  END;
  SELECT saved AS checkpoint;
END;

DO 0 /*!999999 " */;
