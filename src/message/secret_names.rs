//! Which names hold secrets. Names are compared as whole words, however they are joined or cased.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use heck::ToSnakeCase;

const ANYWHERE: [&str; 14] = [
    "_authorization_",
    "_cookie_",
    "_api_key_",
    "_apikey_",
    "_private_key_",
    "_privatekey_",
    "_subscription_key_",
    "_password_",
    "_secret_",
    "_signature_",
    "_assertion_",
    "_cvc_",
    "_card_number_",
    "_cardnumber_",
];
const CURSORS: [&str; 4] = ["_page_token_", "_next_token_", "pagetoken_", "_nexttoken_"];
const IN_QUERIES: [&str; 3] = ["_key_", "_sig_", "_code_"];

/// Each secret name holds one of these, so most names need not be split into words.
static LAST_WORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let last_words = ANYWHERE.iter().filter_map(|name| name.rsplit('_').nth(1)).chain(["token"]);
    let search = AhoCorasick::builder().ascii_case_insensitive(true).build(last_words);
    search.expect("the words are few")
});

/// A quick look, which says no for most text.
pub fn may_hold_a_name(text: &[u8]) -> bool {
    LAST_WORDS.is_match(text)
}

fn words(name: &str) -> String {
    format!("_{}_", name.to_snake_case())
}

/// For the name of a header or of a field in a document.
pub fn is_secret(name: &str) -> bool {
    if !may_hold_a_name(name.as_bytes()) {
        return false;
    }
    let words = words(name);
    // Capitals need not start words (`PassWord`), and digits end them (`password2`).
    let plain = format!("_{name}_").to_lowercase().replace(|c: char| !c.is_alphabetic(), "_");
    let readings = [words.replace(|c: char| c.is_ascii_digit(), "_"), plain];
    ANYWHERE.iter().any(|secret| readings.iter().any(|words| words.contains(secret)))
        || (words.ends_with("token_") && !CURSORS.iter().any(|cursor| words.ends_with(cursor)))
}

/// For a name in a query or form, where a few short names are secret too.
pub fn is_secret_parameter(name: &str) -> bool {
    is_secret(name) || IN_QUERIES.contains(&words(name).as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_whole_words_in_any_case() {
        let secret = "Authorization Set-Cookie X-API-Key apiKey APIKEY client_secret card[number] \
                      X-Amz-Signature accessToken PRIVATE-TOKEN newPassword newPassword2 PassWord";
        for name in secret.split_whitespace() {
            assert!(is_secret(name), "{name}");
        }
        for name in "secretary pageToken NextToken max_tokens token_type key code".split(' ') {
            assert!(!is_secret(name), "{name}");
        }
        assert!(["key", "SIG", "code"].into_iter().all(is_secret_parameter));
        assert!(!["keyword", "country_code"].into_iter().any(is_secret_parameter));
    }
}
