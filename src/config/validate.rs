//! `validate`: checks on the JSON bodies of writes.

use std::path::PathBuf;

use bytesize::ByteSize;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::collections::ScalarOr;
use super::layer::{Layered, section};
use super::setting::{FromText, Setting};
use super::values::{Share, choices};
use super::{Pointer, yaml};
use crate::terms::term;

section! {
    /// Checks on the JSON bodies of writes.
    Validate from ValidateLayer {
        /// Small corrections, by JSON pointer, made before the checks.
        fix: Fixes,
        /// A JSON Schema, or the path of one. A body that fails it is quarantined.
        schema: Option<Schema>,
        /// A JSON Schema, or the path of one. A body that fails it is sent, and raises an alert.
        warn: Option<Schema>,
        /// A body larger than this, once decompressed, is quarantined. 8MiB by default.
        max_size: Option<ByteSize>,
        fail_fast: FailFast,
    }
}

section! {
    /// When nearly all recent writes are rejected, they stop being answered 202.
    FailFast from FailFastLayer {
        /// On unless set to false.
        enabled: Option<bool>,
        /// The share that is nearly all. 90% by default.
        threshold: Option<Share>,
        /// The number of writes that is recent. 50 by default.
        window: Option<u32>,
    }
}

term! { Edit { Trim, Lowercase, Uppercase } }
choices!(Edit);

/// The value for a field that is missing.
#[derive(Clone, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DefaultFile {
    default: Value,
}

type StepFile = ScalarOr<Edit, DefaultFile>;

#[derive(Clone, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(
    untagged,
    expecting = "expected trim, lowercase, uppercase or {default: VALUE}, or a list of them"
)]
pub enum StepsFile {
    Many(Vec<StepFile>),
    One(StepFile),
}

#[derive(Debug, Clone, PartialEq)]
pub enum FixStep {
    Edit(Edit),
    Default(Value),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Fixes(pub Vec<(Pointer, Vec<FixStep>)>);

impl Layered for Fixes {
    type Typed = IndexMap<Setting<Pointer>, StepsFile>;

    fn overlay(under: &mut Self::Typed, over: &Self::Typed) {
        under.extend(over.clone());
    }

    fn resolve(typed: &Self::Typed) -> Self {
        let step = |step: &StepFile| match step {
            ScalarOr::Scalar(edit) => FixStep::Edit(edit.value),
            ScalarOr::Long(missing) => FixStep::Default(missing.default.clone()),
        };
        let steps = |steps: &StepsFile| match steps {
            StepsFile::Many(many) => many.iter().map(step).collect(),
            StepsFile::One(one) => vec![step(one)],
        };
        Self(typed.iter().map(|(pointer, typed)| (pointer.value.clone(), steps(typed))).collect())
    }

    fn unset() -> Self {
        Self::default()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Schema {
    Inline(Value),
    File(PathBuf),
}

impl Layered for Schema {
    type Typed = ScalarOr<PathBuf, Map<String, Value>>;

    fn resolve(typed: &Self::Typed) -> Self {
        match typed {
            ScalarOr::Scalar(path) => Self::File(path.value.clone()),
            ScalarOr::Long(keys) => {
                match keys.get("file").and_then(Value::as_str).map(PathBuf::from_text) {
                    Some(Ok(path)) if keys.len() == 1 => Self::File(path),
                    _ => Self::Inline(keys.clone().into()),
                }
            }
        }
    }
}

impl Schema {
    /// A relative path starts in `dir`.
    pub fn load(&self, dir: &std::path::Path) -> Result<Value, String> {
        let path = match self {
            Self::Inline(schema) => return Ok(schema.clone()),
            Self::File(path) => dir.join(path),
        };
        let text = yaml::read(&path).map_err(|error| error.0)?;
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            serde_json::from_str(&text).map_err(|error| format!("{}: {error}", path.display()))
        } else {
            yaml::parse(&path, &text).map_err(|error| error.0)
        }
    }
}
