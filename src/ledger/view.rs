//! An entry as people and programs see it: masked, unless revealed.

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::failure::request_secrets;
use crate::message::encoding::decode;
use crate::message::mask::Secrets;
use crate::store::{Answer, Attempt, Change, Db, Dossier, Entry, Result};

/// How much of a body a view holds. `dlq show --body` writes all of it.
const SHOWN_BYTES: usize = 1 << 20;
/// How far `dlq show --body` decompresses one in order to mask it.
const MAX_INFLATED: usize = 1 << 30;
const GIST_WORDS: usize = 40;
const GIST_CHARS: usize = 200;

#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    pub entry: Entry,
    pub url: String,
    pub order_key: Option<String>,
    pub headers: Vec<(String, String)>,
    #[serde(flatten)]
    pub body: Text,
    /// The body as it arrived, if it has been fixed since.
    pub original: Option<Text>,
    pub history: Vec<Attempt>,
    pub response: Option<AnswerView>,
    pub changes: Vec<Change>,
}

#[derive(Serialize, Deserialize)]
pub struct AnswerView {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    #[serde(flatten)]
    pub body: Text,
}

/// A body, decompressed.
#[derive(Serialize, Deserialize)]
pub struct Text {
    pub body: String,
    /// Whether `body` is in base64, because it is not UTF-8.
    pub body_base64: bool,
    pub body_truncated: bool,
}

/// Shows the parts of one entry. With no secrets, it reveals them.
pub struct Lens(Option<Secrets>);

impl Lens {
    /// Learns the secrets in the dossier, and in `bodies` and `answers`, which it does not hold.
    pub fn new<'a>(
        dossier: &'a Dossier,
        bodies: &[&[u8]],
        answers: impl IntoIterator<Item = &'a Answer>,
        reveal: bool,
    ) -> Self {
        if reveal {
            return Self(None);
        }
        let mut secrets = request_secrets(dossier, bodies);
        for answer in answers.into_iter().chain(&dossier.response) {
            secrets.learn_headers(&answer.headers);
            secrets.learn_text(&answer.body);
        }
        Self(Some(secrets))
    }

    fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.0.as_ref().map_or_else(|| bytes.into(), |secrets| secrets.mask(bytes))
    }

    fn string(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into()
    }

    fn headers(&self, headers: &HeaderMap) -> Vec<(String, String)> {
        let value = |name, value| match &self.0 {
            Some(secrets) => secrets.mask_header(name, value),
            None => String::from_utf8_lossy(value).into(),
        };
        headers
            .iter()
            .map(|(name, bytes)| (name.to_string(), value(name.as_str(), bytes.as_bytes())))
            .collect()
    }

    fn text(&self, bytes: &[u8], body_truncated: bool) -> Text {
        let shown = self.bytes(bytes);
        let (body, body_base64) = match str::from_utf8(&shown) {
            Ok(text) => (text.into(), false),
            Err(cut) if body_truncated && cut.error_len().is_none() => {
                (String::from_utf8_lossy(&shown).into(), false)
            }
            Err(_) => (BASE64_STANDARD.encode(shown), true),
        };
        Text { body, body_base64, body_truncated }
    }

    fn request_text(&self, dossier: &Dossier, start: &[u8]) -> Text {
        match decode(&dossier.headers, start, SHOWN_BYTES) {
            Some(decoded) => self.text(&decoded.bytes, !decoded.whole),
            // What cannot be decoded cannot be masked.
            None if self.0.is_some() => self.text(b"", true),
            None => self.text(start, start.len() > SHOWN_BYTES),
        }
    }

    pub fn answer(&self, answer: &Answer) -> AnswerView {
        let body = self.text(&answer.body, answer.truncated);
        AnswerView { status: answer.status, headers: self.headers(&answer.headers), body }
    }
}

/// An entry's error for a list that people read: the start of its masked answer, if it has one.
pub fn gist(db: &Db, entry: &Entry) -> String {
    start_of_answer(db, entry)
        .filter(|said| !said.is_empty())
        .unwrap_or_else(|| entry.error.clone())
}

/// None unless the last attempt failed with an answer.
fn start_of_answer(db: &Db, entry: &Entry) -> Option<String> {
    let dossier = db.dossier(entry).ok()?;
    let last = dossier.history.last()?;
    if last.outcome.is_none() || last.status.is_none() {
        return None;
    }
    let answer = dossier.response.as_ref()?;
    let (body, has_more) = db.chunk(entry.id, entry.body, 0).ok()?;
    // The secrets of a larger body, which the answer could echo, are not worth reading here.
    if has_more {
        return None;
    }
    let masked = Lens::new(&dossier, &[&body], [], false).bytes(&answer.body);
    let words: Vec<_> = str::from_utf8(&masked).ok()?.split_whitespace().take(GIST_WORDS).collect();
    Some(words.join(" ").chars().take(GIST_CHARS).collect())
}

impl View {
    pub fn read(db: &Db, entry: Entry, reveal: bool) -> Result<Self> {
        let dossier = db.dossier(&entry)?;
        Self::of(db, entry, &dossier, reveal)
    }

    pub fn of(db: &Db, mut entry: Entry, dossier: &Dossier, reveal: bool) -> Result<Self> {
        let start = |body| {
            let chunks = db.chunks(entry.id, body).take(SHOWN_BYTES / crate::message::CHUNK + 1);
            chunks.collect::<Result<Vec<_>>>().map(|chunks| chunks.concat())
        };
        let (body, original) = (start(entry.body)?, entry.original_body.map(start).transpose()?);
        let lens =
            Lens::new(dossier, &[&body, original.as_deref().unwrap_or_default()], [], reveal);
        if reveal {
            entry.target = dossier.target.clone();
        }
        let order_key = dossier.order_key.as_ref().map(|key| match key.strip_prefix("key ") {
            Some(header) => lens.string(header),
            None => entry.target.clone(),
        });
        let mut changes = dossier.changes.clone();
        for change in &mut changes {
            change.note = lens.string(&change.note);
        }
        Ok(Self {
            url: lens.string(&dossier.url),
            order_key,
            headers: lens.headers(&dossier.headers),
            body: lens.request_text(dossier, &body),
            original: original.map(|original| lens.request_text(dossier, &original)),
            history: dossier.history.clone(),
            response: dossier.response.as_ref().map(|answer| lens.answer(answer)),
            changes,
            entry,
        })
    }
}

/// Gives `write` an entry's whole body: its exact bytes if revealed, else decompressed and masked.
pub fn write_body(
    db: &Db,
    entry: &Entry,
    reveal: bool,
    mut write: impl FnMut(&[u8]) -> std::io::Result<()>,
) -> anyhow::Result<()> {
    let mut chunks = db.chunks(entry.id, entry.body);
    if reveal {
        return chunks.try_for_each(|chunk| Ok(write(&chunk?)?));
    }
    let mut whole = Vec::new();
    for chunk in chunks {
        whole.extend(chunk?);
    }
    let dossier = db.dossier(entry)?;
    let decoded = decode(&dossier.headers, &whole, whole.len().max(MAX_INFLATED))
        .filter(|decoded| decoded.whole)
        .context("the body cannot be decoded, so it cannot be masked; use --reveal")?;
    Ok(write(&Lens::new(&dossier, &[&whole], [], false).bytes(&decoded.bytes))?)
}
