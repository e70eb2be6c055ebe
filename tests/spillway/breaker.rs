//! The circuit breaker: when it opens, when it must not, and how it closes again.

use futures_util::future::join_all;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

/// Opens on three failures, then stays open and refuses at once.
const STAYS_OPEN: &str = "retry: {max_retries: 0}
    breaker: {consecutive_failures: 3, cooldown: 1m, hold: 0s}";

/// Opens on three failures, probes soon, and makes requests wait for it meanwhile.
const PROBES_SOON: &str = "retry: {max_retries: 0}
    breaker: {consecutive_failures: 3, cooldown: 100ms, hold: 1m}";

/// The default triggers, with any opening made plain to see.
const DEFAULT_TRIGGERS: &str = "breaker: {cooldown: 1m, hold: 0s}";

const STATE: &str = "spillway_breaker_state upstream=api";

async fn trip(proxy: &Proxy) {
    for n in 0..3 {
        assert_eq!(proxy.get(&format!("/api/trip/{n}")).await.attempts(), 1);
    }
}

async fn tripped(settings: &str) -> (Upstream, Proxy) {
    let api = Upstream::start(status(500));
    let proxy = Proxy::start(&api, settings).await;
    trip(&proxy).await;
    (api, proxy)
}

fn crowd(proxy: &Proxy) -> Vec<AbortOnDropHandle<Answer>> {
    let client = |n| proxy.get(&format!("/api/crowd/{n}")).spawn();
    (0..50).map(client).collect()
}

async fn successes(clients: Vec<AbortOnDropHandle<Answer>>) -> usize {
    let answers = join_all(clients).await.into_iter().map(Result::unwrap);
    answers.filter(|answer| answer.status == 200).count()
}

/// Waits for call number `count`, then gives one more the time to show up, which it must not.
async fn calls_stop_at(api: &Upstream, count: usize) {
    api.called(count).await;
    sleep(ms(250)).await;
    assert_eq!(api.count(), count, "more than one probe at a time");
}

#[tokio::test]
async fn a_streak_of_failures_opens_it_and_requests_are_stored_unsent() {
    let (api, proxy) = tripped(STAYS_OPEN).await;

    let answer = proxy.post("/api/orders").body("order").await;

    assert_eq!((answer.status, answer.attempts(), api.count()), (503, 0, 3));
    assert_eq!(answer.reason(), Some("breaker-open"));
    assert!(answer.error_message().contains("breaker"), "{answer:?}");
    let seconds: u32 = answer.header("retry-after").unwrap().parse().unwrap();
    assert!(seconds >= 1);
    let entry = proxy.entry(&answer.dead_letter()).await;
    assert_eq!(entry["state"], "pending");
    assert_eq!(entry["outcome"], "not-sent");
    proxy.metric_reaches(STATE, 1).await;
}

#[tokio::test]
async fn refused_connections_open_it() {
    let api = Upstream::stopped(ok());
    let proxy = Proxy::start(&api, STAYS_OPEN).await;
    trip(&proxy).await;
    assert_eq!(proxy.get("/api/x").await.reason(), Some("breaker-open"));
}

#[tokio::test]
async fn a_high_failure_rate_opens_it_once_there_are_enough_calls() {
    let api = Upstream::start(|call: &Call| status([500, 500, 200][call.index % 3]));
    let settings = "retry: {max_retries: 0}
        breaker: {failure_rate: 0.5, min_calls: 12, window: 1m, cooldown: 1m, hold: 0s}";
    let proxy = Proxy::start(&api, settings).await;
    for n in 0..20 {
        proxy.get(&format!("/api/{n}")).await;
    }
    assert!((12..=13).contains(&api.count()), "{} calls", api.count());
}

#[tokio::test]
async fn any_other_answer_ends_a_streak() {
    let api = Upstream::start(|call: &Call| status([500, 500, 404][call.index % 3]));
    let proxy = Proxy::start(&api, STAYS_OPEN).await;
    for n in 0..9 {
        assert_eq!(proxy.get(&format!("/api/{n}")).await.attempts(), 1);
    }
}

#[tokio::test]
async fn a_throttle_neither_adds_to_a_streak_nor_ends_it() {
    let api = Upstream::start([500, 429, 500, 429, 500].map(status));
    let proxy = Proxy::start(&api, STAYS_OPEN).await;
    for n in 0..5 {
        assert_eq!(proxy.get(&format!("/api/{n}")).await.attempts(), 1);
    }
    assert_eq!(proxy.get("/api/x").await.reason(), Some("breaker-open"));
}

#[tokio::test]
async fn a_disabled_breaker_never_opens() {
    let settings = STAYS_OPEN.replace("breaker: {", "breaker: {enabled: false, ");
    let (_api, proxy) = tripped(&settings).await;
    assert_eq!(proxy.get("/api/x").await.attempts(), 1);
}

#[tokio::test]
async fn an_open_breaker_stops_only_its_own_upstream() {
    let (api, other) = (Upstream::start(status(500)), Upstream::start(ok()));
    let home = Home::with_api(&api, STAYS_OPEN).upstream("other", &other.url(), STAYS_OPEN);
    let proxy = home.start().await;
    trip(&proxy).await;
    assert_eq!(proxy.get("/api/x").await.reason(), Some("breaker-open"));
    assert_eq!(proxy.get("/other/x").await.status, 200);
}

