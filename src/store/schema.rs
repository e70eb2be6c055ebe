//! Opening the database, and bringing it to the current format.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::StoreError;
use super::seal::Key;

const FORMAT: u32 = 2;
pub(super) const IS_READ: &str = "(method = 'GET' OR method = 'HEAD' OR method = 'OPTIONS')";
/// Waiting out a backoff that a success elsewhere would end. An entry that keeps failing while
/// others succeed is left to its own.
pub(super) const CAN_BE_HASTENED: &str = "next_attempt_at > coalesce(not_before, 0) \
    AND attempts > 0 AND strikes < 3 AND category != 'late-reference'";
/// The size that the write-ahead log shrinks back to.
const WAL_LIMIT: u32 = 16 << 20;

/// Opens the one connection that writes. Nothing is changed until the format and key are right.
pub fn open_writer(path: &Path, key: &Key) -> Result<Connection, StoreError> {
    let mut sql = Connection::open(path)?;
    tune(&sql)?;
    if format_of(&sql)? == 0 {
        sql.execute_batch("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL")?;
        let create = sql.transaction()?;
        create.execute_batch(include_str!("schema.sql"))?;
        create.execute_batch(&on_every_write())?;
        create.execute("INSERT INTO meta VALUES ('key_id', ?)", [key.id()])?;
        create.pragma_update(None, "user_version", FORMAT)?;
        create.commit()?;
    }
    check_key(&sql, key)?;
    sql.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = {WAL_LIMIT}"
    ))?;
    if format_of(&sql)? == 1 {
        migrate_from_1(&mut sql)?;
    }
    Ok(sql)
}

/// Format 2 has the same data, with cheaper indexes and triggers.
fn migrate_from_1(sql: &mut Connection) -> rusqlite::Result<()> {
    let migrate = sql.transaction()?;
    migrate.execute_batch(
        "DROP INDEX reads;
         DROP TRIGGER tally_insert; DROP TRIGGER tally_delete; DROP TRIGGER tally_update",
    )?;
    migrate.execute_batch(&on_every_write())?;
    migrate.pragma_update(None, "user_version", 2)?;
    migrate.commit()
}

pub fn open_reader(path: &Path, key: &Key) -> Result<Connection, StoreError> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let sql = Connection::open_with_flags(path, flags)?;
    tune(&sql)?;
    sql.pragma_update(None, "cache_size", -512)?;
    format_of(&sql)?;
    check_key(&sql, key)?;
    Ok(sql)
}

fn tune(sql: &Connection) -> Result<(), StoreError> {
    sql.busy_timeout(Duration::from_secs(5))?;
    // Otherwise a statement with a bound limit is compiled again each time that it runs.
    sql.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    sql.set_prepared_statement_cache_capacity(64);
    // A container's root filesystem may be read-only.
    Ok(sql.pragma_update(None, "temp_store", "MEMORY")?)
}

/// The format's version, or 0 for a database with nothing in it.
fn format_of(sql: &Connection) -> Result<u32, StoreError> {
    let format = sql.query_one("PRAGMA user_version", [], |row| row.get(0))?;
    let tables: u32 = sql.query_one("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0))?;
    match format {
        0 if tables > 0 => Err(StoreError::Damaged("it has tables but no format version".into())),
        0..=FORMAT => Ok(format),
        _ => Err(StoreError::Refused(format!(
            "the store has format {format}, and this release reads up to {FORMAT}; use a newer one"
        ))),
    }
}

fn check_key(sql: &Connection, key: &Key) -> Result<(), StoreError> {
    let id: String =
        sql.query_one("SELECT value FROM meta WHERE name = 'key_id'", [], |row| row.get(0))?;
    if id == key.id() {
        return Ok(());
    }
    Err(StoreError::Refused("the store was sealed with another key; check store.key_file".into()))
}

/// Two indexes, and the triggers that keep the tally. They use no IN, for which SQLite builds a
/// table, and no function that is not inlined, for which it copies each page that a statement
/// touches. Together those doubled the cost of storing an entry.
fn on_every_write() -> String {
    let group = |row: &str| {
        let columns = "$.seq >> 10, $.upstream, $.state, $.category, $.outcome, \
                       coalesce($.status, 0), $.method";
        columns.replace('$', row)
    };
    let (old, new) = (group("old"), group("new"));
    let add = format!(
        "INSERT INTO tally VALUES ({new}, 1, new.size, new.first_failed_at, new.first_failed_at,
             new.target, new.target)
         ON CONFLICT DO UPDATE SET count = count + 1, bytes = bytes + excluded.bytes,
             oldest = iif(oldest < excluded.oldest, oldest, excluded.oldest),
             newest = iif(newest > excluded.newest, newest, excluded.newest),
             least_target = iif(least_target < new.target, least_target, new.target),
             greatest_target = iif(greatest_target > new.target, greatest_target, new.target);"
    );
    let row = format!("(block, upstream, state, category, outcome, status, method) = ({old})");
    let remove = format!(
        "UPDATE tally SET count = count - 1, bytes = bytes - old.size WHERE {row};
         DELETE FROM tally WHERE {row} AND count = 0;"
    );
    format!(
        "CREATE INDEX reads ON entries (seq) WHERE {IS_READ};
         CREATE INDEX in_backoff ON entries (upstream, next_attempt_at) WHERE {CAN_BE_HASTENED};
         CREATE TRIGGER tally_insert AFTER INSERT ON entries BEGIN {add} END;
         CREATE TRIGGER tally_delete AFTER DELETE ON entries BEGIN {remove} END;
         CREATE TRIGGER tally_update AFTER UPDATE OF state, category, outcome, status, size ON entries
             WHEN ({old}, old.size) != ({new}, new.size) BEGIN {remove} {add} END;"
    )
}
