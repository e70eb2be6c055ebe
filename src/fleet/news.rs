//! Holds and open breakers, told to the fleet through one Redis stream. A proxy that joins reads it
//! from the start, and so learns of the holds that are still on.

use std::time::Duration;

use redis::RedisResult;
use redis::aio::MultiplexedConnection;
use redis::streams::StreamReadReply;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::policy::hint::MAX_HINT;
use crate::upstream::SharedHold;

const STREAM: &str = "spillway:news";
const KEPT: u32 = 10_000;
/// How long a read waits for news. It ends at once when there is some.
pub const LISTEN: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct News {
    pub from: String,
    /// The digest of the upstream's URL and the route.
    pub about: String,
    /// For how long it is true, from when Redis took it.
    pub lasts: Duration,
    /// None for a breaker that has opened.
    pub hold: Option<SharedHold>,
}

pub async fn tell(redis: &mut MultiplexedConnection, news: &[News]) -> RedisResult<()> {
    let mut pipe = redis::pipe();
    for news in news {
        let json = serde_json::to_string(news).unwrap_or_default();
        pipe.cmd("XADD").arg(STREAM).arg(("MAXLEN", "~", KEPT, "*", "json", json)).ignore();
    }
    pipe.expire(STREAM, MAX_HINT.as_secs() as i64).exec_async(redis).await
}

pub struct Listener {
    redis: MultiplexedConnection,
    last_id: String,
}

impl Listener {
    pub fn new(redis: MultiplexedConnection) -> Self {
        Self { redis, last_id: "0".into() }
    }

    /// The next news that is still true, each with how long it has left. Ages are by Redis's clock
    /// alone, so the proxies' clocks need not agree.
    pub async fn next(&mut self) -> RedisResult<Vec<News>> {
        let mut read = redis::cmd("XREAD");
        read.arg((
            "COUNT",
            1000,
            "BLOCK",
            LISTEN.as_millis() as u64,
            "STREAMS",
            STREAM,
            &self.last_id,
        ));
        let (reply, (seconds, micros)): (Option<StreamReadReply>, (u64, u64)) =
            redis::pipe().add_command(read).cmd("TIME").query_async(&mut self.redis).await?;
        let redis_now = Duration::from_secs(seconds) + Duration::from_micros(micros);
        let mut fresh = Vec::new();
        for item in reply.into_iter().flat_map(|reply| reply.keys).flat_map(|stream| stream.ids) {
            let json = item.get::<String>("json");
            fresh.extend(json.and_then(|json| still_true(&item.id, &json, redis_now)));
            self.last_id = item.id;
        }
        Ok(fresh)
    }
}

/// An item of the stream, with the time that it has left. Its id starts with when Redis took it.
fn still_true(id: &str, json: &str, redis_now: Duration) -> Option<News> {
    let taken = Duration::from_millis(id.split('-').next()?.parse().ok()?);
    let news: News = serde_json::from_str(json).ok()?;
    let lasts = news.lasts.min(MAX_HINT).checked_sub(redis_now.saturating_sub(taken))?;
    Some(News { lasts, ..news })
}

/// News that is waiting to be told.
pub struct Untold {
    pub about: String,
    pub hold: Option<SharedHold>,
    pub ends: Instant,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    const NOW: Duration = Duration::from_secs(1_800_000_000);

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn fuzz_news_ends_when_its_teller_said(lasts in 0..86_400_000u64, age in 0..86_400_000u64) {
            let [lasts, age] = [lasts, age].map(Duration::from_millis);
            let news = News { from: "é".into(), about: "a".into(), lasts, hold: None };
            let (id, json) = (format!("{}-0", (NOW - age).as_millis()), serde_json::json!(news));
            let left = still_true(&id, &json.to_string(), NOW).map(|news| news.lasts);
            prop_assert_eq!(left, lasts.checked_sub(age));
        }

        #[test]
        fn fuzz_no_news_lasts_over_a_day(
            taken in prop_oneof![fuzz::number(), Just(NOW.as_millis().to_string())],
            json in fuzz::mutated((fuzz::number(), fuzz::number()).prop_map(|(secs, nanos)| {
                format!(r#"{{"from":"","about":"","lasts":{{"secs":{secs},"nanos":{nanos}}}}}"#)
            })),
        ) {
            let news = still_true(&format!("{taken}-0"), &json, NOW);
            prop_assert!(news.is_none_or(|news| news.lasts <= MAX_HINT));
        }
    }
}
