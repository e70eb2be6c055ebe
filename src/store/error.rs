use std::io;

use rusqlite::ErrorCode;
use uuid::Uuid;

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    #[error("the store is full: {0}")]
    Full(&'static str),
    #[error("the store is full: its disk has no space left")]
    DiskFull,
    #[error("the store failed: {0}")]
    Io(String),
    #[error(
        "the store is damaged: {0}. Nothing was overwritten; `spillway dlq export --salvage` \
         saves what can be read"
    )]
    Damaged(String),
    #[error("entry {0} is damaged and cannot be unsealed")]
    Unreadable(Uuid),
    #[error(
        "another process holds the store; wait for it to end, or give each proxy its own store.dir"
    )]
    Locked,
    /// The key or the format is not this store's.
    #[error("{0}")]
    Refused(String),
}

impl StoreError {
    /// The value of `Spillway-Store-Error`.
    pub fn kind(&self) -> &'static str {
        if matches!(self, Self::Full(_) | Self::DiskFull) { "full" } else { "io" }
    }

    /// SQLite's errors can come halfway through a change. The others come before it starts.
    pub(super) fn spoils_transaction(&self) -> bool {
        matches!(self, Self::DiskFull | Self::Io(_) | Self::Damaged(_))
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Io(error.to_string()),
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull => Self::DiskFull,
            _ => Self::Io(error.to_string()),
        }
    }
}
