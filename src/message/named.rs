//! Finding the values that have a secret's name.
//!
//! Text is scanned, not parsed, so that the rest keeps its exact bytes, and so that a body that is
//! cut short or mislabelled is masked all the same.

use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::percent_decode;
use regex::bytes::Regex;
use serde::de::IgnoredAny;

use super::escapes::pattern;
use super::secret_names::{is_secret, is_secret_parameter};

/// A way of writing a name and its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Query,
    Multipart,
    Element,
    Attribute,
}

/// What comes before a value, with the name as its group. A pattern that took in the value too would
/// read it again for each name inside it, in quadratic time.
static OPENINGS: LazyLock<[(Syntax, Regex); 5]> = LazyLock::new(|| {
    let part = r#"(?i)content-disposition:.*?\bname="?([^";\r\n]{1,100}).*\r\n(?:.+\r\n)*\r\n"#;
    [
        (Syntax::Json, pattern(r#""((?:[^"\\]|\\[^"]){1,100})"\s*:\s*"#)),
        (Syntax::Query, pattern(r"([\w.%+\[\]-]{1,100})=")),
        (Syntax::Multipart, pattern(part)),
        (Syntax::Element, pattern(r"<([\w:.-]{1,100})(?:\s(?:[^<>]*[^<>/])?)?>")),
        (Syntax::Attribute, pattern(r#"([\w:.-]{1,100})\s*=\s*["']"#)),
    ]
});

impl Syntax {
    fn is_secret(self, name: &[u8]) -> bool {
        let name = percent_decode(name).decode_utf8_lossy();
        match self {
            Self::Query | Self::Multipart => is_secret_parameter(&name),
            Self::Json | Self::Element | Self::Attribute => is_secret(&name),
        }
    }

    /// The length of the value that starts `rest`. None if it is broken or has no end.
    fn value_len(self, opening: &[u8], name: &[u8], rest: &[u8]) -> Option<usize> {
        let up_to = |end: &[u8]| rest.windows(end.len()).position(|window| window == end);
        match self {
            Self::Json => {
                let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
                values.next()?.ok().map(|IgnoredAny| values.byte_offset())
            }
            Self::Query => rest.iter().position(|byte| b"&\"<>\\ \t\r\n".contains(byte)),
            Self::Multipart => up_to(b"\r\n--"),
            Self::Element => up_to(&[b"</", name, b">"].concat()),
            Self::Attribute => up_to(&opening[opening.len() - 1..]),
        }
    }
}

pub fn find_named(text: &[u8]) -> Vec<(Syntax, Range<usize>)> {
    let mut found = Vec::new();
    for (syntax, opening) in &*OPENINGS {
        let (mut groups, mut at) = (opening.capture_locations(), 0);
        while let Some(opening) = opening.captures_read_at(&mut groups, text, at)
            && let Some(name) = groups.get(1).map(|(start, end)| &text[start..end])
        {
            // A value that is not secret may hold one that is, as a URL in a query does.
            at = opening.end();
            if syntax.is_secret(name) {
                let rest = &text[at..];
                let len = syntax.value_len(opening.as_bytes(), name, rest).unwrap_or(rest.len());
                found.extend((len > 0).then_some((*syntax, at..at + len)));
                at += len;
            }
        }
    }
    found
}

/// The pieces of text in an element's content, without the markup around them.
pub fn element_texts(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    static PIECE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"<!\[CDATA\[((?s:.*?))(?:\]\]>|$)|<[^>]*|>?([^<]+)"));
    let pieces = PIECE.captures_iter(content).filter_map(|piece| piece.get(1).or(piece.get(2)));
    pieces.map(|piece| piece.as_bytes().trim_ascii())
}
