//! Where a named value ends, in text that may be broken. None means that it has no end.

use serde::de::IgnoredAny;

pub fn up_to(end: &[u8], text: &[u8]) -> Option<usize> {
    text.windows(end.len()).position(|window| window == end)
}

pub fn up_to_any(ends: &[u8], text: &[u8]) -> Option<usize> {
    text.iter().position(|byte| ends.contains(byte))
}

pub fn json(text: &[u8]) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    values.next()?.ok().map(|IgnoredAny| values.byte_offset())
}

/// A string in either kind of quotes, or a list or map, that starts `text`.
pub fn enclosed(text: &[u8]) -> Option<usize> {
    let (mut bytes, mut quote, mut depth) = (text.iter().enumerate(), None, 0);
    while let Some((at, &byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) if byte == open => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'{' | b'[' | b'(') => depth += 1,
            (None, b'}' | b']' | b')') => depth -= 1,
            _ => {}
        }
        // Python splits a long string into several, and YAML writes a quote as two.
        let goes_on = || text[at + 1..].trim_ascii_start().starts_with(b"'");
        if quote.is_none() && depth == 0 && !byte.is_ascii_whitespace() && !goes_on() {
            return Some(at + 1);
        }
    }
    None
}

/// The rest of the line that `opening` starts, and the lines that belong to it in YAML.
pub fn block(opening: &[u8], text: &[u8]) -> usize {
    let indent = |line: &[u8]| line.iter().take_while(|byte| b" \t-".contains(byte)).count();
    let mut lines = text.split_inclusive(|&byte| byte == b'\n');
    let first = lines.next();
    let below =
        lines.take_while(|line| line.trim_ascii().is_empty() || indent(line) > indent(opening));
    let len = first.into_iter().chain(below).map(<[u8]>::len).sum();
    text[..len].trim_ascii_end().len()
}

/// The password in a URL, after its user and colon. Empty where that colon starts a port.
pub fn url_password(text: &[u8]) -> usize {
    let authority = &text[..up_to_any(b"/\"<> \t\r\n", text).unwrap_or(text.len())];
    authority.iter().rposition(|&byte| byte == b'@').unwrap_or(0)
}
