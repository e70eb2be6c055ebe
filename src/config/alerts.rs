//! `alerts`: the rules' settings, and where alerts go.

use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::collections::OneOrMany;
use super::file::Name;
use super::layer::{Layered, section};
use super::setting::{FromText, Setting};
use super::values::{Share, choices};
use super::{BaseUrl, Secret, Via};
use crate::terms::term;

const PAGERDUTY_EVENTS: &str = "https://events.pagerduty.com/v2/enqueue";

term! { Severity { Info, Warning, Critical } }
choices!(Severity);

/// What every rule can set.
pub struct Routing<'a> {
    pub enabled: bool,
    pub severity: Severity,
    pub channels: Option<&'a [String]>,
    pub runbook: Option<&'a str>,
}

/// Declares the rules: their names, their settings, and a lookup from one to the other.
macro_rules! alert_rules {
    ($($(#[$meta:meta])* $key:ident: $name:ident from $layer:ident { $($own:tt)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[derive(strum::Display, strum::VariantArray)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum AlertRule { $($name),* }

        $(section! {
            $(#[$meta])*
            $name from $layer {
                $($own)*
                /// On unless set to false.
                enabled: Option<bool>,
                severity: Severity,
                /// By default, all that take its severity.
                channels: Option<Vec<String>>,
                /// A URL.
                runbook: Option<String>,
            }
        })*

        section! {
            /// Each rule's settings.
            AlertRules from AlertRulesLayer { $($key: $name,)* }
        }

        impl AlertRules {
            pub fn routing(&self, rule: AlertRule) -> Routing<'_> {
                match rule {$(
                    AlertRule::$name => Routing {
                        enabled: self.$key.enabled.unwrap_or(true),
                        severity: self.$key.severity,
                        channels: self.$key.channels.as_deref(),
                        runbook: self.$key.runbook.as_deref(),
                    },
                )*}
            }
        }
    };
}

alert_rules! {
    /// A breaker is open, beyond a blip.
    breaker_open: BreakerOpen from BreakerOpenLayer {
        /// How long it must have been open. By default, until requests stop waiting for it.
        threshold: Option<Duration>,
    }
    /// Too many of the last 24 hours' requests were stored.
    dead_letter_rate: DeadLetterRate from DeadLetterRateLayer {
        threshold: Share,
        /// Above this share it is critical.
        critical_threshold: Share,
        min_requests: u32,
    }
    /// An open entry is old.
    dead_letter_age: DeadLetterAge from DeadLetterAgeLayer {
        threshold: Duration,
    }
    /// Open entries fill much of the store. It is critical while entries are refused.
    store_full: StoreFull from StoreFullLayer {
        threshold: Share,
    }
    /// Retries were refused.
    budget_exhausted: BudgetExhausted from BudgetExhaustedLayer {
        /// How many, with no five minutes between two.
        threshold: u32,
    }
    /// The last 24 hours had far fewer requests than the days before.
    volume_anomaly: VolumeAnomaly from VolumeAnomalyLayer {
        threshold: Share,
        /// The least daily average that is judged.
        min_requests: u32,
    }
    /// An upstream has had no success within its `freshness`.
    freshness: Freshness from FreshnessLayer {
        /// For upstreams that set no `freshness`.
        threshold: Option<Duration>,
    }
    /// Bodies failed `validate.warn`.
    validation_warning: ValidationWarning from ValidationWarningLayer {
        /// How many, with no five minutes between two.
        threshold: u32,
    }
    /// A body had a field that `validate.schema` does not name.
    schema_drift: SchemaDrift from SchemaDriftLayer {
        /// It clears when the field has not been seen for this long.
        threshold: Duration,
    }
    /// Nearly all recent writes were rejected. `validate.fail_fast` has the threshold.
    failing_fast: FailingFast from FailingFastLayer {}
    /// The command under `exec` failed, or left entries open.
    pipeline_failure: PipelineFailure from PipelineFailureLayer {
        /// The fewest open entries that count.
        threshold: u32,
    }
}

/// Alerts.
#[derive(Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys and values")]
pub struct AlertsFile {
    /// Where alerts are sent, by name.
    channels: Option<IndexMap<Name, ChannelFile>>,
    pub rules: Option<AlertRulesLayer>,
    /// The URL of a page with a heading for each rule.
    runbook: Option<Setting<String>>,
}

/// One of `webhook`, `slack` and `pagerduty`.
#[derive(Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys and values")]
struct ChannelFile {
    /// A URL that takes JSON.
    webhook: Option<Setting<Endpoint>>,
    /// The URL of an incoming webhook.
    slack: Option<Setting<Endpoint>>,
    /// An integration key for the Events API v2.
    pagerduty: Option<Setting<Secret>>,
    /// With `pagerduty`: another endpoint, such as the EU's.
    url: Option<Setting<Endpoint>>,
    /// All, by default.
    severities: Option<OneOrMany<Severity>>,
    /// An egress proxy.
    via: Option<Setting<Via>>,
}

pub struct Alerts {
    pub channels: Vec<Channel>,
    pub rules: AlertRules,
    pub runbook: Option<String>,
}

#[derive(Clone)]
pub struct Channel {
    pub name: String,
    pub kind: ChannelKind,
    pub endpoint: Endpoint,
    pub severities: Option<Vec<Severity>>,
    pub via: Option<Via>,
}

#[derive(Clone)]
pub enum ChannelKind {
    Webhook,
    Slack,
    PagerDuty(Secret),
}

/// A URL that may hold a secret, in its path or its query.
#[derive(Clone)]
pub struct Endpoint {
    pub url: BaseUrl,
    /// With its `?`, or empty.
    pub query: String,
}

impl FromText for Endpoint {
    const SECRET: bool = true;

    fn from_text(text: &str) -> Result<Self, String> {
        let (url, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        Ok(Self { url: BaseUrl::from_text(url)?, query: query.into() })
    }
}

impl ChannelFile {
    fn resolve(&self, name: &str) -> Result<Channel, String> {
        let (kind, endpoint) = match (&self.webhook, &self.slack, &self.pagerduty, &self.url) {
            (Some(url), None, None, None) => (ChannelKind::Webhook, url.value.clone()),
            (None, Some(url), None, None) => (ChannelKind::Slack, url.value.clone()),
            (None, None, Some(key), url) => {
                let endpoint = match url {
                    Some(url) => url.value.clone(),
                    None => Endpoint::from_text(PAGERDUTY_EVENTS)?,
                };
                (ChannelKind::PagerDuty(key.value.clone()), endpoint)
            }
            _ => {
                let forms = "{webhook: URL}, {slack: URL} or {pagerduty: KEY}";
                return Err(format!("alerts.channels.{name}: is one of {forms}"));
            }
        };
        let severities = self.severities.as_ref().map(|severities| severities.values().collect());
        Ok(Channel {
            name: name.into(),
            kind,
            endpoint,
            severities,
            via: self.via.as_ref().map(|via| via.value.clone()),
        })
    }
}

impl AlertsFile {
    pub(super) fn resolve(&self, rules: AlertRules) -> Result<Alerts, String> {
        let channels =
            self.channels.iter().flatten().map(|(name, channel)| channel.resolve(&name.0));
        let channels = channels.collect::<Result<Vec<_>, _>>()?;
        for rule in <AlertRule as strum::VariantArray>::VARIANTS {
            let mut named = rules.routing(*rule).channels.into_iter().flatten();
            if let Some(name) =
                named.find(|name| channels.iter().all(|channel| channel.name != **name))
            {
                return Err(format!("alerts.rules.{rule}.channels: no channel is named `{name}`"));
            }
        }
        Ok(Alerts { channels, rules, runbook: self.runbook.as_ref().map(|url| url.value.clone()) })
    }
}
