//! Quota headers: what remains is spent, then everyone waits for the reset.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;

use crate::support::*;

type Headers = Vec<(&'static str, String)>;

fn with(reply: Reply, headers: &Headers) -> Reply {
    headers.iter().fold(reply, |reply, (name, value)| reply.header(name, value))
}

fn quota(remaining: &str, reset: &str) -> Headers {
    vec![("x-ratelimit-remaining", remaining.into()), ("x-ratelimit-reset", reset.into())]
}

/// Each way to say that nothing remains for `seconds`, by an API whose clock is an hour slow.
fn spent_for(seconds: u64) -> Vec<Headers> {
    let clock = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - 3600;
    let at = |epoch| UNIX_EPOCH + Duration::from_secs(epoch);
    let forms = [
        ("x-ratelimit-remaining", "x-ratelimit-reset", seconds.to_string()),
        ("x-ratelimit-remaining", "x-ratelimit-reset", (clock + seconds).to_string()),
        ("x-ratelimit-remaining", "x-ratelimit-reset", format!("{}.25", clock + seconds)),
        ("ratelimit-remaining", "ratelimit-reset", seconds.to_string()),
        ("x-ratelimit-remaining-requests", "x-ratelimit-reset-requests", format!("0m{seconds}s")),
        ("x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens", format!("{seconds}000ms")),
        (
            "anthropic-ratelimit-requests-remaining",
            "anthropic-ratelimit-requests-reset",
            humantime::format_rfc3339(at(clock + seconds)).to_string(),
        ),
    ];
    let date = ("date", httpdate::fmt_http_date(at(clock)));
    let pair =
        |(remaining, reset, value)| vec![(remaining, "0".into()), (reset, value), date.clone()];
    let structured = vec![("ratelimit", format!(r#""default";r=0;t={seconds}"#))];
    forms.into_iter().map(pair).chain([structured]).collect()
}

#[tokio::test]
async fn a_throttle_waits_for_its_reset_or_its_hint_in_milliseconds() {
    let hints = ["retry-after-ms", "x-ms-retry-after-ms"].map(|name| vec![(name, "1000".into())]);
    join_all(spent_for(1).into_iter().chain(hints).map(async |headers| {
        let api = Upstream::start([with(status(429), &headers), ok()]);
        let answer = Proxy::start(&api, "").await.get("/api/orders").await;
        assert_eq!((answer.status, answer.attempts()), (200, 2), "{headers:?}");
        assert!(api.gaps()[0] >= ms(1000), "{headers:?}: {:?}", api.gaps());
    }))
    .await;
}

#[tokio::test]
async fn a_good_answer_with_nothing_remaining_is_delivered_once_and_the_next_call_waits() {
    let api = Upstream::start([with(ok().body("last"), &quota("0", "1")), ok()]);
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.post("/api/orders").await;
    assert_eq!((answer.text(), answer.attempts()), ("last", 1));
    assert_eq!(answer.header("x-ratelimit-remaining"), Some("0"));
    assert_eq!(proxy.get("/api/next").await.status, 200);
    assert!(api.gaps()[0] >= ms(1000), "{:?}", api.gaps());
}

#[tokio::test]
async fn what_remains_is_spent_and_no_more() {
    let api = Upstream::start(|call: &Call| {
        with(ok(), &quota(&5_usize.saturating_sub(call.index).to_string(), "3000"))
    });
    let proxy = Proxy::start(&api, "").await;
    proxy.get("/api/first").await;
    let answers = join_all((0..20).map(|n| proxy.get(&format!("/api/{n}")).into_future())).await;
    let sent = answers.iter().filter(|answer| answer.status == 200).count();
    assert_eq!((sent, api.count()), (5, 6));
}

#[tokio::test]
async fn a_long_hint_holds_every_path_when_the_quota_is_spent() {
    let api = Upstream::start([with(throttle("600"), &quota("0", "600")), ok()]);
    let proxy = Proxy::start(&api, "").await;
    proxy.get("/api/orders").await;
    let answer = proxy.get("/api/users").await;
    assert_eq!((answer.status, answer.attempts()), (429, 0));
}

#[tokio::test]
async fn retry_after_wins_over_the_reset() {
    let api = Upstream::start([with(throttle("0.2"), &quota("0", "3000")), ok()]);
    let answer = Proxy::start(&api, "").await.get("/api/orders").await;
    assert_eq!((answer.status, answer.attempts()), (200, 2));
}

#[tokio::test]
async fn quota_headers_that_make_no_sense_hold_nobody() {
    let odd = [("-1", "3000"), ("0", "0"), ("0", "NaN"), ("0", "-5"), ("many", "3000"), ("0", "")];
    for (remaining, reset) in odd {
        let api = Upstream::start(with(ok(), &quota(remaining, reset)));
        let proxy = Proxy::start(&api, "").await;
        for _ in 0..3 {
            assert_eq!(proxy.get("/api/orders").await.status, 200, "{remaining}, {reset}");
        }
    }
}

#[tokio::test]
async fn without_adaptive_a_good_answers_quota_is_ignored() {
    let api = Upstream::start(with(ok(), &quota("0", "3000")));
    let proxy = Proxy::start(&api, "limit: {adaptive: false}").await;
    for _ in 0..3 {
        assert_eq!(proxy.get("/api/orders").await.status, 200);
    }
}
