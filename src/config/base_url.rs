//! An upstream's `url`.

use std::fmt;

use http::Uri;
use http::uri::{Authority, Scheme};

use super::setting::FromText;

/// An origin and an optional base path, kept byte for byte.
#[derive(Debug, Clone, PartialEq)]
pub struct BaseUrl {
    pub scheme: Scheme,
    pub authority: Authority,
    path: String,
}

impl BaseUrl {
    pub fn is_tls(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    /// The host, without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.is_tls() { 443 } else { 80 })
    }

    /// The base path with no final slash: empty where there is none.
    pub fn base_path(&self) -> &str {
        self.path.trim_end_matches('/')
    }

    /// The path and query at the API for `target`, which is empty or starts with `/` or `?`.
    pub fn join(&self, target: &str) -> String {
        let base = if target.starts_with('/') { self.base_path() } else { &self.path };
        [base, target].concat()
    }

    /// The inverse of `join`, for a path and query under the base path.
    pub fn strip<'a>(&self, path_and_query: &'a str) -> Option<&'a str> {
        let target = path_and_query.strip_prefix(self.base_path())?;
        (target.is_empty() || target.starts_with(['/', '?', '#'])).then_some(target)
    }

    /// The part that is always safe to show: some webhooks keep their secret in the path.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme, self.authority)
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.base_path())
    }
}

impl FromText for BaseUrl {
    fn from_text(text: &str) -> Result<Self, String> {
        const EXPECTED: &str =
            "expected an http:// or https:// URL, such as https://api.example.com";
        let uri: Uri = text.parse().map_err(|_| EXPECTED)?;
        let (Some(scheme), Some(authority)) = (uri.scheme(), uri.authority()) else {
            return Err(EXPECTED.into());
        };
        if ![Scheme::HTTP, Scheme::HTTPS].contains(scheme) || authority.host().is_empty() {
            return Err(EXPECTED.into());
        }
        if authority.as_str().contains('@') {
            return Err("a URL must not hold a user name or password; send them in a header".into());
        }
        if authority.as_str() != authority.host() && authority.port_u16().is_none() {
            return Err("the port must be a number up to 65535".into());
        }
        if text.contains(['?', '#']) {
            return Err("a base URL takes no query or fragment; the client sends those".into());
        }
        Ok(Self { scheme: scheme.clone(), authority: authority.clone(), path: uri.path().into() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn fuzz_a_url_reads_back_and_strip_undoes_join(
            origin in fuzz::mutated(fuzz::word("http://a HTTPS://a.test:8443 http://[::1]:80")),
            path in fuzz::pieces("/ /v1 /é /%2F . ;", 3),
            target in fuzz::pieces("/ /v1 ?a=/ /é", 3),
        ) {
            let Ok(url) = BaseUrl::from_text(&(origin + &path)) else { return Ok(()) };
            let again = BaseUrl::from_text(&url.to_string()).unwrap();
            prop_assert_eq!((again.origin(), again.base_path()), (url.origin(), url.base_path()));
            prop_assert!(!url.origin().contains(['@', '?', '#']));
            let at_api = url.join(&target);
            prop_assert!(at_api.starts_with('/'));
            prop_assert_eq!(url.strip(&at_api).map(|rest| url.join(rest)), Some(at_api.clone()));
        }
    }
}
