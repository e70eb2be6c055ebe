//! How a delivery failed, and what that does to an entry.

use std::time::Duration;

use http::StatusCode;

use super::life::{Event, Open};
use crate::message::encoding::decode;
use crate::message::mask::Secrets;
use crate::stamp::Stamp;
use crate::store::{Answer, Attempt, Dossier, Entry, push_bounded};
use crate::terms::{Category, Outcome, Reason};

/// How much of an answer's body goes into `error`.
const EXCERPT_CHARS: usize = 200;
/// How far a compressed request is searched for secrets.
const MAX_INFLATED: usize = 16 << 20;

/// The attempts of one delivery.
#[derive(Debug, Clone, Default)]
pub struct Trail {
    pub attempts: u32,
    pub history: Vec<Attempt>,
    pub answer: Option<Answer>,
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub reason: Reason,
    pub category: Category,
    pub outcome: Outcome,
    /// What went wrong last, where that was not an answer.
    pub fault: Option<String>,
    pub not_before: Option<Stamp>,
    /// The backoff before a redelivery.
    pub retry_in: Duration,
}

impl Failure {
    /// The event that takes an entry with this failure out of those that are simply resent.
    pub fn event(&self) -> Option<Event> {
        match (self.reason, self.category) {
            (Reason::Quarantined, _) => Some(Event::Quarantined),
            (Reason::Overtaken, _) => Some(Event::Overtaken),
            (Reason::Rejected, category) if category != Category::LateReference => {
                Some(Event::Rejected)
            }
            _ => None,
        }
    }

    /// One masked line for lists. It quotes the answer only where the secrets that it might echo
    /// are known, which for a body too large for memory they are not.
    pub fn describe(&self, trail: &Trail, dossier: &Dossier, body: Option<&[u8]>) -> String {
        let Some(answer) = trail.answer.as_ref().filter(|_| self.fault.is_none()) else {
            return self.fault.clone().unwrap_or_else(|| self.reason.explain().into());
        };
        let status = StatusCode::from_u16(answer.status)
            .map_or(answer.status.to_string(), |s| s.to_string());
        let Some(body) = body.filter(|_| !answer.body.is_empty()) else { return status };
        let mut secrets = request_secrets(dossier, &[body]);
        let start = &answer.body[..answer.body.len().min(16 << 10)];
        secrets.learn_headers(&answer.headers);
        secrets.learn_text(start);
        let masked = secrets.mask(start);
        let words =
            String::from_utf8_lossy(&masked).split_whitespace().collect::<Vec<_>>().join(" ");
        format!("{status}: {}", words.chars().take(EXCERPT_CHARS).collect::<String>())
    }

    /// Records this failure as the entry's latest. The worse outcome stands.
    pub fn record(&self, open: &mut Open, trail: Trail, error: String) {
        let entry = &mut open.entry;
        entry.outcome = entry.outcome.max(self.outcome);
        entry.not_before = entry.not_before.max(self.not_before);
        entry.next_attempt_at = Some(open.now + self.retry_in);
        if trail.attempts > 0 || entry.attempts == 0 || self.event().is_some() {
            (entry.reason, entry.category, entry.error) = (self.reason, self.category, error);
            entry.last_failed_at = open.now;
        }
        trail.record(&mut open.entry, open.dossier.as_mut());
        match self.event() {
            Some(event) => _ = open.on(event, self.reason.explain()),
            None => open.doubt_if_unsafe(),
        }
    }
}

impl Trail {
    pub fn record(self, entry: &mut Entry, dossier: Option<&mut Dossier>) {
        entry.attempts = entry.attempts.saturating_add(self.attempts);
        entry.first_sent_at =
            entry.first_sent_at.or(self.history.first().map(|attempt| attempt.at));
        entry.status = self.answer.as_ref().map(|answer| answer.status).or(entry.status);
        if let Some(dossier) = dossier {
            self.history
                .into_iter()
                .for_each(|attempt| push_bounded(&mut dossier.history, attempt));
            dossier.response = self.answer.or(dossier.response.take());
        }
    }
}

/// The secrets in a stored request.
pub fn request_secrets(dossier: &Dossier, bodies: &[&[u8]]) -> Secrets {
    let mut secrets = head_secrets(dossier);
    for body in bodies {
        let decoded = decode(&dossier.headers, body, body.len().max(MAX_INFLATED));
        decoded.iter().for_each(|decoded| secrets.learn_text(&decoded.bytes));
    }
    secrets
}

pub fn head_secrets(dossier: &Dossier) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.learn_headers(&dossier.headers);
    secrets.learn_target(&dossier.target, dossier.secret_path);
    if dossier.secret_path {
        let base_path = dossier.url.splitn(4, '/').nth(3).unwrap_or_default();
        secrets.learn_target(base_path, true);
    }
    secrets
}
