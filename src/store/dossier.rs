//! The sealed part of an entry, as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue, Method};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

use super::seal::{Key, Part};
use crate::message::{Payload, Request};
use crate::stamp::Stamp;
use crate::terms::{Outcome, State};

/// The most attempts, and the most changes, that an entry keeps: its first and its latest.
const MAX_HISTORY: usize = 50;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dossier {
    /// The upstream's `url` when the request arrived.
    pub url: String,
    pub target: String,
    #[serde(with = "header_list")]
    pub headers: HeaderMap,
    pub key_added: bool,
    pub secret_path: bool,
    pub order_key: Option<String>,
    pub history: Vec<Attempt>,
    pub response: Option<Answer>,
    pub changes: Vec<Change>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub at: Stamp,
    pub duration_ms: u64,
    pub status: Option<u16>,
    /// What went wrong, where no whole answer came.
    pub error: Option<String>,
    /// None for a success.
    pub outcome: Option<Outcome>,
}

/// A response, decompressed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Answer {
    pub status: u16,
    #[serde(with = "header_list")]
    pub headers: HeaderMap,
    #[serde(with = "base64_text")]
    pub body: Vec<u8>,
    pub truncated: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    pub at: Stamp,
    /// The state after it.
    pub state: State,
    pub note: String,
}

/// Adds to a history, which forgets its middle once it is long.
pub fn push_bounded<T>(history: &mut Vec<T>, item: T) {
    if history.len() >= MAX_HISTORY {
        history.remove(MAX_HISTORY / 5);
    }
    history.push(item);
}

impl Dossier {
    pub fn request(&self, method: Method, body: Payload) -> Request {
        let (target, headers) = (self.target.clone(), self.headers.clone());
        Request { method, target, headers, body, key_added: self.key_added }
    }

    pub fn seal(&self, key: &Key, entry: Uuid) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("a dossier is plain data");
        key.seal(entry, Part::Dossier, &json)
    }
}

/// Pairs in order. Each byte of a value is one character, as values need not be UTF-8.
mod header_list {
    use super::*;

    pub fn serialize<S: Serializer>(headers: &HeaderMap, serializer: S) -> Result<S::Ok, S::Error> {
        let pairs = headers.iter();
        serializer.collect_seq(pairs.map(|(name, value)| {
            (name.as_str(), encoding_rs::mem::decode_latin1(value.as_bytes()))
        }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderMap, D::Error> {
        let pair = |(name, value): (String, String)| {
            let bytes: Vec<u8> = value.chars().map(|c| c as u8).collect();
            Some((name.parse().ok()?, HeaderValue::from_bytes(&bytes).ok()?))
        };
        let headers: Option<_> = Vec::deserialize(deserializer)?.into_iter().map(pair).collect();
        headers.ok_or_else(|| de::Error::custom("not a header"))
    }
}

pub mod base64_text {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
