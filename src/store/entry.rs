//! An entry's row: what can be listed without unsealing anything.

use std::sync::LazyLock;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Row, ToSql};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::policy::repeat::Repeatable;
use crate::stamp::Stamp;
use crate::terms::{Category, Outcome, Reason, State};

/// A keyed hash, which can be compared and reveals nothing.
pub type Digest = [u8; 16];

/// Declares `Entry` and its mapping to the columns of the same names.
macro_rules! entry {
    ($($(#[$meta:meta])* $column:ident: $type:ty,)*) => {
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        pub struct Entry {
            /// Its place in this store, in the order stored.
            #[serde(skip)]
            pub seq: i64,
            pub id: Uuid,
            $($(#[$meta])* pub $column: $type,)*
        }

        /// The columns that can change, quoted.
        const CHANGING: &[&str] = &[$(concat!('"', stringify!($column), '"')),*];

        impl Entry {
            pub(super) fn from_row(row: &Row) -> rusqlite::Result<Self> {
                let mut index = 1;
                Ok(Self {
                    seq: row.get(0)?,
                    id: row.get(1)?,
                    $($column: { index += 1; row.get(index)? },)*
                })
            }

            pub(super) fn changing(&self) -> [&dyn ToSql; CHANGING.len()] {
                [$(&self.$column),*]
            }
        }
    };
}

entry! {
    state: State,
    upstream: String,
    method: String,
    /// Masked.
    target: String,
    status: Option<u16>,
    error: String,
    category: Category,
    reason: Reason,
    outcome: Outcome,
    attempts: u32,
    occurrences: u32,
    first_failed_at: Stamp,
    last_failed_at: Stamp,
    pipeline: Option<String>,
    pipeline_version: Option<String>,
    run_id: Option<String>,
    stage: Option<String>,
    partition: Option<String>,
    /// Bytes of the request's target, headers and body.
    size: u64,
    repeatable: Repeatable,
    first_sent_at: Option<Stamp>,
    /// The end of the wait that the API asked for.
    not_before: Option<Stamp>,
    /// Set while it is scheduled, not in flight, and first in its order.
    next_attempt_at: Option<Stamp>,
    /// Set once a caller has had a receipt for it.
    redeliver_until: Option<Stamp>,
    closed_at: Option<Stamp>,
    /// Its upload may have begun, so it is no longer this proxy's to send.
    shipping: bool,
    /// When time alone next changes its state.
    #[serde(skip)] expires_at: Option<Stamp>,
    /// Its place in the order of arrival at this proxy.
    #[serde(skip)] arrival: u64,
    /// Set while it is open and an identical request would be the same request.
    #[serde(skip)] identity: Option<Digest>,
    #[serde(skip)] credential: Option<Digest>,
    /// Set while it is open.
    #[serde(skip)] order_key: Option<Digest>,
    /// Claimed for a resend, which may have reached the API.
    #[serde(skip)] in_flight: bool,
    #[serde(skip)] resent_at: Option<Stamp>,
    /// Resends that failed: with several, the fault is likely its own.
    #[serde(skip)] strikes: u32,
    #[serde(skip)] body: i64,
    /// The body as it arrived, if it has been fixed since.
    #[serde(skip)] original_body: Option<i64>,
}

impl Entry {
    /// Whether a resend could repeat what the API has already applied.
    pub fn is_unsafe_to_resend(&self, now: Stamp) -> bool {
        let since_first_attempt = now.since(self.first_sent_at.unwrap_or(now));
        self.outcome == Outcome::Unknown && !self.repeatable.holds_after(since_first_attempt)
    }
}

pub(super) struct Statements {
    pub select: String,
    pub insert: String,
    pub update: String,
}

/// An error undoes the whole transaction anyway, and saying so spares SQLite a statement journal.
pub(super) static SQL: LazyLock<Statements> = LazyLock::new(|| {
    let (columns, values) = (CHANGING.join(", "), vec!["?"; CHANGING.len()].join(", "));
    Statements {
        select: format!("SELECT seq, id, {columns} FROM entries"),
        insert: format!("INSERT OR ROLLBACK INTO entries ({columns}, id) VALUES ({values}, ?)"),
        update: format!("UPDATE OR ROLLBACK entries SET ({columns}) = ({values}) WHERE seq = ?"),
    }
});

macro_rules! stored_as_text {
    ($($term:ty),*) => {$(
        impl ToSql for $term {
            fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
                <&str>::from(self).to_sql(to)
            }
        }

        impl FromSql for $term {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_str()?.parse().map_err(FromSqlError::other)
            }
        }
    )*};
}
stored_as_text!(State, Category, Reason, Outcome, Repeatable);

impl ToSql for Stamp {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

impl FromSql for Stamp {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}
