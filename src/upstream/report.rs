//! What a finished delivery hands to the ledger.

use std::time::Duration;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use tokio::time::Instant;

use super::admission::Stop;
use super::deliver::Delivery;
use super::transport::Reply;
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
const HELD_BACK: &str =
    "held back by the API's hint or quota, or by limit.rate or limit.concurrency";

impl Delivery<'_> {
    /// `earlier_attempts` are those of the entry before this delivery: they lengthen its backoff.
    pub fn failure(&self, stop: Stop, earlier_attempts: u32) -> Failure {
        let last = self.last_failure.as_deref();
        let hinted = last.and_then(|failed| Some(failed.at + failed.judgement.hint?));
        let held = stop.retry_at.filter(|_| stop.reason != Reason::BreakerOpen);
        let held = held.map(|at| Stamp::now() + (at - Instant::now()).min(MAX_HINT));
        let (category, fault) = match last {
            Some(failed) => {
                (failed.judgement.category, failed.fault.as_ref().map(ToString::to_string))
            }
            None if held.is_some() => (Category::RateLimit, Some(HELD_BACK.into())),
            None => (Category::Upstream, None),
        };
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
            category,
            outcome: self.outcome,
            fault,
            not_before: hinted.max(held),
            retry_in,
        }
    }

    /// The attempts, with up to `limit` bytes of the last answer.
    pub fn take_trail(&mut self, limit: usize) -> Trail {
        Trail {
            attempts: self.trail.attempts,
            history: std::mem::take(&mut self.trail.history),
            answer: self.reply.as_ref().map(|reply| self.answer_to_keep(reply, limit)),
        }
    }

    /// Credentials that were added to the request are never stored, so any echo of them is masked.
    fn answer_to_keep(&self, Reply { head, body }: &Reply, limit: usize) -> Answer {
        let mut added = Secrets::default();
        for value in self.added.iter().flat_map(|headers| headers.values()) {
            if value.is_sensitive() {
                added.learn_credential(value.as_bytes());
            }
        }
        let mut headers = head.headers.clone();
        if headers.remove(CONTENT_ENCODING).is_some() {
            headers.remove(CONTENT_LENGTH);
        }
        for value in headers.values_mut() {
            if let Ok(masked) = added.mask_echoes(value.as_bytes()).try_into() {
                *value = masked;
            }
        }
        let decoded = decode(&head.headers, body.read_so_far(), limit);
        let is_whole = body.is_whole() && decoded.as_ref().is_some_and(|decoded| decoded.whole);
        Answer {
            status: head.status.as_u16(),
            headers,
            truncated: !is_whole,
            body: decoded.map_or_else(Vec::new, |decoded| added.mask_echoes(&decoded.bytes)),
        }
    }
}
