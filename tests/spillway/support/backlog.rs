//! A store with something in it.

use super::{Proxy, Upstream, ok};

/// A proxy holding `count` pending POSTs, to `/0`, `/1`…, and their ids. Its API is well again.
pub async fn backlog(count: usize, settings: &str) -> (Upstream, Proxy, Vec<String>) {
    let api = Upstream::stopped(ok());
    let proxy = Proxy::start(&api, settings).await;
    let mut ids = Vec::new();
    for n in 0..count {
        let answer = proxy.post(&format!("/api/{n}")).body("order").await;
        ids.push(answer.dead_letter());
    }
    api.listen();
    (api, proxy, ids)
}
