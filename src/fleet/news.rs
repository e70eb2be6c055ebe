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
            let taken = item
                .id
                .split('-')
                .next()
                .and_then(|millis| millis.parse().ok())
                .map(Duration::from_millis);
            let news = item
                .get::<String>("json")
                .and_then(|json| serde_json::from_str::<News>(&json).ok());
            fresh.extend(news.zip(taken).and_then(|(news, taken)| {
                let lasts =
                    news.lasts.min(MAX_HINT).checked_sub(redis_now.saturating_sub(taken))?;
                Some(News { lasts, ..news })
            }));
            self.last_id = item.id;
        }
        Ok(fresh)
    }
}

/// News that is waiting to be told, with when it stops being true.
pub struct Untold(pub String, pub Option<SharedHold>, pub Instant);
