//! Rules, which classify an answer by its status, headers and JSON.

use std::time::Duration;

use http::{HeaderName, Method, StatusCode};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::collections::OneOrMany;
use super::layer::Layered;
use super::setting::{FromText, Setting, Text};
use super::values::choices;
use crate::terms::term;

term! {
    Then {
        /// Never retried or stored.
        Pass,
        Retry,
        /// The API did not act, and wants less traffic.
        Throttle,
        /// Stored for review.
        Reject,
        /// It refers to something that the API does not have yet.
        Later,
    }
}
choices!(Then);

/// What to do with answers that meet all of these conditions.
#[derive(Clone, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a rule, such as {status: 403, then: throttle}")]
pub struct RuleFile {
    /// A status, or a list of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<OneOrMany<StatusCode>>,
    /// Headers and their values; "*" is any value.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    header: IndexMap<Setting<HeaderName>, Setting<Text>>,
    /// JSON pointers and their values; "*" is any value, or any item on the way.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    json: IndexMap<Setting<Pointer>, Setting<Text>>,
    then: Setting<Then>,
    /// The wait, where the answer gives no hint of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    wait: Option<Setting<Duration>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub status: Vec<StatusCode>,
    pub header: Vec<(HeaderName, Text)>,
    pub json: Vec<(Pointer, Text)>,
    pub then: Then,
    pub wait: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rules(pub Vec<Rule>);

impl Layered for Rules {
    type Typed = Vec<RuleFile>;

    /// Rules add up, the most specific layer's first.
    fn overlay(under: &mut Self::Typed, over: &Self::Typed) {
        under.splice(..0, over.iter().cloned());
    }

    fn resolve(typed: &Self::Typed) -> Self {
        fn pairs<K: Clone>(map: &IndexMap<Setting<K>, Setting<Text>>) -> Vec<(K, Text)> {
            map.iter().map(|(key, value)| (key.value.clone(), value.value.clone())).collect()
        }
        let rule = |rule: &RuleFile| Rule {
            status: rule.status.iter().flat_map(OneOrMany::values).collect(),
            header: pairs(&rule.header),
            json: pairs(&rule.json),
            then: rule.then.value,
            wait: rule.wait.as_ref().map(|wait| wait.value),
        };
        Self(typed.iter().map(rule).collect())
    }

    fn unset() -> Self {
        Self(Vec::new())
    }
}

/// A JSON pointer's segments, unescaped.
#[derive(Debug, Clone, PartialEq)]
pub struct Pointer(pub Vec<String>);

impl FromText for Pointer {
    fn from_text(text: &str) -> Result<Self, String> {
        let segments =
            text.strip_prefix('/').ok_or("a JSON pointer starts with /, as in /error/code")?;
        let unescape = |segment: &str| segment.replace("~1", "/").replace("~0", "~");
        Ok(Self(segments.split('/').map(unescape).collect()))
    }
}

impl FromText for HeaderName {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "not a header's name".into())
    }
}

impl FromText for Method {
    fn from_text(text: &str) -> Result<Self, String> {
        let is_word = text.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
        match text.to_uppercase().parse() {
            Ok(method) if is_word => Ok(method),
            _ => Err("expected a method such as POST".into()),
        }
    }
}
