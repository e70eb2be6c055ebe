//! Stopping on SIGTERM.

use std::collections::HashSet;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_call_under_way_finishes_and_one_that_waits_is_stored_and_answered() {
    let finish = Latch::default();
    let api = Upstream::start([ok().until(&finish), status(521)]);
    let proxy = Proxy::start(&api, "retry: {base_delay: 1m, jitter: none}").await;
    let under_way = proxy.post("/api/a").spawn();
    api.called(1).await;
    let waiting = proxy.post("/api/b").spawn();
    api.called(2).await;
    proxy.cli("health").await.exits(0);

    proxy.signal(Signal::TERM);
    let waiting = waiting.await.unwrap();
    assert_eq!((waiting.status, waiting.reason()), (521, Some("shutdown")));
    assert_eq!(proxy.admin("/readyz").await.status, 503);
    proxy.cli("health").await.exits(1);
    finish.release();
    assert_eq!(under_way.await.unwrap().status, 200);
    assert_eq!(proxy.exit().await.ids("").await, [waiting.dead_letter()]);
}

#[tokio::test]
async fn a_write_that_outlasts_the_grace_is_cut_and_kept_for_review() {
    let api = Upstream::start(never());
    let proxy = Home::with_api(&api, "").setting("shutdown_grace: 3s").start().await;
    let hanging = proxy.post("/api/a").spawn();
    api.called(1).await;
    proxy.signal(Signal::TERM);
    let id = hanging.await.unwrap().dead_letter();
    let entry = proxy.exit().await.entry(&id).await;
    assert_has(&entry, json!({"state": "review", "outcome": "unknown", "reason": "shutdown"}));
}

#[tokio::test]
async fn accepted_writes_are_redelivered_while_the_grace_lasts() {
    let api = Upstream::start(status(521));
    let proxy = Proxy::start(&api, "dead_letter: {respond: accepted}").await;
    let id = proxy.post("/api/a").await.dead_letter();
    proxy.signal(Signal::TERM);
    eventually("the drain", async || proxy.admin("/readyz").await.status == 503).await;
    api.reset(ok());
    assert_eq!(proxy.exit().await.state(&id).await, "resolved");
}

#[tokio::test]
async fn under_load_every_request_is_answered_or_refused_unsent() {
    let api =
        Upstream::start(
            |call: &Call| {
                if call.index.is_multiple_of(3) { status(521) } else { ok().after(ms(5)) }
            },
        );
    let proxy = Proxy::start(&api, "").await;
    let worker = async |worker| {
        let mut answers = Vec::new();
        for n in 0..100_000 {
            let target = format!("/{worker}/{n}");
            let Ok(answer) = proxy.post(&format!("/api{target}")).try_send().await else { break };
            answers.push((target, answer));
        }
        answers
    };
    let stop = async {
        api.called(300).await;
        proxy.signal(Signal::TERM);
    };
    let (answers, ()) = tokio::join!(futures_util::future::join_all((0..16).map(worker)), stop);
    let stored: HashSet<_> = proxy.exit().await.ids("").await.into_iter().collect();
    let answered: HashSet<_> = answers.iter().flatten().map(|(target, _)| target).collect();
    assert!(
        api.targets().iter().all(|target| answered.contains(target)),
        "a sent request had no answer"
    );
    for (_, answer) in answers.iter().flatten().filter(|(_, answer)| answer.status != 200) {
        assert!(stored.contains(&answer.dead_letter()));
    }
}
