//! An upstream's `via`: an egress proxy.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use percent_encoding::percent_decode_str;

use super::{BaseUrl, FromText};

#[derive(Debug, Clone, PartialEq)]
pub struct Via {
    pub url: BaseUrl,
    /// From the user name and password in the URL.
    pub authorization: Option<HeaderValue>,
}

impl FromText for Via {
    const SECRET: bool = true;

    fn from_text(text: &str) -> Result<Self, String> {
        let rest = text
            .strip_prefix("http://")
            .ok_or("expected an http:// URL, such as http://egress:3128")?;
        let (user, address) =
            rest.rsplit_once('@').map_or((None, rest), |(user, address)| (Some(user), address));
        let url = BaseUrl::from_text(&format!("http://{address}"))?;
        if !url.base_path().is_empty() {
            return Err("a proxy's URL has no path".into());
        }
        let basic = |user| {
            let encoded = BASE64_STANDARD.encode(percent_decode_str(user).collect::<Vec<u8>>());
            let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
            value.set_sensitive(true);
            Some(value)
        };
        Ok(Self { url, authorization: user.and_then(basic) })
    }
}
