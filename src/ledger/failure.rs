//! How a delivery failed, and what that does to an entry.

use std::time::Duration;

use http::StatusCode;

use super::life::{Event, Open};
use crate::message::encoding::decode;
use crate::message::mask::Secrets;
use crate::stamp::Stamp;
use crate::store::{Answer, Attempt, Dossier, Entry, push_bounded};
use crate::terms::{Category, Outcome, Reason};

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

    /// One line for lists. It is stored unsealed, so it quotes nothing of the request or answer.
    pub fn describe(&self, status: Option<u16>) -> String {
        let answered = || {
            let status = StatusCode::from_u16(status?).ok()?;
            let reason = status.canonical_reason().unwrap_or_default();
            Some(format!("the API answered {} {reason}", status.as_str()).trim_end().to_owned())
        };
        self.fault.clone().or_else(answered).unwrap_or_else(|| self.reason.explain().into())
    }

    /// Records this failure as the entry's latest. The worse outcome stands.
    pub fn record(&self, open: &mut Open, trail: Trail) {
        let error = self.describe(trail.answer.as_ref().map(|answer| answer.status));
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
        if let Some(decoded) = decoded {
            secrets.learn_text(&decoded.bytes);
        }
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
