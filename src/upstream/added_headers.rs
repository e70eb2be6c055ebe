//! An upstream's `headers`, which are added at each send and never stored.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::HeaderSource;
use crate::message::secret_names::is_secret;

pub struct AddedHeaders {
    sources: Vec<(HeaderName, HeaderSource)>,
    current: ArcSwapOption<HeaderMap>,
}

impl AddedHeaders {
    /// The error starts with the key at fault.
    pub fn new(sources: &[(HeaderName, HeaderSource)]) -> Result<Self, String> {
        let headers = Self { sources: sources.into(), current: ArcSwapOption::empty() };
        if !sources.is_empty() {
            headers.read()?;
        }
        Ok(headers)
    }

    /// Reads the files again. On an error, such as in the middle of a rotation, nothing changes.
    pub fn refresh(&self) -> Result<(), String> {
        let has_files =
            self.sources.iter().any(|(_, source)| matches!(source, HeaderSource::File(_)));
        if has_files { self.read() } else { Ok(()) }
    }

    /// The headers to add, where `overrides` win.
    pub fn with(&self, overrides: Option<&HeaderMap>) -> Option<Arc<HeaderMap>> {
        let own = if self.sources.is_empty() { None } else { self.current.load_full() };
        let Some(overrides) = overrides else { return own };
        let mut merged = own.as_deref().cloned().unwrap_or_default();
        merged.extend(overrides.clone());
        Some(Arc::new(merged))
    }

    fn read(&self) -> Result<(), String> {
        let mut headers = HeaderMap::new();
        for (name, source) in &self.sources {
            let value = value(name, source).map_err(|why| format!("headers.{name}: {why}"))?;
            headers.append(name, value);
        }
        self.current.store(Some(Arc::new(headers)));
        Ok(())
    }
}

/// It is marked sensitive if it comes from a variable or a file, or has a secret's name.
fn value(name: &HeaderName, source: &HeaderSource) -> Result<HeaderValue, String> {
    let (text, is_sensitive) = match source {
        HeaderSource::Value { text, has_variable } => {
            (text.expose().to_owned(), *has_variable || is_secret(name.as_str()))
        }
        HeaderSource::File(path) => {
            let bytes = std::fs::read(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            (encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned(), true)
        }
    };
    let value = HeaderValue::try_from(text).ok().filter(|value| !value.is_empty());
    let mut value = value.ok_or("the value must be one line of text")?;
    value.set_sensitive(is_sensitive);
    Ok(value)
}
