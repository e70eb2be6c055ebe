//! What a finished delivery hands to the ledger.

use std::time::Duration;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use tokio::time::Instant;

use super::admission::Stop;
use super::deliver::Delivery;
use crate::ledger::{Failure, Trail};
use crate::message::encoding::decode;
use crate::message::mask::Secrets;
use crate::policy::backoff::backoff;
use crate::policy::hint::MAX_HINT;
use crate::stamp::Stamp;
use crate::store::Answer;
use crate::terms::{Category, Reason};

/// How much of a failure's answer an entry keeps.
pub const KEPT_OF_FAILURE: usize = 64 << 10;

impl Delivery<'_> {
    /// `earlier_attempts` are those of the entry before this delivery: they lengthen its backoff.
    pub fn failure(&self, stop: Stop, earlier_attempts: u32) -> Failure {
        let last = self.last_failure.as_deref();
        let hinted = last.and_then(|failed| Some(failed.at + failed.judgement.hint?));
        let held = stop.retry_at.filter(|_| stop.reason != Reason::BreakerOpen);
        let held = held.map(|at| Stamp::now() + (at - Instant::now()).min(MAX_HINT));
        let unsent = if held.is_some() { Category::RateLimit } else { Category::Upstream };
        let retry_in = match self.trail.attempts {
            0 => Duration::ZERO,
            made => backoff(
                &self.route.policy.retry,
                earlier_attempts.saturating_add(made - 1),
                &mut rand::rng(),
            ),
        };
        Failure {
            reason: stop.reason,
            category: last.map_or(unsent, |failed| failed.judgement.category),
            outcome: self.outcome,
            fault: match last {
    Some(failed) => failed.fault.as_ref().map(ToString::to_string),
    None => held.map(|_| "held back by the API's hint or quota, or by limit.rate or limit.concurrency".into()),
},
            not_before: hinted.max(held),
            retry_in,
        }
    }

    /// The attempts, with up to `limit` bytes of the last answer. Credentials that were added to
    /// the request are never stored, so any echo of them is removed here.
    pub fn take_trail(&mut self, limit: usize) -> Trail {
        let answer = self.reply.as_ref().map(|reply| {
            let mut added = Secrets::default();
            let values = self.added.iter().flat_map(|headers| headers.values());
            values
                .filter(|value| value.is_sensitive())
                .for_each(|value| added.learn_credential(value.as_bytes()));
            let decoded = decode(&reply.head.headers, reply.body.read_so_far(), limit);
            let mut headers = reply.head.headers.clone();
            if headers.remove(CONTENT_ENCODING).is_some() {
                headers.remove(CONTENT_LENGTH);
            }
            for value in headers.values_mut() {
                *value = added
                    .mask_echoes(value.as_bytes())
                    .try_into()
                    .unwrap_or_else(|_| value.clone());
            }
            Answer {
                status: reply.head.status.as_u16(),
                headers,
                truncated: !reply.body.is_whole()
                    || decoded.as_ref().is_none_or(|decoded| !decoded.whole),
                body: decoded.map_or_else(Vec::new, |decoded| added.mask_echoes(&decoded.bytes)),
            }
        });
        Trail {
            attempts: self.trail.attempts,
            history: std::mem::take(&mut self.trail.history),
            answer,
        }
    }
}
