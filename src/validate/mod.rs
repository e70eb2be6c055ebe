//! Data checks on the JSON body of a write: fix it, then judge it, then warn about it.

mod drift;
mod fix;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use jsonschema::Validator;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::config::{self, Fixes, Schema};
use crate::message::encoding::decode;
use crate::message::{Request, describe_new_body};
use crate::store::Fix;
use crate::terms::Category;

const MAX_SIZE: ByteSize = ByteSize::mib(8);
const MAX_VIOLATIONS: usize = 20;
const MAX_PROBLEM_CHARS: usize = 200;

/// A parsed body takes 15 or more times its size. One in memory is checked on its worker's thread,
/// so those are few already.
static LARGE_CHECKS: Semaphore = Semaphore::const_new(2);

pub struct Checker {
    fixes: Fixes,
    schema: Option<(Validator, drift::Shape)>,
    warn: Option<Validator>,
    max_size: ByteSize,
}

/// Why a request is set aside unsent. It quotes no value from the body.
#[derive(Debug, Clone)]
pub struct Objection {
    pub category: Category,
    pub message: String,
}

/// What was found in a body that may be sent.
#[derive(Default)]
pub struct Passed {
    /// The request to send in its place, if anything was fixed.
    pub fixed: Option<Request>,
    pub fixes: Vec<Fix>,
    pub warning: Option<String>,
    pub unnamed_fields: BTreeSet<String>,
}

impl Checker {
    /// None if there is nothing to check. The error starts with the key at fault.
    pub fn new(settings: &config::Validate, dir: &Path) -> Result<Option<Self>, String> {
        let compile = |key: &str, schema: &Schema| {
            compile(schema, dir).map_err(|problem| format!("validate.{key}: {problem}"))
        };
        let schema =
            settings.schema.as_ref().map(|schema| compile("schema", schema)).transpose()?;
        let schema = schema.map(|(validator, source)| (validator, drift::Shape::of(&source)));
        let warn = settings.warn.as_ref().map(|schema| compile("warn", schema)).transpose()?;
        let warn = warn.map(|(validator, _)| validator);
        let has_work = schema.is_some() || warn.is_some() || !settings.fix.0.is_empty();
        Ok(has_work.then(|| Self {
            fixes: settings.fix.clone(),
            schema,
            warn,
            max_size: settings.max_size.unwrap_or(MAX_SIZE),
        }))
    }

    pub async fn check(self: &Arc<Self>, request: &Request) -> Result<Passed, Objection> {
        let kind = request
            .headers
            .get(CONTENT_TYPE)
            .map(|kind| String::from_utf8_lossy(kind.as_bytes()).to_lowercase())
            .unwrap_or_default();
        let claims_json = kind.contains("json") && request.method != http::Method::DELETE;
        if !request.is_write() || (request.body.len() == 0 && !claims_json) {
            return Ok(Passed::default());
        }
        if request.body.len() > self.max_size.0 {
            return Err(self.too_large());
        }
        let is_lines = ["ndjson", "jsonl", "json-lines"].iter().any(|name| kind.contains(name));
        let encoding: HeaderMap = request
            .headers
            .get(CONTENT_ENCODING)
            .map(|value| (CONTENT_ENCODING, value.clone()))
            .into_iter()
            .collect();
        let _turn = match request.body.in_memory() {
            Some(_) => None,
            None => Some(LARGE_CHECKS.acquire().await),
        };
        let (checker, len) = (self.clone(), request.body.len() as usize);
        let checking = request.body.scan(move |reader: &mut dyn Read| {
            let mut body = Vec::with_capacity(len);
            reader.read_to_end(&mut body)?;
            Ok(checker.check_body(&body, &encoding, is_lines))
        });
        let unreadable = |error: io::Error| {
            objection(Category::Serialization, format!("the body cannot be read: {error}"))
        };
        let (mut passed, fixed) = checking.await.map_err(unreadable)??;
        passed.fixed =
            fixed.map(|text| with_body(request, text)).transpose().map_err(unreadable)?;
        Ok(passed)
    }

    fn too_large(&self) -> Objection {
        objection(
            Category::Validation,
            format!("the body is too large to check: over {} (validate.max_size)", self.max_size),
        )
    }

