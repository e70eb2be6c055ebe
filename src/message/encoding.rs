//! A bounded look inside compressed bodies.

use std::borrow::Cow;
use std::io::Read;

use http::HeaderMap;
use http::header::CONTENT_ENCODING;

/// The start of a body, with its Content-Encoding undone.
pub struct Decoded<'a> {
    pub bytes: Cow<'a, [u8]>,
    /// False if it was cut at the limit, or is damaged after these bytes.
    pub whole: bool,
}

/// Decodes up to `limit` bytes. None if the encoding is not one that Spillway reads.
pub fn decode<'a>(headers: &HeaderMap, body: &'a [u8], limit: usize) -> Option<Decoded<'a>> {
    let encoding = headers.get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    let decoder: Box<dyn Read> = match encoding.as_deref().filter(|_| !body.is_empty()) {
        None | Some(b"identity") => {
            let bytes = body[..body.len().min(limit)].into();
            return Some(Decoded { bytes, whole: body.len() <= limit });
        }
        Some(b"gzip" | b"x-gzip") => Box::new(flate2::read::MultiGzDecoder::new(body)),
        Some(b"deflate") => Box::new(flate2::read::ZlibDecoder::new(body)),
        Some(b"br") => Box::new(brotli_decompressor::Decompressor::new(body, 4096)),
        Some(b"zstd") => Box::new(ruzstd::decoding::StreamingDecoder::new(body).ok()?),
        Some(_) => return None,
    };
    let mut bytes = Vec::new();
    let read = decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes);
    let whole = read.is_ok() && bytes.len() <= limit;
    bytes.truncate(limit);
    Some(Decoded { bytes: bytes.into(), whole })
}
