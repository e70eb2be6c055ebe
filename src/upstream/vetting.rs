//! Running a route's data checks, and keeping account of what they find.

use std::time::Duration;

use super::counts::Check;
use super::{Route, Upstream};
use crate::ledger::Ledger;
use crate::message::Request;
use crate::message::mask::Secrets;
use crate::stamp::Stamp;
use crate::store::{Audit, Fix};
use crate::telemetry::rarely;
use crate::validate::{Objection, Passed};

/// A fixed request waits this long for its audit record to be synced, and then goes without it.
const AUDIT_PATIENCE: Duration = Duration::from_secs(2);
const MAX_UNNAMED_FIELDS: usize = 100;

impl Route {
    /// Notes whether a write was rejected, by the schema or by the API.
    pub fn note_write(&self, request: &Request, is_rejected: bool) {
        if let Some(validate) = self.policy.validate.as_ref().filter(|_| request.is_write()) {
            self.fail_fast.record(&validate.fail_fast, is_rejected);
        }
    }

    pub fn is_failing_fast(&self) -> bool {
        self.policy
            .validate
            .as_ref()
            .is_some_and(|validate| validate.fail_fast.enabled != Some(false))
            && self.fail_fast.is_on()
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
        let (Some(ledger), counts) = (ledger, &self.counts) else {
            return checked.map(|passed| passed.fixed);
        };
        let Passed { fixed, fixes, warning, unnamed_fields } =
            checked.inspect_err(|_| counts.checks.add(Check::Quarantined))?;
        if warning.is_some() {
            counts.checks.add(Check::Warned);
            *counts.last_warning.lock() = warning;
        }
        if !unnamed_fields.is_empty() {
            let mut seen = counts.unnamed_fields.lock();
            let room = MAX_UNNAMED_FIELDS.saturating_sub(seen.len());
            seen.extend(
                unnamed_fields.iter().take(room).map(|pointer| pointer.chars().take(200).collect()),
            );
        }
        if fixed.is_some() {
            counts.checks.add(Check::Fixed);
            let audit = self.audit(route, request, run_id, fixes);
            if let Ok(Err(error)) = tokio::time::timeout(
                AUDIT_PATIENCE,
                ledger.store.write(move |tx| tx.put_audit(&audit)),
            )
            .await
            {
                rarely!(error, upstream = self.name(), %error, "a fix is missing from the audit trail");
            }
        }
        Ok(fixed)
    }

    fn audit(
        &self,
        route: &Route,
        request: &Request,
        run_id: Option<&str>,
        fixes: Vec<Fix>,
    ) -> Audit {
        let (mut secrets, secret_path) = (Secrets::default(), route.policy.dead_letter.secret_path);
        secrets.learn_headers(&request.headers);
        let (upstream, method, target) = (
            self.name().into(),
            request.method.to_string(),
            secrets.mask_target(&request.target, secret_path),
        );
        Audit { at: Stamp::now(), upstream, method, target, run_id: run_id.map(Into::into), fixes }
    }
}