    /// A batch stands or falls whole. Returns the fixed text too, if anything was fixed.
    fn check_body(
        &self,
        body: &[u8],
        encoding: &HeaderMap,
        is_lines: bool,
    ) -> Result<(Passed, Option<String>), Objection> {
        // Without a schema nothing is invalid, so what cannot be read is passed on as it is.
        let unparsed = |problem: String| match self.schema {
            Some(_) => Err(objection(Category::Serialization, problem)),
            None => Ok((Passed::default(), None)),
        };
        let decoded = match decode(encoding, body, self.max_size.0 as usize) {
            Some(decoded) if decoded.whole => decoded.bytes,
            Some(decoded) if decoded.bytes.len() as u64 == self.max_size.0 => {
                return Err(self.too_large());
            }
            _ => return unparsed("the body cannot be decoded as its Content-Encoding says".into()),
        };
        let Ok(text) = str::from_utf8(&decoded) else {
            return unparsed("the body is not UTF-8".into());
        };
        let (mut passed, mut violations) = (Passed::default(), Vec::new());
        let (mark, text) = text.split_at(if text.starts_with('\u{feff}') { 3 } else { 0 });
        let documents: Vec<_> =
            if is_lines { text.split_inclusive('\n').collect() } else { vec![text] };
        let mut documents: Vec<_> = documents.into_iter().map(Cow::Borrowed).collect();
        for (index, document) in documents.iter_mut().enumerate() {
            if is_lines && document.trim().is_empty() {
                continue;
            }
            let line = is_lines.then_some(index + 1);
            match self.fix_and_parse(document, line, &mut passed.fixes) {
                Ok(value) => self.judge(&value, line, &mut passed, &mut violations),
                Err(error) => return unparsed(format!("{}not valid JSON: {error}", on_line(line))),
            }
        }
        if !violations.is_empty() {
            let message = format!("the body fails validate.schema: {}", violations.join("; "));
            return Err(objection(Category::Validation, message));
        }
        let is_fixed = documents.iter().any(|document| matches!(document, Cow::Owned(_)));
        Ok((passed, is_fixed.then(|| mark.to_owned() + &documents.concat())))
    }

    fn fix_and_parse(
        &self,
        document: &mut Cow<str>,
        line: Option<usize>,
        fixes: &mut Vec<Fix>,
    ) -> serde_json::Result<Value> {
        if !self.fixes.0.is_empty() {
            // Fixes are for valid JSON only, and an error must point into the text as it came.
            serde_json::from_str::<IgnoredAny>(document)?;
            if let Some(fixed) = fix::apply(&self.fixes, document, line, fixes) {
                *document = fixed.into();
            }
        }
        serde_json::from_str(document)
    }

    fn judge(
        &self,
        value: &Value,
        line: Option<usize>,
        passed: &mut Passed,
        violations: &mut Vec<String>,
    ) {
        if let Some((schema, shape)) = &self.schema {
            violations.extend(problems(schema, value, line, MAX_VIOLATIONS - violations.len()));
            shape.unnamed(value, &String::new, &mut passed.unnamed_fields);
        }
        if let (Some(warn), None) = (&self.warn, &passed.warning) {
            passed.warning = problems(warn, value, line, 1).pop();
        }
    }
}

/// A validator, and the schema that it was made from.
fn compile(schema: &Schema, dir: &Path) -> Result<(Validator, Value), String> {
    let source = schema.load(dir)?;
    match jsonschema::options().offline().should_validate_formats(true).build(&source) {
        Ok(validator) => Ok((validator, source)),
        Err(error) => Err(format!("{} {error}", error.instance_path()).trim().to_owned()),
    }
}

fn objection(category: Category, message: String) -> Objection {
    Objection { category, message }
}

fn on_line(line: Option<usize>) -> String {
    line.map(|line| format!("line {line}: ")).unwrap_or_default()
}

fn problems(schema: &Validator, value: &Value, line: Option<usize>, most: usize) -> Vec<String> {
    if most == 0 || schema.is_valid(value) {
        return Vec::new();
    }
    let describe = |error: jsonschema::ValidationError| {
        let path = match error.kind() {
            jsonschema::error::ValidationErrorKind::Required { property } => fix::child_pointer(
                error.instance_path().as_str(),
                property.as_str().unwrap_or_default(),
            ),
            _ if error.instance_path().as_str().is_empty() => "/".into(),
            _ => error.instance_path().to_string(),
        };
        format!("{}{path}: {}", on_line(line), error.masked())
            .chars()
            .take(MAX_PROBLEM_CHARS)
            .collect()
    };
    schema.iter_errors(value).take(most).map(describe).collect()
}

/// A gzip body is compressed again. One in another encoding is sent plain.
fn with_body(request: &Request, text: String) -> io::Result<Request> {
    let (mut headers, mut body) = (request.headers.clone(), text.into_bytes());
    if headers
        .get(CONTENT_ENCODING)
        .is_some_and(|encoding| encoding.as_bytes().eq_ignore_ascii_case(b"gzip"))
    {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&body)?;
        body = encoder.finish()?;
    } else {
        headers.remove(CONTENT_ENCODING);
    }
    describe_new_body(&mut headers, body.len() as u64);
    let (method, target) = (request.method.clone(), request.target.clone());
    Ok(Request {
        method,
        target,
        headers,
        body: bytes::Bytes::from(body).into(),
        key_added: request.key_added,
    })
}
