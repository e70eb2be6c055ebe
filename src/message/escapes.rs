//! Searching text that is nested in other text, such as JSON in a form, or a URL in JSON.

use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::percent_decode;
use regex::bytes::Regex;

/// How many escapings may lie over one another. Each one is another pass.
const DEEPEST: u32 = 4;

/// Something to mask.
pub struct Found {
    pub span: Range<usize>,
    /// What goes on each side of the mask: a whole JSON value needs quotes.
    pub quote: String,
}

struct Escaping {
    /// A byte without which there is nothing to undo.
    sign: u8,
    /// The longest text that could be one escaped value.
    run: Regex,
    escape: Regex,
    decode: fn(&[u8]) -> Option<Vec<u8>>,
    encode_quote: fn(&str) -> String,
}

/// A pattern over bytes, which need not be UTF-8.
pub fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("the pattern is valid")
}

static ESCAPINGS: LazyLock<[Escaping; 4]> = LazyLock::new(|| {
    let json = Escaping {
        sign: b'\\',
        run: pattern(r#"(?:[^"\\]|\\(?s:.))+"#),
        escape: pattern(r"\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}|\\."),
        decode: |escape| {
            serde_json::from_slice(&[b"\"", escape, b"\""].concat()).map(String::into_bytes).ok()
        },
        encode_quote: |quote| quote.replace('\\', r"\\").replace('"', r#"\""#),
    };
    let form = Escaping {
        sign: b'%',
        run: pattern(r#"=[^&\s"<>\\]+"#),
        escape: pattern(r"%[[:xdigit:]]{2}|\+"),
        decode: |escape| {
            Some(if escape == b"+" { b" ".into() } else { percent_decode(escape).collect() })
        },
        encode_quote: |quote| form_urlencoded::byte_serialize(quote.as_bytes()).collect(),
    };
    let xml = Escaping {
        sign: b';',
        run: pattern("[^<>]+"),
        escape: pattern(r"&#?\w{1,7};"),
        decode: |escape| entity(str::from_utf8(escape).ok()?).map(|c| c.to_string().into()),
        encode_quote: |quote| quote.replace('&', "&amp;").replace('"', "&quot;"),
    };
    // In UTF-16, a name is its ASCII with a zero beside each letter.
    let wide = Escaping {
        sign: 0,
        run: pattern(r"(?:[ -~]\x00){4}(?s:.*)"),
        escape: pattern(r"\x00+"),
        decode: |_| Some(Vec::new()),
        encode_quote: str::to_owned,
    };
    [json, form, wide, xml]
});

fn entity(escape: &str) -> Option<char> {
    match escape.trim_matches(['&', ';']) {
        "lt" => Some('<'),
        "gt" => Some('>'),
        "amp" => Some('&'),
        "quot" => Some('"'),
        "apos" => Some('\''),
        other => {
            let code = other.strip_prefix('#')?;
            let (digits, radix) = code.strip_prefix('x').map_or((code, 10), |hex| (hex, 16));
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)
        }
    }
}

/// A run with its escapes undone.
#[derive(Default)]
struct Plain {
    bytes: Vec<u8>,
    /// Where each escape ends: in `bytes`, and in the run.
    ends: Vec<(usize, usize)>,
}

impl Plain {
    fn offset_in_run(&self, offset: usize) -> usize {
        let before = &self.ends[..self.ends.partition_point(|(end, _)| *end <= offset)];
        before.last().map_or(offset, |(end, in_run)| in_run + (offset - end))
    }
}

impl Escaping {
    /// None if nothing in `run` is escaped.
    fn undo(&self, run: &[u8]) -> Option<Plain> {
        if !run.contains(&self.sign) {
            return None;
        }
        let (mut plain, mut done) = (Plain::default(), 0);
        for escape in self.escape.find_iter(run) {
            let Some(decoded) = (self.decode)(escape.as_bytes()) else { continue };
            plain.bytes.extend(&run[done..escape.start()]);
            plain.bytes.extend(decoded);
            done = escape.end();
            plain.ends.push((plain.bytes.len(), done));
        }
        (done > 0).then(|| {
            plain.bytes.extend(&run[done..]);
            plain
        })
    }
}

/// `text` with its XML entities undone, if it has any.
pub fn without_entities(text: &[u8]) -> Option<Vec<u8>> {
    let [.., xml] = &*ESCAPINGS;
    xml.undo(text).map(|plain| plain.bytes)
}

/// `text` with its backslash escapes undone, if it has any.
pub fn without_backslashes(text: &[u8]) -> Option<Vec<u8>> {
    let [json, ..] = &*ESCAPINGS;
    json.undo(text).map(|plain| plain.bytes)
}

/// Gives `find` the text, and each text that is escaped within it. Returns spans of the outer text.
pub fn at_any_depth(text: &[u8], mut find: impl FnMut(&[u8]) -> Vec<Found>) -> Vec<Found> {
    descend(text, DEEPEST, &mut find)
}

fn descend(text: &[u8], depth: u32, find: &mut impl FnMut(&[u8]) -> Vec<Found>) -> Vec<Found> {
    let mut found = find(text);
    for escaping in ESCAPINGS.iter().filter(|escaping| depth > 0 && text.contains(&escaping.sign)) {
        for run in escaping.run.find_iter(text) {
            let Some(plain) = escaping.undo(run.as_bytes()) else { continue };
            let outer = |offset| run.start() + plain.offset_in_run(offset);
            for Found { span, quote } in descend(&plain.bytes, depth - 1, find) {
                let quote = (escaping.encode_quote)(&quote);
                found.push(Found { span: outer(span.start)..outer(span.end), quote });
            }
        }
    }
    found
}
