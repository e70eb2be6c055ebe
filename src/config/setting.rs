//! One value in the file: its text as typed, and what that means once variables are expanded.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::{env, fmt, marker::PhantomData};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::json;

/// A value that is written as one YAML scalar.
pub trait FromText: Sized + Clone {
    /// Whether the text must stay out of errors and printed settings.
    const SECRET: bool = false;
    /// The words that it may be, if it is one of a few. They are printed in lower case.
    const CHOICES: &[&str] = &[];
    /// For editors: its JSON types, and a pattern for it as text.
    const SHAPE: (&[&str], &str) = (&["string", "number", "boolean"], "");

    /// The error says what was expected. It never repeats `text`, which may come from a variable.
    fn from_text(text: &str) -> Result<Self, String>;
}

#[derive(Clone)]
pub struct Setting<T> {
    typed: String,
    pub value: T,
}

/// Any text, even none.
#[derive(Debug, Clone, PartialEq)]
pub struct Text(pub String);

impl FromText for Text {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
}

/// As the key of a map, a setting is what was typed.
impl<T> PartialEq for Setting<T> {
    fn eq(&self, other: &Self) -> bool {
        self.typed == other.typed
    }
}

impl<T> Eq for Setting<T> {}

impl<T> Hash for Setting<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.typed.hash(state);
    }
}

impl<T: FromText> Setting<T> {
    pub fn has_variable(&self) -> bool {
        self.typed.split("$${").any(|part| part.contains("${"))
    }

    pub fn parse(typed: &str) -> Result<Self, String> {
        let text = expand(typed, |name| env::var(name).ok())?;
        match T::from_text(text.trim()) {
            Ok(value) if !T::CHOICES.is_empty() && !typed.contains("${") => {
                Ok(Self { typed: typed.to_lowercase(), value })
            }
            Ok(value) => Ok(Self { typed: typed.into(), value }),
            // With an `@` it may be a URL that holds a password.
            Err(problem) if T::SECRET || typed.contains(['@', '?']) => Err(problem),
            Err(problem) => Err(format!("`{}`: {problem}", typed.escape_debug())),
        }
    }
}

/// Expands `${VAR}` and `${VAR:-default}`, once: what a variable brings stays text. `$${` is `${`.
fn expand(typed: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut text = String::new();
    let mut rest = typed;
    while let Some((before, after)) = rest.split_once("${") {
        text.push_str(before);
        if before.ends_with('$') {
            text.push('{');
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or("`${` has no closing `}`")?;
        if inside.contains("${") {
            return Err("one `${...}` cannot hold another".into());
        }
        text += &match inside.split_once(":-") {
            Some((name, default)) => {
                lookup(name).filter(|value| !value.is_empty()).unwrap_or_else(|| default.into())
            }
            None => lookup(inside).ok_or_else(|| format!("the variable {inside} is not set"))?,
        };
        rest = after;
    }
    Ok(text + rest)
}

impl<'de, T: FromText> Deserialize<'de> for Setting<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // An error raised inside a visitor gets the value's own line and path.
        struct Scalar<T>(PhantomData<T>);
        impl<T: FromText> de::Visitor<'_> for Scalar<T> {
            type Value = Setting<T>;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a single value")
            }
            fn visit_str<E: de::Error>(self, typed: &str) -> Result<Self::Value, E> {
                Setting::parse(typed).map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Scalar(PhantomData))
    }
}

impl<T: FromText> Serialize for Setting<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if T::SECRET && (!self.has_variable() || self.typed.contains(":-")) {
            return serializer.serialize_str("***");
        }
        match serde_yaml::from_str(&self.typed) {
            Ok(plain @ (serde_yaml::Value::Bool(_) | serde_yaml::Value::Number(_))) => {
                plain.serialize(serializer)
            }
            _ => serializer.serialize_str(&self.typed),
        }
    }
}

impl<T: FromText> JsonSchema for Setting<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Setting".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        const VARIABLE: &str = r"\$\{.*\}";
        let variable = json!({"type": "string", "pattern": VARIABLE});
        match (T::CHOICES, T::SHAPE) {
            ([], (types, "")) => json_schema!({"type": types}),
            ([], (types, pattern)) => {
                json_schema!({"type": types, "pattern": format!("{pattern}|{VARIABLE}")})
            }
            (words, _) => {
                // YAML reads `true` as a boolean.
                let words: Vec<_> = words
                    .iter()
                    .map(|word| word.parse::<bool>().map_or(json!(word), |flag| json!(flag)))
                    .collect();
                json_schema!({"anyOf": [{"enum": words}, variable]})
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn variables_expand_once_and_defaults_cover_unset_and_empty() {
        let lookup = |name: &str| match name {
            "NESTED" => Some("${OTHER}: [x]".to_owned()),
            "EMPTY" => Some(String::new()),
            _ => None,
        };
        let text = expand("${NESTED} ${EMPTY:-a} ${UNSET:-b} $${KEPT} $5", lookup);
        assert_eq!(text.unwrap(), "${OTHER}: [x] a b ${KEPT} $5");
        assert_eq!(expand("${UNSET}", lookup).unwrap_err(), "the variable UNSET is not set");
    }

    #[test]
    fn a_variable_inside_another_is_refused() {
        assert!(expand("${A:-${B}}", |_| Some("value".into())).is_err());
    }

    #[test]
    fn a_secret_with_an_escaped_variable_is_not_printed() {
        let secret = Setting::<crate::config::Secret>::parse("abc$${def").unwrap();
        assert_eq!(json!(secret), "***");
    }

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn fuzz_text_passes_whole_when_escaped_or_brought_by_a_variable(
            text in fuzz::mutated(fuzz::pieces("$ ${ $${ } :- A ${A} ${B:-x} é", 8)),
        ) {
            let lookup = |name: &str| (name == "A").then(|| text.clone());
            prop_assert_eq!(expand("<${A}>", lookup), Ok(format!("<{text}>")));
            prop_assert_eq!(expand(&text.replace("${", "$${"), lookup), Ok(text.clone()));

            let looked_up = std::cell::Cell::new(false);
            if expand(&text, |_| Some(looked_up.replace(true).to_string())).is_ok() {
                let setting = Setting { typed: text, value: true };
                prop_assert_eq!(setting.has_variable(), looked_up.get());
            }
        }
    }
}
