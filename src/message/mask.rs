//! Masking: values with a secret's name, and those values wherever else they turn up.
//!
//! Text is scanned, not parsed, so that the rest keeps its exact bytes, and so that a body that is
//! cut short, mislabelled or nested in a string is masked all the same.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use http::HeaderMap;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};
use regex::bytes::Regex;
use serde::de::IgnoredAny;

use super::secret_names::{is_secret, is_secret_parameter};
use super::split_target;

pub const MASK: &str = "***";
/// A shorter value is masked under its name only: as an echo it would match ordinary text.
const SHORTEST_ECHO: usize = 4;

/// One way of writing a name (the first group) and its value (the second).
struct Syntax {
    pattern: Regex,
    is_secret: fn(&str) -> bool,
}

static SYNTAXES: LazyLock<[Syntax; 6]> = LazyLock::new(|| {
    let syntax = |pattern: &str, is_secret| Syntax {
        pattern: Regex::new(&format!("(?-u){pattern}")).expect("the pattern is valid"),
        is_secret,
    };
    [
        // JSON. The value is empty here, and measured by `json_value_len`.
        syntax(r#""((?:[^"\\]|\\[^"]){1,100})"\s*:\s*()"#, is_secret),
        // JSON within a JSON string.
        syntax(r#"\\"([^"\\]{1,100})\\+"\s*:\s*\\+"((?:[^"\\]|\\+[^"\\])*)"#, is_secret),
        // A query or form.
        syntax(r#"([\w.%+\[\]-]{1,100})=([^&\s"<>\\]+)"#, is_secret_parameter),
        // A part of a multipart form.
        syntax(
            r#"\bname="([^"]{1,100})".*\r\n(?:.+\r\n)*\r\n((?s:.*?))(?:\r\n--|$)"#,
            is_secret_parameter,
        ),
        // An XML element, and an attribute.
        syntax(r"<([\w:.-]{1,100})(?:\s[^<>]*)?>(<!\[CDATA\[(?s:.*?)\]\]>|[^<]+)", is_secret),
        syntax(r#"([\w:.-]{1,100})="([^"]+)""#, is_secret),
    ]
});

/// A secret value in a text. A whole JSON value needs quotes around its mask.
struct Found {
    span: Range<usize>,
    is_json: bool,
}

fn find_named(text: &[u8]) -> Vec<Found> {
    let mut found = Vec::new();
    for (index, syntax) in SYNTAXES.iter().enumerate() {
        let (mut groups, mut at) = (syntax.pattern.capture_locations(), 0);
        while syntax.pattern.captures_read_at(&mut groups, text, at).is_some()
            && let (Some(name), Some((start, end))) = (groups.get(1), groups.get(2))
        {
            // A value that is not secret may hold one that is, as a URL in a query does.
            at = start;
            if (syntax.is_secret)(&percent_decode(&text[name.0..name.1]).decode_utf8_lossy()) {
                let is_json = index == 0;
                at = if is_json { start + json_value_len(&text[start..]) } else { end };
                found.push(Found { span: start..at, is_json });
            }
        }
    }
    found
}

/// The length of the JSON value that starts `text`, or of all of it if the value is broken.
fn json_value_len(text: &[u8]) -> usize {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    if matches!(values.next(), Some(Ok(_))) { values.byte_offset() } else { text.len() }
}

/// The secret values of one request and its answers.
#[derive(Default)]
pub struct Secrets {
    values: BTreeSet<Vec<u8>>,
    /// Built at the first use, after which nothing more is learnt.
    echoes: OnceLock<Option<AhoCorasick>>,
}

impl Secrets {
    /// Learns a value in the spellings that an echo may have.
    pub fn learn(&mut self, value: &[u8]) {
        if value.len() < SHORTEST_ECHO {
            return;
        }
        let spaced: Vec<u8> =
            value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        let decoded =
            [value.to_vec(), percent_decode(value).collect(), percent_decode(&spaced).collect()];
        for plain in decoded {
            let quoted = serde_json::Value::from(String::from_utf8_lossy(&plain)).to_string();
            let escaped = &quoted[1..quoted.len() - 1];
            let encoded = percent_encode(&plain, URL_UNRESERVED).to_string();
            self.values.extend([
                escaped.into(),
                escaped.replace('/', "\\/").into(),
                encoded.into(),
                plain,
            ]);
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
    }

    pub fn learn_headers(&mut self, headers: &HeaderMap) {
        for (name, value) in headers {
            if is_secret(name.as_str()) {
                self.learn_credential(value.as_bytes());
            } else if value.as_bytes().contains(&b'=') {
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
        if target.contains('=') {
            self.learn_text(if secret_path { query } else { target }.as_bytes());
        }
    }

    pub fn learn_text(&mut self, text: &[u8]) {
        for Found { span, is_json } in find_named(text) {
            match serde_json::from_slice(&text[span.clone()]) {
                Ok(value) if is_json => self.learn_json(&value),
                _ => self.learn(&text[span]),
            }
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
        self.replace(text, find_named(text))
    }

    /// Masks the values that were learnt, and no others.
    pub fn mask_echoes(&self, text: &[u8]) -> Vec<u8> {
        self.replace(text, Vec::new())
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
            (false, _) if self.values.is_empty() && !target.contains('=') => target.into(),
            (false, _) => self.mask_str(target),
        }
    }

    fn replace(&self, text: &[u8], mut found: Vec<Found>) -> Vec<u8> {
        if !self.values.is_empty() {
            let echoes = self.echoes.get_or_init(|| {
                let mut builder = AhoCorasick::builder();
                builder.match_kind(MatchKind::LeftmostLongest).prefilter(false).dense_depth(0);
                builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(&self.values).ok()
            });
            let Some(echoes) = echoes else { return MASK.into() };
            found.extend(
                echoes.find_iter(text).map(|echo| Found { span: echo.range(), is_json: false }),
            );
        }
        found.sort_by_key(|found| found.span.start);
        let (mut masked, mut done) = (Vec::with_capacity(text.len()), 0);
        for Found { span, is_json } in found {
            if span.start >= done {
                let quote: &[u8] = if is_json { b"\"" } else { b"" };
                masked.extend([&text[done..span.start], quote, MASK.as_bytes(), quote].concat());
            }
            done = done.max(span.end);
        }
        masked.extend(&text[done..]);
        masked
    }
}

const URL_UNRESERVED: &percent_encoding::AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::headers_of;

    #[test]
    fn named_values_are_masked_in_each_syntax_and_the_rest_is_kept() {
        let cases = [
            (
                r#"{"a": [{"apiKey" : "x\"y", "n": 1.50}]}"#,
                r#"{"a": [{"apiKey" : "***", "n": 1.50}]}"#,
            ),
            (
                r#"{"secret":{"a":[1]},"cvc":123,"code":"E1"}"#,
                r#"{"secret":"***","cvc":"***","code":"E1"}"#,
            ),
            (r#"{"password":"cut sho"#, r#"{"password":"***""#),
            (r#"{"data":"{\"token\":\"abc\"}"}"#, r#"{"data":"{\"token\":\"***\"}"}"#),
            (
                "card%5Bnumber%5D=42&next=/a?sig=b&pageToken=c",
                "card%5Bnumber%5D=***&next=/a?sig=***&pageToken=c",
            ),
            ("; name=\"password\"\r\n\r\nabc\r\n--b", "; name=\"password\"\r\n\r\n***\r\n--b"),
            (
                "<a token=\"t\"><n:Password>abc</n:Password></a>",
                "<a token=\"***\"><n:Password>***</n:Password></a>",
            ),
        ];
        for (text, masked) in cases {
            assert_eq!(Secrets::default().mask_str(text), masked);
        }
    }

    #[test]
    fn echoes_are_masked_in_other_spellings() {
        let mut secrets = Secrets::default();
        secrets.learn_headers(&headers_of(&[
            ("authorization", "Bearer sk/live"),
            ("cookie", "a=1; id=c00kie"),
        ]));
        secrets.learn_target("/x?key=p%40ss+word", false);
        let echo = r"bad sk/live, sk%2Flive, sk\/live, c00kie, p@ss word";
        assert_eq!(secrets.mask_str(echo), "bad ***, ***, ***, ***, ***");
    }
}
