//! `kill -9` at random moments, while writes are being stored and redelivered.
//!
//! `SPILLWAY_KILL_ROUNDS` sets the number of crashes; 200 take about a minute.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
};

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn every_receipt_is_delivered_or_open_and_no_unrepeatable_write_is_applied_twice() {
    let rounds = std::env::var("SPILLWAY_KILL_ROUNDS").map_or(3, |text| text.parse().unwrap());
    // Each write has its own target. The API refuses its first call, and applies every later one.
    let api = Upstream::start(|call: &Call| match call.repeat {
        0 => status(521),
        _ => ok().after(ms(rand::random_range(0..10))),
    });
    let settings = "dead_letter: {respond: accepted}
        retry: {max_retries: 0}
        breaker: {enabled: false}";
    let mut proxy = Proxy::start(&api, settings).await;
    let receipts = RefCell::new(HashMap::new());
    for round in 0..rounds {
        let before = receipts.borrow().len();
        let worker = async |worker: u32| {
            let keyed = worker.is_multiple_of(2);
            for n in 0..100 {
                let kind = if keyed { "keyed" } else { "plain" };
                let target = format!("/{kind}/{round}/{worker}/{n}");
                let mut request = proxy.post(&format!("/api{target}")).body(target.clone());
                if keyed {
                    request = request.header("idempotency-key", &target);
                }
                let Ok(answer) = request.try_send().await else { break };
                assert_eq!(receipts.borrow_mut().insert(answer.receipt(), target), None);
                sleep(ms(rand::random_range(0..40))).await;
            }
        };
        let crash = async {
            eventually("a receipt", async || receipts.borrow().len() > before).await;
            sleep(ms(rand::random_range(0..250))).await;
            proxy.signal(Signal::KILL);
        };
        tokio::join!(join_all((0..4).map(worker)), crash);
        proxy = proxy.kill().await.start().await;
    }
    let scheduled = async || proxy.dlq("stats --state scheduled", 0).await["count"].take();
    eventually("redelivery to end", async || scheduled().await == 0).await;

    let mut applied = HashSet::new();
    for call in api.calls().into_iter().filter(|call| call.repeat > 0) {
        assert_eq!(call.body, call.target);
        assert!(call.repeat == 1 || call.target.starts_with("/keyed"), "{} twice", call.target);
        applied.insert(call.target);
    }
    let in_review: HashSet<_> = proxy.ids("--state review").await.into_iter().collect();
    for (id, target) in receipts.take() {
        let in_doubt = target.starts_with("/plain") && in_review.contains(&id);
        assert!(applied.contains(&target) || in_doubt, "{id} for {target} was lost");
    }
}
