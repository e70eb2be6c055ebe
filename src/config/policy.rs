//! The policy sections: what `defaults` and an upstream may each set.

use std::time::Duration;

use bytesize::ByteSize;
use http::StatusCode;

use super::layer::{Layered, section};
use super::values::{Share, choices};
use super::{Rate, Rule};
use crate::terms::term;

/// Declares the policy sections, and `with_policy!`, which adds them to a struct of the file.
/// serde's `flatten` would do that too, but it loses line numbers and unknown keys.
/// `$d` is a `$`, which is the only way to write one in the inner macro.
macro_rules! policy {
    ($d:tt $($(#[$doc:meta])* $key:ident: $type:ty,)*) => {
        section! {
            /// How requests are delivered.
            Policy from PolicyLayer { $($(#[$doc])* $key: $type,)* }
        }

        macro_rules! with_policy {
            ($d(#[$d meta:meta])* $d name:ident { $d($d own:tt)* }) => {
                $d(#[$d meta])*
                #[derive(Clone, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
                #[serde(deny_unknown_fields, expecting = "keys and values")]
                pub struct $d name {
                    $d($d own)*
                    $(
                        $(#[$doc])*
                        #[serde(skip_serializing_if = "Option::is_none")]
                        pub $key: Option<<$type as Layered>::Typed>,
                    )*
                }

                impl $d name {
                    pub fn policy(&self) -> PolicyLayer {
                        PolicyLayer { $($key: self.$key.clone(),)* }
                    }
                }
            };
        }
        pub(super) use with_policy;
    };
}

policy! { $
    /// The largest request body; a larger one gets 413.
    max_body: bytesize::ByteSize,
    timeouts: crate::config::Timeouts,
    retry: crate::config::Retry,
    budget: crate::config::Budget,
    breaker: crate::config::Breaker,
    limit: crate::config::Limit,
    dead_letter: crate::config::DeadLetter,
    validate: Option<crate::config::Validate>,
    /// Checked before `retry.statuses`. The first that matches wins.
    rules: crate::config::Rules,
}

section! {
    /// Time limits of one attempt.
    Timeouts from TimeoutsLayer {
        /// For DNS, TCP and TLS together.
        connect: Duration,
        /// From the end of the request to the head of the response.
        response: Duration,
        /// The longest silence within a response body.
        idle: Duration,
        /// A connection older than this takes no new request, so that traffic follows DNS.
        connection_age: Duration,
    }
}

section! {
    /// What is retried, how often, and how soon.
    Retry from RetryLayer {
        /// Resends after the first attempt.
        max_retries: u32,
        /// The backoff before the first retry. It doubles with each.
        base_delay: Duration,
        /// The cap on that doubling.
        max_delay: Duration,
        /// How the backoff is randomised.
        jitter: Jitter,
        /// No wait ends and no attempt starts later than this after the request arrived.
        deadline: Duration,
        /// The statuses that are retried.
        statuses: Vec<StatusCode>,
        /// Whether a request that may have been applied is safe to repeat.
        idempotent: Idempotent,
        /// Gives a write that has no Idempotency-Key one, for all its attempts and replays.
        add_idempotency_key: bool,
        /// Whether PUT, PATCH and DELETE to one target must keep their order.
        ordered: bool,
        /// Responses up to this size are read whole, so that one cut short can be retried.
        buffer_response: ByteSize,
    }
}

section! {
    /// Bounds on retries, across all requests.
    Budget from BudgetLayer {
        /// Retry tokens earned by each success.
        ratio: f64,
        /// Retry tokens earned each second.
        min_per_second: f64,
        /// The most tokens held, and the number at the start.
        burst: u32,
        /// The most time that one run id spends in backoff in a window.
        max_wait: Option<Duration>,
        /// That window.
        max_wait_window: Duration,
    }
}

section! {
    /// When to stop calling an upstream that is down.
    Breaker from BreakerLayer {
        /// Whether the breaker ever opens.
        enabled: bool,
        /// Opens after this many requests fail in a row.
        consecutive_failures: u32,
        /// Opens when this share of the attempts in `window` has failed.
        failure_rate: Share,
        /// The time over which `failure_rate` is judged.
        window: Duration,
        /// The fewest attempts in `window` for `failure_rate` to count.
        min_calls: u32,
        /// The time from opening to the next probe.
        cooldown: Duration,
        /// For this long at the start of an outage, requests wait instead of failing.
        hold: Duration,
    }
}

section! {
    /// How fast requests may go. Those over a limit queue, up to their deadline.
    Limit from LimitLayer {
        /// Paces each credential by the API's quota headers and throttles.
        adaptive: bool,
        /// As in 100/s, 1200/min or 5000/h, spread evenly.
        rate: Option<Rate>,
        /// The most calls under way at once.
        concurrency: Option<u32>,
    }
}

section! {
    /// What happens to requests that Spillway gives up on.
    DeadLetter from DeadLetterLayer {
        /// Whether they are stored.
        enabled: bool,
        /// Whether the caller of a stored write gets the error, or a 202 receipt.
        respond: Respond,
        /// How long an accepted write is redelivered before it waits for an operator.
        redeliver_for: Duration,
        /// Masks the path: some webhooks keep their secret there.
        secret_path: bool,
    }
}

term! { Jitter { Full, Additive, Proportional, None } }
term! { Idempotent { Auto, True, False } }
term! { Respond { Error, Accepted } }
choices!(Jitter, Idempotent, Respond);

impl Limit {
    pub fn is_set(&self) -> bool {
        self.rate.is_some() || self.concurrency.is_some()
    }
}

impl Policy {
    /// Finds a value that parses but cannot work, and names its key.
    pub(super) fn check(&self) -> Result<(), String> {
        let Self { timeouts, retry, budget, breaker, limit, rules, .. } = self;
        let must_not_be_zero = [
            ("timeouts.connect", timeouts.connect.is_zero()),
            ("timeouts.response", timeouts.response.is_zero()),
            ("timeouts.idle", timeouts.idle.is_zero()),
            ("retry.deadline", retry.deadline.is_zero()),
            ("budget.max_wait_window", budget.max_wait_window.is_zero()),
            ("breaker.consecutive_failures", breaker.consecutive_failures == 0),
            ("breaker.failure_rate", breaker.failure_rate.0 == 0.0),
            ("limit.concurrency", limit.concurrency == Some(0)),
            ("breaker.window", breaker.window.is_zero()),
            ("breaker.cooldown", breaker.cooldown.is_zero()),
        ];
        if let Some((key, _)) = must_not_be_zero.iter().find(|(_, is_zero)| *is_zero) {
            return Err(format!("{key}: must be more than zero"));
        }
        if retry.statuses.iter().any(|status| status.as_u16() < 400) {
            return Err("retry.statuses: a status below 400 is a success; use a rule".into());
        }
        let matches_all =
            |rule: &Rule| rule.status.is_empty() && rule.header.is_empty() && rule.json.is_empty();
        if rules.0.iter().any(matches_all) {
            return Err("rules: a rule needs a status, header or json to match".into());
        }
        Ok(())
    }
}
