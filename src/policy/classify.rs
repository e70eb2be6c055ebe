//! What an answer means: whether to try again, and what it says about the request and the API.

use std::time::{Duration, SystemTime};

use http::response::Parts;
use http::{StatusCode, header::RETRY_AFTER};

use super::breaker::Health;
use super::quota::Quota;
use super::{hint, rules};
use crate::config::{Policy, Then};
use crate::terms::{Category, Outcome};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Class {
    Success,
    /// The API's word to the caller, such as 404.
    Final,
    /// Final by a rule, and so never stored.
    Waived,
    Retry,
    Throttle,
    /// It refers to something that the API does not have yet: stored at once.
    Later,
    /// The data is at fault: stored for review.
    Reject,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Judgement {
    pub class: Class,
    pub health: Health,
    pub outcome: Outcome,
    pub category: Category,
    pub hint: Option<Duration>,
    pub quota: Option<Quota>,
}

impl Judgement {
    /// For an attempt that got no whole answer.
    pub fn of_fault(outcome: Outcome, category: Category) -> Self {
        Self {
            class: Class::Retry,
            health: Health::Down,
            outcome,
            category,
            hint: None,
            quota: None,
        }
    }

    /// `wall_clock` is asked only for a failure or a quota.
    pub fn of_answer(
        policy: &Policy,
        is_write: bool,
        head: &Parts,
        whole_body: Option<&[u8]>,
        wall_clock: impl Fn() -> SystemTime,
    ) -> Self {
        let status = head.status;
        let rule = rules::first_match(policy, head, whole_body);
        let class = match (rule.map(|rule| rule.then), status.as_u16()) {
            (Some(Then::Pass) | None, ..400) => Class::Success,
            (Some(Then::Pass), _) => Class::Waived,
            (Some(Then::Retry), _) => Class::Retry,
            (Some(Then::Throttle), _) => Class::Throttle,
            (Some(Then::Reject), _) => Class::Reject,
            (Some(Then::Later), _) => Class::Later,
            (None, 429) if policy.retry.statuses.contains(&status) => Class::Throttle,
            (None, _) if policy.retry.statuses.contains(&status) => Class::Retry,
            (None, 400 | 422) if is_write => Class::Reject,
            (None, _) => Class::Final,
        };
        let throttled = class == Class::Throttle
            || (status == StatusCode::TOO_MANY_REQUESTS
                && matches!(class, Class::Retry | Class::Final));
        let quota = Quota::read(&head.headers, &wall_clock);
        let hint = (throttled || matches!(class, Class::Retry | Class::Later)).then(|| {
            let reset =
                quota.filter(|quota| throttled && quota.remaining == 0).map(|quota| quota.reset_in);
            hint::retry_after(&head.headers, wall_clock())
                .or(reset)
                .or(rule.and_then(|rule| rule.wait))
        });
        let hint = hint.flatten();
        let refused = match status.as_u16() {
            _ if throttled => true,
            400..500 | 521 | 523 | 529 => true,
            503 => {
                hint::retry_after(&head.headers, wall_clock()).is_some()
                    || head.headers.contains_key(RETRY_AFTER)
            }
            ..400 => class == Class::Later,
            _ => false,
        };
        let health = match class {
            _ if throttled || status == StatusCode::TOO_MANY_REQUESTS => Health::NoVerdict,
            Class::Retry if status.is_server_error() => Health::Down,
            _ => Health::Up,
        };
        let category = match (class, status.as_u16()) {
            _ if throttled => Category::RateLimit,
            (Class::Later, _) => Category::LateReference,
            (Class::Reject, _) => Category::Validation,
            (_, 401 | 403) => Category::Auth,
            _ => Category::Upstream,
        };
        let outcome = if refused { Outcome::Refused } else { Outcome::Unknown };
        Self { class, health, outcome, category, hint, quota }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writes_answers_are_classified_as_documented() {
        use {Class::*, Health::*, Outcome::*};
        let cases = [
            (404, None, Final, Up, Refused),
            (408, None, Retry, Up, Refused),
            (422, None, Reject, Up, Refused),
            (429, None, Throttle, NoVerdict, Refused),
            (500, Some("1"), Retry, Down, Unknown),
            (501, None, Final, Up, Unknown),
            (503, None, Retry, Down, Unknown),
            (503, Some("0"), Retry, Down, Refused),
            (529, None, Retry, Down, Refused),
        ];
        for (status, retry_after, class, health, outcome) in cases {
            let (mut head, ()) = http::Response::new(()).into_parts();
            head.status = StatusCode::from_u16(status).unwrap();
            head.headers.extend(retry_after.map(|value| (RETRY_AFTER, value.parse().unwrap())));
            let got = Judgement::of_answer(&Policy::with(""), true, &head, None, SystemTime::now);
            assert_eq!((got.class, got.health, got.outcome), (class, health, outcome), "{status}");
        }
    }
}
