//! Corrections, spliced into a document's text so that every other byte stays as it was.

use std::ops::Range;

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::config::{Edit, FixStep, Fixes};
use crate::store::Fix;

struct Splice {
    span: Range<usize>,
    text: String,
    fix: Fix,
}

/// Returns the fixed text, if anything changed. `document` must be valid JSON.
pub fn apply(
    fixes: &Fixes,
    document: &str,
    line: Option<usize>,
    made: &mut Vec<Fix>,
) -> Option<String> {
    let mut fixed: Option<String> = None;
    for (pointer, steps) in &fixes.0 {
        let text = fixed.as_deref().unwrap_or(document);
        let mut walk = Walk { text, steps, line, splices: Vec::new() };
        walk.descend(text.trim(), &pointer.0, "");
        if walk.splices.is_empty() {
            continue;
        }
        walk.splices.sort_by_key(|splice| splice.span.start);
        let (mut spliced, mut done) = (String::with_capacity(text.len()), 0);
        for Splice { span, text: new, fix } in walk.splices {
            spliced.extend([&text[done..span.start], &new]);
            done = span.end;
            made.push(fix);
        }
        fixed = Some(spliced + &text[done..]);
    }
    fixed
}

struct Walk<'a> {
    text: &'a str,
    steps: &'a [FixStep],
    line: Option<usize>,
    splices: Vec<Splice>,
}

pub fn child_pointer(parent: &str, name: &str) -> String {
    format!("{parent}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// An object's members, or an array's items by index.
fn children(value: &str) -> IndexMap<String, &RawValue> {
    if !value.starts_with('[') {
        return serde_json::from_str(value).unwrap_or_default();
    }
    let items: Vec<&RawValue> = serde_json::from_str(value).unwrap_or_default();
    items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
}

impl Walk<'_> {
    /// `value` is a slice of the text, so its address gives its place.
    fn descend(&mut self, value: &str, path: &[String], at: &str) {
        let start = value.as_ptr().addr() - self.text.as_ptr().addr();
        let Some((step, rest)) = path.split_first() else {
            let before = serde_json::from_str::<String>(value).ok().map(Value::String);
            if before.is_some()
                && let Some(after) =
                    self.corrected(before.clone()).filter(|after| Some(after) != before.as_ref())
            {
                self.splice(
                    start..start + value.len(),
                    after.to_string(),
                    at.into(),
                    Some(value),
                    &after,
                );
            }
            return;
        };
        let children = children(value);
        for (name, child) in children.iter().filter(|(name, _)| step == "*" || *name == step) {
            self.descend(child.get(), rest, &child_pointer(at, name));
        }
        let is_missing = rest.is_empty()
            && step != "*"
            && value.starts_with('{')
            && !children.contains_key(step);
        if is_missing && let Some(default) = self.corrected(None) {
            let end = start + value[..value.len() - 1].trim_end().len();
            let member = format!(
                "{}{}:{default}",
                if children.is_empty() { "" } else { "," },
                Value::from(step.as_str())
            );
            self.splice(end..end, member, child_pointer(at, step), None, &default);
        }
    }

    fn corrected(&self, value: Option<Value>) -> Option<Value> {
        self.steps.iter().fold(value, |value, step| match (step, value) {
            (FixStep::Default(default), None) => Some(default.clone()),
            (FixStep::Edit(Edit::Trim), Some(Value::String(text))) => Some(text.trim().into()),
            (FixStep::Edit(Edit::Lowercase), Some(Value::String(text))) => {
                Some(text.to_lowercase().into())
            }
            (FixStep::Edit(Edit::Uppercase), Some(Value::String(text))) => {
                Some(text.to_uppercase().into())
            }
            (_, value) => value,
        })
    }

    fn splice(
        &mut self,
        span: Range<usize>,
        text: String,
        pointer: String,
        before: Option<&str>,
        after: &Value,
    ) {
        let fix = Fix {
            line: self.line,
            pointer,
            before: before.map(Into::into),
            after: after.to_string(),
        };
        self.splices.push(Splice { span, text, fix });
    }
}
