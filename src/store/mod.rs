//! The dead-letter log: a SQLite database with one writer. docs/store-format.md has the format.

mod audit;
mod bodies;
mod db;
mod dossier;
mod entry;
mod error;
mod filter;
mod schema;
mod seal;
mod stats;
mod tx;
mod writer;

use std::fs::{self, File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

pub use audit::{Audit, Fix};
pub use bodies::StagedBody;
pub use db::{Db, DigestColumn};
pub use dossier::{Answer, Attempt, Change, Dossier, base64_text, push_bounded};
pub use entry::{Digest, Entry};
pub use error::StoreError;
pub use filter::{Filter, Pager};
pub use seal::{Key, Part};
pub use stats::{Stats, UpstreamStats};
pub use tx::Tx;

use crate::config;

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

const DATABASE: &str = "dead-letters.db";
/// Locked by the process that holds the store. A proxy writes its admin address there.
const LOCK: &str = "lock";
const MAX_READERS: usize = 4;

/// The store, as the one process that may change it holds it.
pub struct Store {
    pub settings: config::Store,
    pub key: Arc<Key>,
    writer: writer::Writer,
    idle_readers: Mutex<Vec<Reader>>,
    reader_slots: Semaphore,
    last_body: AtomicI64,
    lock: Arc<File>,
}

impl Store {
    pub async fn open(settings: &config::Store) -> Result<Self> {
        let (dir, database) = (&settings.dir, settings.dir.join(DATABASE));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let lock = Arc::new(
            File::options().write(true).create(true).truncate(false).open(dir.join(LOCK))?,
        );
        take(&lock).await?;
        lock.set_len(0)?;
        let key_file = key_path(settings);
        if settings.key_file.is_none() && !key_file.exists() && !database.exists() {
            Key::create(dir, &key_file)?;
        }
        let key = Arc::new(Key::read(&key_file)?);
        let sql = schema::open_writer(&database, &key)?;
        if sql.is_readonly(rusqlite::MAIN_DB)? {
            return Err(StoreError::Io(format!("{DATABASE} is not writable")));
        }
        let writer = writer::Writer::start(sql, key.clone(), settings.max_size.0, lock.clone())?;
        Ok(Self {
            settings: settings.clone(),
            key,
            last_body: writer.write(|tx| tx.recover_bodies()).await?.into(),
            writer,
            idle_readers: Mutex::default(),
            reader_slots: Semaphore::new(MAX_READERS),
            lock,
        })
    }

    pub fn dir(&self) -> &Path {
        &self.settings.dir
    }

    /// Tells commands where the holder of this store can be reached.
    pub fn announce(&self, admin: SocketAddr) -> std::io::Result<()> {
        self.lock.write_all_at(admin.to_string().as_bytes(), 0)
    }

    /// The admin address of the proxy that holds the store in `dir`, if one does.
    pub fn holder(dir: &Path) -> Option<SocketAddr> {
        let lock = File::open(dir.join(LOCK)).ok()?;
        lock.try_lock_shared().err()?;
        std::io::read_to_string(lock).ok()?.parse().ok()
    }

    /// Queues `change` at once. The future ends when it is synced to disk, and need not be awaited.
    pub fn write<T: Send + 'static, F: FnOnce(&mut Tx) -> Result<T> + Send + 'static>(
        &self,
        change: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        self.writer.write(change)
    }

    /// A handle that can write after this borrow ends.
    pub fn writer(&self) -> writer::Writer {
        self.writer.clone()
    }

    /// Runs `look` on what has been committed, off this thread.
    pub async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _slot = self.reader_slots.acquire().await;
        let (idle, key) = (self.idle_readers.lock().pop(), self.key.clone());
        let database = self.dir().join(DATABASE);
        let looking = tokio::task::spawn_blocking(move || {
            let reader = idle.map_or_else(|| Reader::with_key(&database, key), Ok)?;
            look(&reader.db()).map(|seen| (seen, reader))
        });
        let (seen, reader) = looking.await.map_err(std::io::Error::from)??;
        self.idle_readers.lock().push(reader);
        Ok(seen)
    }

    pub async fn next_page(&self, pager: &mut Pager) -> Result<Vec<Entry>> {
        let mut moved = std::mem::replace(pager, Pager::new(Filter::default()));
        let page;
        (page, *pager) = self.read(|db| Ok((moved.next_page(db)?, moved))).await?;
        Ok(page)
    }

    /// Returns free pages to the file system, in steps that let other writes through.
    pub async fn give_back_space(&self) -> Result<()> {
        let step = |tx: &mut Tx| {
            Ok(tx.sql.prepare("PRAGMA incremental_vacuum(512)")?.query_map([], |_| Ok(()))?.count())
        };
        while self.write(step).await? > 0 {}
        self.writer.checkpoint().await;
        Ok(())
    }
}

/// Takes the lock, allowing for a command that holds it for a moment to see if anyone else does.
async fn take(lock: &File) -> Result<()> {
    for _ in 0..20 {
        match lock.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(10)).await,
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    Err(StoreError::Locked)
}

fn key_path(settings: &config::Store) -> PathBuf {
    settings.key_file.clone().unwrap_or_else(|| settings.dir.join("key"))
}

/// A view of a store that any process may hold, beside the one that writes.
pub struct Reader {
    sql: Connection,
    key: Arc<Key>,
}

impl Reader {
    /// None if no store has been made there yet.
    pub fn open(settings: &config::Store) -> Result<Option<Self>> {
        let database = settings.dir.join(DATABASE);
        if !database.try_exists()? {
            return Ok(None);
        }
        Self::with_key(&database, Arc::new(Key::read(&key_path(settings))?)).map(Some)
    }

    fn with_key(database: &Path, key: Arc<Key>) -> Result<Self> {
        Ok(Self { sql: schema::open_reader(database, &key)?, key })
    }

    pub fn db(&self) -> Db<'_> {
        Db { sql: &self.sql, key: &self.key }
    }
}
