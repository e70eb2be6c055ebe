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
        let basic = |user: &str| {
            // The colon is required, even with no password.
            let pair = percent_decode_str(user).chain((!user.contains(':')).then_some(b':'));
            let encoded = BASE64_STANDARD.encode(pair.collect::<Vec<u8>>());
            let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
            value.set_sensitive(true);
            Some(value)
        };
        Ok(Self { url, authorization: user.and_then(basic) })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn a_user_with_no_password_is_sent_with_an_empty_one() {
        let via = Via::from_text("http://key@egress").unwrap();
        assert_eq!(via.authorization.unwrap(), "Basic a2V5Og==");
    }

    proptest! {
        #![proptest_config(fuzz::config(128))]

        #[test]
        fn fuzz_any_password_goes_to_the_header_and_none_to_the_url(
            password in fuzz::pieces("a : @ / ? # é [ http://", 6),
        ) {
            let via = Via::from_text(&format!("http://me:{password}@egress:3128")).unwrap();
            prop_assert_eq!(via.url.to_string(), "http://egress:3128");
            let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{password}")));
            prop_assert_eq!(via.authorization.unwrap(), basic);
        }
    }
}
