//! Waiting on conditions, with a limit that turns a hang into a failure.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// Far longer than anything takes on a busy machine, so that it says nothing about speed.
const PATIENCE: Duration = Duration::from_secs(30);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Awaits `future`, and fails the test, naming `what`, if it never ends.
pub async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Polls until `condition` holds, and fails the test, naming `what`, if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    patiently(what, async {
        while !condition().await {
            sleep(ms(10)).await;
        }
    })
    .await;
}

/// Holds whoever waits on it until the test releases it, once and for all.
#[derive(Clone, Default)]
pub struct Latch(CancellationToken);

impl Latch {
    pub fn release(&self) {
        self.0.cancel();
    }

    pub fn is_released(&self) -> bool {
        self.0.is_cancelled()
    }

    pub(super) async fn released(&self) {
        self.0.cancelled().await;
    }
}
