//! Running a route's data checks, and keeping account of what they find.

use std::time::Duration;

use super::counts::Check;
use super::{Route, Upstream};
use crate::ledger::Ledger;
use crate::message::Request;
use crate::message::mask::Secrets;
use crate::stamp::Stamp;
use crate::store::Audit;
use crate::telemetry::rarely;
use crate::validate::{Objection, Passed};

/// A fixed request waits this long for its audit record to be synced, and then goes without it.
const AUDIT_PATIENCE: Duration = Duration::from_secs(2);
const MAX_UNNAMED_FIELDS: usize = 100;
const MAX_POINTER_CHARS: usize = 200;

impl Route {
    /// Notes whether a write was rejected, by the schema or by the API.
    pub fn note_write(&self, request: &Request, is_rejected: bool) {
        if let Some(validate) = &self.policy.validate
            && request.is_write()
        {
            self.fail_fast.record(&validate.fail_fast, is_rejected);
        }
    }

    /// Whether so many recent writes were rejected that the next ones get no receipt.
    pub fn is_failing_fast(&self) -> bool {
        let Some(validate) = &self.policy.validate else { return false };
        validate.fail_fast.enabled != Some(false) && self.fail_fast.is_on()
    }
}

impl Upstream {
    /// Returns the request to send in this one's place, if it was fixed. With no `ledger`, it has
    /// been checked before, and nothing is counted or audited again.
    pub async fn vet(
        &self,
        route: &Route,
        request: &Request,
        run_id: Option<&str>,
        ledger: Option<&Ledger>,
    ) -> Result<Option<Request>, Objection> {
        let Some(checker) = &route.checker else { return Ok(None) };
        let checked = checker.check(request).await;
        let Some(ledger) = ledger else { return checked.map(|passed| passed.fixed) };
        let counts = &self.counts;
        let Passed { fixed, fixes, warning, unnamed_fields } =
            checked.inspect_err(|_| counts.checks.add(Check::Quarantined))?;
        if warning.is_some() {
            counts.checks.add(Check::Warned);
            *counts.last_warning.lock() = warning;
        }
        if !unnamed_fields.is_empty() {
            let mut seen = counts.unnamed_fields.lock();
            let room = MAX_UNNAMED_FIELDS.saturating_sub(seen.len());
            for pointer in unnamed_fields.iter().take(room) {
                seen.insert(pointer.chars().take(MAX_POINTER_CHARS).collect());
            }
        }
        if fixed.is_some() {
            counts.checks.add(Check::Fixed);
            let audit = Audit {
                at: Stamp::now(),
                upstream: self.name().into(),
                method: request.method.to_string(),
                target: masked_target(route, request),
                run_id: run_id.map(Into::into),
                fixes,
            };
            let writing = ledger.store.write(move |tx| tx.put_audit(&audit));
            if let Ok(Err(error)) = tokio::time::timeout(AUDIT_PATIENCE, writing).await {
                let upstream = self.name();
                rarely!(error, upstream, %error, "a fix is missing from the audit trail");
            }
        }
        Ok(fixed)
    }
}

fn masked_target(route: &Route, request: &Request) -> String {
    let mut secrets = Secrets::default();
    secrets.learn_headers(&request.headers);
    secrets.mask_target(&request.target, route.policy.dead_letter.secret_path)
}