#[tokio::test]
async fn one_bad_request_sent_five_times_leaves_it_closed() {
    let api = Upstream::start(status(500));
    let proxy = Proxy::start(&api, DEFAULT_TRIGGERS).await;
    for _ in 0..5 {
        assert_eq!(proxy.get("/api/poison").await.attempts(), 4);
    }
    api.reset(ok());
    assert_eq!(proxy.get("/api/good").await.status, 200);
}

#[tokio::test]
async fn fast_failures_among_slow_successes_leave_it_closed() {
    let api = Upstream::start(|call: &Call| match call.index % 10 {
        0 | 3 | 6 => status(500),
        _ => ok().after(ms(300)),
    });
    let proxy = Proxy::start(&api, DEFAULT_TRIGGERS).await;
    let worker = async |n| {
        for page in 0..2 {
            let answer = proxy.get(&format!("/api/{n}/{page}")).await;
            assert_ne!(answer.reason(), Some("breaker-open"));
        }
    };
    join_all((0..500).map(worker)).await;
}

#[tokio::test]
async fn a_good_probe_after_the_cooldown_closes_it() {
    let (api, proxy) = tripped(PROBES_SOON).await;
    let opened = api.calls()[2].at;
    let verdict = Latch::default();
    api.reset(ok().until(&verdict));

    let clients = crowd(&proxy);
    calls_stop_at(&api, 1).await;
    assert!(api.only_call().at >= opened + ms(100));
    proxy.metric_reaches(STATE, 2).await;
    verdict.release();

    assert_eq!(successes(clients).await, 50);
    proxy.metric_reaches(STATE, 0).await;
}

#[tokio::test]
async fn a_failed_probe_opens_it_for_another_cooldown() {
    let (api, proxy) = tripped(PROBES_SOON).await;
    api.reset([status(500), ok()]);
    assert_eq!(successes(crowd(&proxy)).await, 49);
    assert!(api.gaps()[0] >= ms(100), "{:?}", api.gaps()[0]);
}

#[tokio::test]
async fn a_probe_answered_404_closes_it() {
    let (api, proxy) = tripped(PROBES_SOON).await;
    let all_arrived = Latch::default();
    api.reset([status(404), ok().until(&all_arrived)]);
    let clients = crowd(&proxy);
    api.called(50).await;
    all_arrived.release();
    assert_eq!(successes(clients).await, 49);
}

#[tokio::test]
async fn a_throttled_probe_gives_its_place_to_one_other() {
    let (api, proxy) = tripped(PROBES_SOON).await;
    let verdict = Latch::default();
    api.reset([status(429), ok().until(&verdict)]);
    let clients = crowd(&proxy);
    calls_stop_at(&api, 2).await;
    verdict.release();
    assert_eq!(successes(clients).await, 49);
}

#[tokio::test]
async fn a_probe_that_hangs_times_out_and_another_follows() {
    let (api, proxy) = tripped(&format!("{PROBES_SOON}\ntimeouts: {{response: 1s}}")).await;
    api.reset([never(), ok()]);
    assert_eq!(successes(crowd(&proxy)).await, 49);
    assert!(api.gaps()[0] >= ms(500), "{:?}", api.gaps()[0]);
}

#[tokio::test]
async fn a_probe_that_loses_its_client_gives_its_place_to_one_other() {
    let (api, proxy) = tripped(PROBES_SOON).await;
    let verdict = Latch::default();
    api.reset([never(), ok().until(&verdict)]);
    let prober = proxy.get("/api/probe").spawn();
    api.called(1).await;

    let clients = crowd(&proxy);
    calls_stop_at(&api, 1).await;
    drop(prober);
    calls_stop_at(&api, 2).await;
    verdict.release();

    assert_eq!(successes(clients).await, 50);
}

#[tokio::test]
async fn nobody_waits_for_a_probe_that_is_later_than_the_hold() {
    let settings = "retry: {max_retries: 0}
                    breaker: {consecutive_failures: 3, cooldown: 2m, hold: 1m}";
    let (_api, proxy) = tripped(settings).await;
    assert_eq!(proxy.get("/api/x").await.reason(), Some("breaker-open"));
}

#[tokio::test]
async fn waiting_requests_fail_when_the_outage_outlasts_the_hold() {
    let settings = "retry: {max_retries: 0}
                    breaker: {consecutive_failures: 3, cooldown: 200ms, hold: 500ms}";
    let (api, proxy) = tripped(settings).await;
    api.reset(status(500));
    let answers = join_all(crowd(&proxy)).await.into_iter().flatten();
    let refused = answers.filter(|answer| answer.reason() == Some("breaker-open"));
    assert!(refused.count() >= 40, "{} calls got through", api.count());
}

#[tokio::test]
async fn a_blip_fails_no_request() {
    let api = Upstream::start(ok());
    // The built-in backoff, in place of the short one that tests get.
    let proxy = Proxy::start(&api, "retry: {base_delay: 1s}").await;
    let over = Latch::default();
    let worker = async |n| {
        while !over.is_released() {
            let answer = proxy.get(&format!("/api/{n}")).await;
            assert_eq!(answer.status, 200, "{answer:?}");
            sleep(ms(20)).await;
        }
    };
    let blip = async {
        api.called(100).await;
        api.stop().await;
        sleep(ms(1000)).await;
        api.listen();
        over.release();
    };
    tokio::join!(join_all((0..50).map(worker)), blip);
    assert!(proxy.entries("").await.is_empty());
}
