//! The two budgets: how many retries may fail, and how long a run may wait.

use futures_util::future::join_all;
use tokio::time::Instant;

use crate::support::*;

/// One token, and no way to earn another.
const ONE_TOKEN: &str = "budget: {burst: 1, ratio: 0, min_per_second: 0}";

fn failing_under_bad() -> Upstream {
    Upstream::start(|call: &Call| match call.target.starts_with("/bad") {
        true => status(503),
        false => ok(),
    })
}

#[tokio::test]
async fn a_lone_worker_on_a_cold_proxy_gets_all_its_retries() {
    let api = Upstream::start(status(503));
    let proxy = Proxy::start(&api, "").await;
    for n in 0..3 {
        assert_eq!(proxy.get(&format!("/api/{n}")).await.attempts(), 4);
    }
}

#[tokio::test]
async fn a_thousand_failures_at_once_stay_within_the_bound() {
    let api = Upstream::start(status(503));
    let settings = "budget: {burst: 100, min_per_second: 1}
                    breaker: {enabled: false}";
    let proxy = Proxy::start(&api, settings).await;

    let started = Instant::now();
    let answers = join_all((0..1000).map(|n| proxy.get(&format!("/api/{n}")).into_future())).await;
    let bound = 100 + started.elapsed().as_secs() as usize;

    let retries = api.count() - 1000;
    assert!((100..=bound).contains(&retries), "{retries} of {bound}");
    let attempts: usize = answers.iter().map(Answer::attempts).sum();
    assert_eq!(attempts, api.count());
    assert_eq!(proxy.ids("").await.len(), 1000);
}

#[tokio::test]
async fn an_empty_budget_stops_retries_but_not_first_attempts() {
    let api = failing_under_bad();
    let proxy = Proxy::start(&api, ONE_TOKEN).await;
    for (target, attempts) in [("/api/bad/1", 2), ("/api/bad/2", 1)] {
        let answer = proxy.get(target).await;
        assert_eq!((answer.status, answer.attempts()), (503, attempts));
        assert_eq!(answer.reason(), Some("budget-exhausted"));
    }
    assert_eq!(proxy.get("/api/good").await.status, 200);
}

#[tokio::test]
async fn a_retry_that_succeeds_gets_its_token_back() {
    let api = Upstream::start(|call: &Call| status([503, 200][call.repeat]));
    let proxy = Proxy::start(&api, ONE_TOKEN).await;
    for n in 0..5 {
        let answer = proxy.get(&format!("/api/{n}")).await;
        assert_eq!((answer.status, answer.attempts()), (200, 2), "request {n}");
    }
}

#[tokio::test]
async fn successes_earn_retries_at_the_ratio() {
    let api = failing_under_bad();
    let proxy = Proxy::start(&api, "budget: {burst: 3, ratio: 0.25, min_per_second: 0}").await;
    assert_eq!(proxy.get("/api/bad/spends-all").await.attempts(), 4);
    for _ in 0..9 {
        proxy.get("/api/good").await;
    }
    assert_eq!(proxy.get("/api/bad/has-two").await.attempts(), 3);
}

#[tokio::test]
async fn time_earns_retries() {
    let api = Upstream::start(status(503));
    let settings = "budget: {burst: 1, ratio: 0, min_per_second: 5}
                    breaker: {enabled: false}";
    let proxy = Proxy::start(&api, settings).await;
    proxy.get("/api/spends-all").await;
    eventually("a retry", async || proxy.get("/api/later").await.attempts() > 1).await;
}

#[tokio::test]
async fn a_retry_after_a_hinted_wait_takes_no_token() {
    let busy = || status(503).header("retry-after", "0.01");
    let api = Upstream::start([busy(), busy(), busy(), ok()]);
    let answer = Proxy::start(&api, ONE_TOKEN).await.get("/api/x").await;
    assert_eq!((answer.status, answer.attempts()), (200, 4));
}

#[tokio::test]
async fn each_upstream_has_its_own_budget() {
    let (api, other) = (Upstream::start(status(503)), Upstream::start(status(503)));
    let home = Home::with_api(&api, ONE_TOKEN).upstream("other", &other.url(), ONE_TOKEN);
    let proxy = home.start().await;
    assert_eq!(proxy.get("/api/x").await.attempts(), 2);
    assert_eq!(proxy.get("/other/x").await.attempts(), 2);
}

#[tokio::test]
async fn max_wait_caps_the_backoff_of_each_run() {
    let api = Upstream::start(status(503));
    let settings = "retry: {max_retries: 9, base_delay: 100ms, max_delay: 100ms, jitter: none}
                    budget: {max_wait: 250ms, max_wait_window: 1h}";
    let proxy = Proxy::start(&api, settings).await;
    for (target, run, attempts) in
        [("/api/1", "monday", 3), ("/api/2", "monday", 1), ("/api/3", "tuesday", 3)]
    {
        let answer = proxy.get(target).header("spillway-run-id", run).await;
        assert_eq!(answer.attempts(), attempts, "{target}");
        assert_eq!(answer.reason(), Some("budget-exhausted"));
    }
}
