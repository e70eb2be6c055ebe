//! Reading YAML, with errors that give the file, the line and the key.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use serde::de::{self, DeserializeOwned, DeserializeSeed};

use super::ConfigError;

/// The text, in UTF-8 or in whichever encoding its byte order mark names.
pub fn read(path: &Path) -> Result<String, ConfigError> {
    let bytes = std::fs::read(path)
        .map_err(|error| ConfigError(format!("cannot read {}: {error}", path.display())))?;
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    if has_errors {
        let line = text.lines().take_while(|line| !line.contains('\u{fffd}')).count() + 1;
        let problem = "not valid UTF-8; save it as UTF-8";
        return Err(ConfigError(format!("{}:{line}: {problem}", path.display())));
    }
    Ok(text.into_owned())
}

/// An empty document is the default. `path` is for errors only.
pub fn parse<T: DeserializeOwned + Default>(path: &Path, text: &str) -> Result<T, ConfigError> {
    NoRepeats(None)
        .deserialize(serde_yaml::Deserializer::from_str(text))
        .and_then(|()| serde_yaml::from_str::<Option<T>>(text))
        .map(Option::unwrap_or_default)
        .map_err(|error| describe(path, text, &error))
}

fn describe(path: &Path, text: &str, error: &serde_yaml::Error) -> ConfigError {
    let message = error.to_string();
    let no_break = no_break_space_note(text).unwrap_or_default();
    let Some(at) = error.location() else {
        return ConfigError(format!("{}: {message}{no_break}", path.display()));
    };
    let message =
        message.replacen(&format!(" at line {} column {}", at.line(), at.column()), "", 1);
    let mut message = suggest(&message).unwrap_or(message).replace("missing field", "missing key");
    let line = text.lines().nth(at.line().saturating_sub(1)).unwrap_or_default();
    if line.trim_start_matches(' ').starts_with('\t') {
        message += "; indent with spaces, not tabs";
    } else if line.starts_with("```") {
        message += "; remove the Markdown fence";
    } else if message.contains("while parsing a flow") && line.contains("${") {
        message += "; inside { } or [ ], put a ${VARIABLE} in quotes";
    }
    ConfigError(format!("{}:{}: {message}{no_break}", path.display(), at.line()))
}

/// A no-break space outside a comment is invisible, and YAML goes wrong some way after it.
fn no_break_space_note(text: &str) -> Option<String> {
    let has_one = |line: &str| line.split('#').next().is_some_and(|code| code.contains('\u{a0}'));
    let index = text.lines().position(has_one)?;
    Some(format!("; line {} holds a no-break space", index + 1))
}

/// Rewrites serde's list of every valid key as the nearest one.
fn suggest(message: &str) -> Option<String> {
    let (place, rest) = message.split_once("unknown field `")?;
    let (key, valid) = rest.split_once("`, expected")?;
    let likeness = |valid: &str| strsim::jaro_winkler(&key.to_lowercase(), valid);
    let valid = valid.split('`').skip(1).step_by(2);
    let nearest = valid.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(format!("{place}unknown key `{}`; did you mean `{nearest}`?", key.escape_debug()))
}

/// Walks a document and fails at the second use of a key, which serde would let win in a map.
/// It holds the keys seen so far while it reads a key.
struct NoRepeats<'a>(Option<&'a mut HashSet<String>>);

impl<'de> DeserializeSeed<'de> for NoRepeats<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.0 {
            Some(_) => deserializer.deserialize_str(self),
            None => deserializer.deserialize_any(self),
        }
    }
}

macro_rules! accept {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<(), E> { Ok(()) }
    )*};
}

impl<'de> de::Visitor<'de> for NoRepeats<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("plain YAML, with text for keys and no tags")
    }

    accept!(visit_unit(), visit_none(), visit_bool(bool), visit_f64(f64));
    accept!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        if self.0.is_some_and(|seen| !seen.insert(text.into())) {
            return Err(E::custom(format!("repeated key `{}`", text.escape_debug())));
        }
        Ok(())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(NoRepeats(None))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut seen = HashSet::new();
        while map.next_key_seed(NoRepeats(Some(&mut seen)))?.is_some() {
            map.next_value_seed(NoRepeats(None))?;
        }
        Ok(())
    }
}
