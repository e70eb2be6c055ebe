//! Masking: values with a secret's name, and those values wherever else they turn up.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::escapes::{Found, at_any_depth, without_backslashes, without_entities};
use super::named::{Syntax, element_texts, find_named, literals};
use super::secret_names::is_secret;
use super::split_target;

pub const MASK: &str = "***";
/// A shorter value is masked under its name only: as an echo it would match ordinary text.
const SHORTEST_ECHO: usize = 4;
/// Nor are these echoes of anything: they say that a secret is absent, or is a switch.
const KEYWORDS: [&[u8]; 4] = [b"null", b"none", b"true", b"false"];
/// A long value is learnt in pieces, and only as much of it as an entry keeps of an answer: the
/// searcher takes many times a value's size to build.
const PIECE: usize = 1 << 10;
const MOST_PIECES: usize = 64;
const QUICK_SEARCH: usize = 4096;

/// The secret values of one request and its answers.
#[derive(Default)]
pub struct Secrets {
    values: BTreeSet<Vec<u8>>,
    /// Built at the first use, after which nothing more is learnt.
    echoes: OnceLock<Option<AhoCorasick>>,
}

impl Secrets {
    /// Learns a value, both as it is and as a URL would have it.
    pub fn learn(&mut self, value: &[u8]) {
        let spaced: Vec<u8> =
            value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        let decoded =
            [value.to_vec(), percent_decode(value).collect(), percent_decode(&spaced).collect()];
        let pieces = decoded.iter().flat_map(|plain| plain.chunks(PIECE).take(MOST_PIECES));
        let is_keyword =
            |piece: &[u8]| KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(piece));
        for piece in pieces.filter(|piece| piece.len() >= SHORTEST_ECHO && !is_keyword(piece)) {
            let encoded = percent_encode(piece, URL_UNRESERVED).to_string();
            self.values.extend([encoded.replace("%20", "+").into(), encoded.into(), piece.into()]);
        }
    }

    /// Learns a header's value, and its parts: the token after `Bearer`, or each cookie.
    pub fn learn_credential(&mut self, value: &[u8]) {
        self.learn(value);
        let text = String::from_utf8_lossy(value);
        let after_scheme = text.split_once(' ').map(|(_, token)| token);
        let cookies = text.split([';', ',']).filter_map(|pair| Some(pair.split_once('=')?.1));
        for part in after_scheme.into_iter().chain(cookies) {
            self.learn(part.trim_matches([' ', '"']).as_bytes());
        }
        if let Some((user, password)) = basic(&text) {
            // With no real password, the user name is an API key.
            self.learn(if password.len() < SHORTEST_ECHO { user } else { password }.as_bytes());
        }
    }

    pub fn learn_headers(&mut self, headers: &HeaderMap) {
        for (name, value) in headers {
            if is_secret(name.as_str()) {
                self.learn_credential(value.as_bytes());
            } else if value.as_bytes().iter().any(|byte| b"={@".contains(byte)) {
                self.learn_text(value.as_bytes());
            }
        }
    }

    pub fn learn_target(&mut self, target: &str, secret_path: bool) {
        let (path, query) = split_target(target);
        if secret_path {
            self.learn(path.as_bytes());
            // Short segments are words such as `services`, which would mask ordinary text.
            path.split('/')
                .filter(|part| part.len() > 8)
                .for_each(|part| self.learn(part.as_bytes()));
        }
        if may_hold_a_value(target) {
            self.learn_text(if secret_path { query } else { target }.as_bytes());
        }
    }

    pub fn learn_text(&mut self, text: &[u8]) {
        at_any_depth(text, |text| {
            for (syntax, span) in find_named(text) {
                let value = &text[span];
                match (syntax, serde_json::from_slice(value)) {
                    (Syntax::Json, Ok(json)) => self.learn_json(&json),
                    (Syntax::Element, _) => {
                        element_texts(value).for_each(|text| self.learn_xml(text))
                    }
                    (Syntax::Attribute, _) => self.learn_xml(value),
                    (Syntax::Line | Syntax::Inline, _) => {
                        self.learn(value);
                        literals(value).for_each(|text| self.learn_literal(text));
                    }
                    _ => self.learn(value),
                }
            }
            Vec::new()
        });
    }

    fn learn_xml(&mut self, text: &[u8]) {
        self.learn(text);
        if let Some(plain) = without_entities(text) {
            self.learn(&plain);
        }
    }

    fn learn_literal(&mut self, text: &[u8]) {
        self.learn_credential(text);
        if let Some(plain) = without_backslashes(text) {
            self.learn(&plain);
        }
    }

    fn learn_json(&mut self, value: &serde_json::Value) {
        use serde_json::Value;
        match value {
            Value::String(text) => self.learn_credential(text.as_bytes()),
            Value::Number(number) => self.learn(number.to_string().as_bytes()),
            Value::Array(items) => items.iter().for_each(|item| self.learn_json(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.learn_json(field)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// Masks the values that were learnt, and those with a secret's name.
    pub fn mask(&self, text: &[u8]) -> Vec<u8> {
        replace(text, |text| named(text).chain(self.echoes(text)).collect())
    }

    /// Masks the values that were learnt, and no others.
    pub fn mask_echoes(&self, text: &[u8]) -> Vec<u8> {
        if self.values.is_empty() { text.into() } else { replace(text, |text| self.echoes(text)) }
    }

    pub fn mask_str(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask(text.as_bytes())).into_owned()
    }

    pub fn mask_header(&self, name: &str, value: &[u8]) -> String {
        if is_secret(name) {
            MASK.into()
        } else {
            String::from_utf8_lossy(&self.mask(value)).into()
        }
    }

    pub fn mask_target(&self, target: &str, secret_path: bool) -> String {
        match (secret_path, split_target(target)) {
            (true, (_, "")) => format!("/{MASK}"),
            (true, (_, query)) => format!("/{MASK}?{}", self.mask_str(query)),
            (false, _) if self.values.is_empty() && !may_hold_a_value(target) => target.into(),
            (false, _) => self.mask_str(target),
        }
    }

    fn echoes(&self, text: &[u8]) -> Vec<Found> {
        // Most short texts, such as targets, hold no echo, and are not worth building a searcher.
        let holds = |value: &Vec<u8>| text.windows(value.len()).any(|part| part == value);
        let is_quick = text.len() * self.values.len() < QUICK_SEARCH;
        if is_quick && !self.values.iter().any(holds) {
            return Vec::new();
        }
        let echoes = self.echoes.get_or_init(|| {
            let mut builder = AhoCorasick::builder();
            builder.prefilter(false).dense_depth(0);
            builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(&self.values).ok()
        });
        let bare = |span| Found { span, quote: String::new() };
        match echoes {
            Some(echoes) => {
                echoes.find_overlapping_iter(text).map(|echo| bare(echo.range())).collect()
            }
            None => vec![bare(0..text.len())],
        }
    }
}

/// A quick look at a target, as most have neither a query nor a URL in them.
fn may_hold_a_value(target: &str) -> bool {
    target.contains(['=', ':'])
}

fn named(text: &[u8]) -> impl Iterator<Item = Found> {
    let quote = |syntax| if syntax == Syntax::Json { "\"" } else { "" };
    find_named(text)
        .into_iter()
        .map(move |(syntax, span)| Found { span, quote: quote(syntax).into() })
}

fn replace(text: &[u8], find: impl FnMut(&[u8]) -> Vec<Found>) -> Vec<u8> {
    let mut found = at_any_depth(text, find);
    found.sort_by_key(|found| (found.span.start, found.quote.is_empty()));
    let (mut masked, mut done) = (Vec::with_capacity(text.len()), 0);
    for Found { span, quote } in found {
        if span.start >= done {
            masked.extend(&text[done..span.start]);
            masked.extend([&quote, MASK, &quote].concat().bytes());
        }
        done = done.max(span.end);
    }
    masked.extend(&text[done..]);
    masked
}

/// The user name and password of a Basic credential.
fn basic(credential: &str) -> Option<(String, String)> {
    let (scheme, encoded) = credential.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    pair.split_once(':').map(|(user, password)| (user.into(), password.into()))
}

const URL_UNRESERVED: &percent_encoding::AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
