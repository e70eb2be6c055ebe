//! The one thread that writes. It runs whatever jobs are waiting in one transaction, and answers
//! them after the commit is synced. It owns each job, so a caller that goes away changes nothing.

use std::sync::{Arc, mpsc};
use std::thread;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::seal::Key;
use super::{Db, Result, StoreError, Tx};
use crate::telemetry::rarely;

const MAX_GROUP: usize = 512;

/// Gives a job's caller its result, or the error that undid its group.
type Reply = Box<dyn FnOnce(&Result<()>)>;
/// Takes the transaction, or why none could begin. Also returns the error, if the job may have
/// stopped half done.
type Change = Box<dyn FnOnce(Result<&mut Tx>) -> (Reply, Result<()>) + Send>;

enum Job {
    Change(Change),
    /// Folds the log into the database and empties it, which no transaction may be open for.
    Checkpoint(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Writer {
    jobs: mpsc::Sender<Job>,
}

impl Writer {
    /// `lock` is held for as long as the thread may write.
    pub fn start(
        sql: Connection,
        key: Arc<Key>,
        max_size: u64,
        lock: Arc<std::fs::File>,
    ) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        thread::Builder::new().name("store".into()).spawn(move || {
            serve(&sql, &key, max_size, &queue);
            drop((sql, lock));
        })?;
        Ok(Self { jobs })
    }

    /// Queues `change` at once, so that changes are applied in the order of these calls.
    pub fn write<T: Send + 'static, F: FnOnce(&mut Tx) -> Result<T> + Send + 'static>(
        &self,
        change: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (caller, answer) = oneshot::channel();
        self.write_then(change, |result| drop(caller.send(result)));
        async {
            answer.await.unwrap_or_else(|_| Err(StoreError::Io("its writer has stopped".into())))
        }
    }

    /// The same, but `done` runs on the writer's thread, before any later group of changes.
    pub fn write_then<T: 'static>(
        &self,
        change: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
        done: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let _ = self.jobs.send(Job::Change(Box::new(move |tx| {
            let result = tx.and_then(change);
            let intact = match &result {
                Err(error) if error.spoils_transaction() => Err(error.clone()),
                _ => Ok(()),
            };
            (Box::new(move |commit| done(commit.clone().and(result))), intact)
        })));
    }

    /// Awaited before an exit, which would otherwise cut short the one that SQLite makes on closing.
    pub async fn checkpoint(&self) {
        let (caller, done) = oneshot::channel();
        let _ = self.jobs.send(Job::Checkpoint(caller));
        let _ = done.await;
    }
}

fn serve(sql: &Connection, key: &Key, max_size: u64, queue: &mpsc::Receiver<Job>) {
    let reads_evicted = metrics::counter!("spillway_dead_letters_evicted_total");
    while let Ok(first) = queue.recv() {
        let mut tx = Tx { db: Db { sql, key }, max_size, used: None, reads_evicted: 0 };
        let (mut replies, mut checkpoints) = (Vec::new(), Vec::new());
        // Immediate, as only then does SQLite wait out another program's brief lock.
        let mut intact = tx.run("BEGIN IMMEDIATE", []).map(drop);
        let has_begun = intact.is_ok();
        for job in std::iter::once(first).chain(queue.try_iter()).take(MAX_GROUP) {
            match job {
                Job::Checkpoint(caller) => checkpoints.push(caller),
                Job::Change(change) => {
                    let reply;
                    (reply, intact) = change(intact.map(|()| &mut tx));
                    replies.push(reply);
                }
            }
            // Without a transaction, all who wait get that error, and do not each wait in turn.
            if has_begun && intact.is_err() {
                break;
            }
        }
        let commit = intact.and_then(|()| tx.run("COMMIT", []).map(drop));
        if commit.is_err() {
            // SQLite may have rolled back by itself.
            let _ = tx.run("ROLLBACK", []);
        } else if tx.reads_evicted > 0 {
            reads_evicted.increment(tx.reads_evicted);
            rarely!(warn, "the store is at store.max_size: erasing the oldest failed reads");
        }
        replies.into_iter().for_each(|reply| reply(&commit));
        // On a full disk, this frees the log's space for the changes that will make room.
        if !checkpoints.is_empty() || matches!(commit, Err(StoreError::DiskFull)) {
            let mode = if checkpoints.is_empty() { "PASSIVE" } else { "TRUNCATE" };
            let _ = sql.execute_batch(&format!("PRAGMA wal_checkpoint({mode})"));
        }
        checkpoints.into_iter().for_each(|caller| _ = caller.send(()));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    #[tokio::test]
    async fn changes_that_wait_on_a_locked_store_fail_together() {
        static WAITS: AtomicU32 = AtomicU32::new(0);
        let file = tempfile::NamedTempFile::new().unwrap();
        let [mut sql, holder] = [(); 2].map(|()| Connection::open(&file).unwrap());
        holder.execute_batch("BEGIN IMMEDIATE").unwrap();
        let give_up = |_| {
            WAITS.fetch_add(1, Relaxed);
            false
        };
        sql.busy_handler(Some(give_up)).unwrap();
        let (jobs, queue) = mpsc::channel();
        let writer = Writer { jobs };
        let changes = [(); 3].map(|()| writer.write(|_| Ok(())));
        drop(writer);

        serve(&sql, &Key::new(&[b'k'; 32]).unwrap(), u64::MAX, &queue);

        for change in changes {
            assert!(change.await.is_err());
        }
        assert_eq!(WAITS.load(Relaxed), 1);
    }
}
