//! Finding the values that have a secret's name.
//!
//! Text is scanned, not parsed, so that the rest keeps its exact bytes, and so that a body that is
//! cut short or mislabelled is masked all the same.

use std::cell::LazyCell;
use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::percent_decode;
use regex::bytes::Regex;
use serde::de::IgnoredAny;

use super::escapes::pattern;
use super::secret_names::{is_secret, is_secret_parameter, may_hold_a_name};
use super::value_ends::{self, up_to, up_to_any};

/// A way of writing a name and its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Query,
    Multipart,
    Element,
    Attribute,
    /// `name: value` or `name = value` at the start of a line: YAML, INI and headers.
    Line,
    /// `name: value` within a line: GraphQL, and maps as programs print them.
    Inline,
    /// `://user:password@`, which needs no name.
    Url,
}

/// What comes before a value, with the name as its group. A pattern that took in the value too would
/// read it again for each name inside it, in quadratic time.
static OPENINGS: LazyLock<[(Syntax, Regex); 8]> = LazyLock::new(|| {
    let part = r#"(?i)content-disposition:.*?\bname="?([^";\r\n]{1,100}).*\r\n(?:.+\r\n)*\r\n"#;
    let line = r"(?m)^(?:\xEF\xBB\xBF)?[ \t-]*'?(\w[\w.-]{0,99})'?(?:[ \t]*:|[ \t]+=)[ \t]*";
    let inline = r#"(?:[{\[(,]\s*)?["':]?(\w[\w.-]{0,99})(?:'?:|["']? ?=>) *"#;
    [
        (Syntax::Json, pattern(r#""((?:[^"\\]|\\[^"]){1,100})"\s*:\s*"#)),
        (Syntax::Query, pattern(r"([\w.%+\[\]-]{1,100})=")),
        (Syntax::Multipart, pattern(part)),
        (Syntax::Element, pattern(r"<([\w:.-]{1,100})(?:\s(?:[^<>]*[^<>/])?)?>")),
        (Syntax::Attribute, pattern(r#"([\w:.-]{1,100})\s*=\s*["']"#)),
        (Syntax::Line, pattern(line)),
        (Syntax::Inline, pattern(inline)),
        (Syntax::Url, pattern(r#"://([^/:"<>\s]*):"#)),
    ]
});

impl Syntax {
    fn is_secret(self, name: &[u8]) -> bool {
        let name = percent_decode(name).decode_utf8_lossy();
        match self {
            Self::Url => true,
            Self::Query | Self::Multipart => is_secret_parameter(&name),
            _ => is_secret(&name),
        }
    }

    fn needs_a_secret_word(self) -> bool {
        !matches!(self, Self::Url | Self::Query | Self::Multipart)
    }

    /// The length of the value that starts `rest`. None if it is broken or has no end.
    fn value_len(self, opening: &[u8], name: &[u8], rest: &[u8]) -> Option<usize> {
        match self {
            Self::Json => value_ends::json(rest),
            Self::Query => up_to_any(b"&\"<>\\ \t\r\n", rest),
            Self::Multipart => up_to(b"\r\n--", rest),
            Self::Element => up_to(&[b"</", name, b">"].concat(), rest),
            Self::Attribute => up_to(&opening[opening.len() - 1..], rest),
            Self::Line => Some(value_ends::block(opening, rest)),
            Self::Inline if b"\"'{[(".contains(rest.first()?) => value_ends::enclosed(rest),
            // Bare words in a sentence say what went wrong: "invalid token: expired".
            Self::Inline if opening.starts_with(name) => Some(0),
            Self::Inline => up_to_any(b"}],\r\n", rest),
            Self::Url => Some(value_ends::url_password(rest)),
        }
    }
}

pub fn find_named(text: &[u8]) -> Vec<(Syntax, Range<usize>)> {
    let (mut found, has_secret_word) = (Vec::new(), may_hold_a_name(text));
    let is_json = LazyCell::new(|| is_json(text));
    for (syntax, opening) in &*OPENINGS {
        if syntax.needs_a_secret_word() && !has_secret_word {
            continue;
        }
        let (mut groups, mut at, mut string_end) = (opening.capture_locations(), 0, 0);
        while let Some(opening) = opening.captures_read_at(&mut groups, text, at)
            && let Some(name) = groups.get(1).map(|(start, end)| &text[start..end])
        {
            // A value that is not secret may hold one that is, as a URL in a query does.
            at = opening.end();
            if syntax.is_secret(name) {
                let mut rest = &text[at..];
                if *syntax == Syntax::Inline && *is_json {
                    // It ends with the string that it is in. Escapes are for a deeper pass.
                    if string_end < at {
                        string_end = at + up_to_any(b"\"\\", rest).unwrap_or(rest.len());
                    }
                    rest = &text[at..string_end];
                }
                let len = syntax.value_len(opening.as_bytes(), name, rest).unwrap_or(rest.len());
                found.extend((len > 0).then_some((*syntax, at..at + len)));
                at += len;
            }
        }
    }
    found
}

/// One document or several, of which the last may be cut short.
fn is_json(text: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    values.find_map(Result::err).is_none_or(|error| error.is_eof())
}

/// The pieces of text in an element's content, without the markup around them.
pub fn element_texts(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    static PIECE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"<!\[CDATA\[((?s:.*?))(?:\]\]>|$)|<[^>]*|>?([^<]+)"));
    pieces(&PIECE, content)
}

/// The strings in a `Line` or `Inline` value, without their quotes, and its bare text.
pub fn literals(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    static PIECE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^"'{}\[\],\n]+)"#));
    pieces(&PIECE, value)
}

/// Of each match, the group that took part in it.
fn pieces<'a>(piece: &'static Regex, text: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let groups =
        piece.captures_iter(text).filter_map(|piece| piece.iter().skip(1).flatten().next());
    groups.map(|group| group.as_bytes().trim_ascii())
}
