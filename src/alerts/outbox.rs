//! Notifications that have yet to be delivered. Each channel gets its own in order.

use std::collections::HashSet;
use std::time::Duration;

use metrics::counter;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::alert::Alert;
use super::send::{Undelivered, send};
use crate::config::{Channel, Policy};
use crate::policy::backoff::backoff;
use crate::stamp::Stamp;
use crate::telemetry::rarely;

const MAX_WAITING: usize = 1000;
const GIVE_UP_AFTER: Duration = Duration::from_hours(24);

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Outbox {
    waiting: Vec<Notification>,
    #[serde(skip)]
    sending: JoinSet<(String, Result<(), Undelivered>)>,
    /// The channels that have a send under way.
    #[serde(skip)]
    busy: HashSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Notification {
    channel: String,
    alert: Alert,
    queued: Stamp,
    failures: u32,
    not_before: Stamp,
}

fn count(channel: &str, result: &str) {
    let labels = [("channel", channel.to_owned()), ("result", result.to_owned())];
    counter!("spillway_alert_notifications_total", &labels).increment(1);
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn push(&mut self, channel: &str, alert: &Alert, now: Stamp) {
        if self.waiting.iter().filter(|waiting| waiting.channel == channel).count() >= MAX_WAITING {
            rarely!(
                error,
                channel,
                "too many alerts are waiting for this channel; one was dropped"
            );
            return count(channel, "dropped");
        }
        self.waiting.push(Notification {
            channel: channel.into(),
            alert: alert.clone(),
            queued: now,
            failures: 0,
            not_before: now,
        });
    }

    /// Starts the first notification of each channel, if it is due.
    pub fn start_due(&mut self, channels: &[Channel], now: Stamp) {
        self.waiting.retain(|waiting| {
            self.busy.contains(&waiting.channel)
                || channels.iter().any(|channel| channel.name == waiting.channel)
        });
        for channel in channels {
            let first = self.waiting.iter().find(|waiting| waiting.channel == channel.name);
            if let Some(first) = first
                && first.not_before <= now
                && self.busy.insert(channel.name.clone())
            {
                let (channel, alert) = (channel.clone(), first.alert.clone());
                self.sending
                    .spawn(async move { (channel.name.clone(), send(&channel, &alert).await) });
            }
        }
    }

    /// Waits for a send to end, and records how. Never ends if none is under way.
    pub async fn settle_one(&mut self) {
        let Some(Ok((channel, result))) = self.sending.join_next().await else {
            return std::future::pending().await;
        };
        self.busy.remove(&channel);
        let Some(index) = self.waiting.iter().position(|waiting| waiting.channel == channel) else {
            return;
        };
        let (first, now) = (&mut self.waiting[index], Stamp::now());
        match result {
            Ok(()) => count(&channel, "sent"),
            Err(Undelivered { error, is_permanent, .. })
                if is_permanent || now.since(first.queued) > GIVE_UP_AFTER =>
            {
                let rule = first.alert.rule;
                tracing::error!(channel, %rule, error, "gave up on sending an alert");
                count(&channel, "dropped");
            }
            Err(Undelivered { error, hint, .. }) => {
                rarely!(warn, channel, error, "cannot send an alert; it will be tried again");
                let pause = hint.unwrap_or_else(|| {
                    backoff(&Policy::built_in().retry, first.failures, &mut rand::rng())
                });
                first.not_before = now + pause;
                first.failures += 1;
                return count(&channel, "retried");
            }
        }
        self.waiting.remove(index);
    }
}
