use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::fuzz;
use crate::message::headers_of;

#[test]
fn named_values_are_masked_in_each_syntax_and_the_rest_is_kept() {
    let cases = [
        (r#"{"a": [{"apiKey" : "x\"y", "n": 1.50}]}"#, r#"{"a": [{"apiKey" : "***", "n": 1.50}]}"#),
        (
            r#"{"secret":{"a":[1]},"cvc":123,"code":"E1"}"#,
            r#"{"secret":"***","cvc":"***","code":"E1"}"#,
        ),
        (r#"{"password":"cut sho"#, r#"{"password":"***""#),
        (r#"{"data":"{\"token\":\"abc\"}"}"#, r#"{"data":"{\"token\":\"***\"}"}"#),
        (
            "card%5Bnumber%5D=42&next=/a?sig=b&pageToken=c",
            "card%5Bnumber%5D=***&next=/a?sig=***&pageToken=c",
        ),
        (
            "Content-Disposition: form-data; name=password\r\n\r\nabc\r\n--b",
            "Content-Disposition: form-data; name=password\r\n\r\n***\r\n--b",
        ),
        (r#"{"data":"{\"cvc\":123,\"n\":1}"}"#, r#"{"data":"{\"cvc\":\"***\",\"n\":1}"}"#),
        (r#"["/?a=1\u0026sig=b\/c\u0026d=2"]"#, r#"["/?a=1\u0026sig=***\u0026d=2"]"#),
        ("p=%7B%22token%22%3A+%22abc%22%7D&n=1", "p=%7B%22token%22%3A+%22***%22%7D&n=1"),
        ("<secret><v>abc</v></secret><token />1", "<secret>***</secret><token />1"),
        (
            "<a token = 'b c'>&lt;cvc&gt;1&lt;/cvc&gt;",
            "<a token = '***'>&lt;cvc&gt;***&lt;/cvc&gt;",
        ),
        (
            "<a token=\"t\"><n:Password>abc</n:Password></a>",
            "<a token=\"***\"><n:Password>***</n:Password></a>",
        ),
    ];
    for (text, masked) in cases {
        assert_eq!(Secrets::default().mask_str(text), masked);
    }
}

#[test]
fn named_values_are_masked_in_text_that_is_not_json_or_xml() {
    let cases = [
        ("user: a\r\npassword: b c\r\nn: 1", "user: a\r\npassword: ***\r\nn: 1"),
        ("\u{feff}api_key = b\nn = 1", "\u{feff}api_key = ***\nn = 1"),
        ("- secret: |\n    b\n\n    c\n  n: 1\n- n: 2", "- secret: ***\n  n: 1\n- n: 2"),
        ("secret:\n- b\n- c\nn: 1", "secret:***\nn: 1"),
        (r"{'cvc': 123, 'token': 'b\'c', 'n': 1}", "{'cvc': ***, 'token': ***, 'n': 1}"),
        ("{'token': 'b'\n  'c''d', 'n': 1}", "{'token': ***, 'n': 1}"),
        ("'token': b, c\nn: 1", "'token': ***\nn: 1"),
        ("{token: b)\"c, n: 1}", "{token: ***, n: 1}"),
        ("{'secret': {'a': ['}']}, 'n': 1}", "{'secret': ***, 'n': 1}"),
        (r#"{"token"=>"b", :cvc=>1, :n=>1}"#, r#"{"token"=>***, :cvc=>***, :n=>1}"#),
        (r#"{"query":"f(n: 1 token: \"b\") {n}"}"#, r#"{"query":"f(n: 1 token: ***) {n}"}"#),
        (r#"["Authorization: Bearer b", "n: 1"]"#, r#"["Authorization: ***", "n: 1"]"#),
        (r#"{"dsn":"postgres://u:b@c@db:5432/n"}"#, r#"{"dsn":"postgres://u:***@db:5432/n"}"#),
    ];
    for (text, masked) in cases {
        assert_eq!(Secrets::default().mask_str(text), masked);
    }
}

#[test]
fn what_only_looks_like_a_named_value_is_kept() {
    for text in [
        "Invalid token: it expired at noon",
        r#"{"label":"Password: ","hint":"Enter your token:","n":1}"#,
        "http://host:8080/a@b, or https://host:8443 and me@example.com",
    ] {
        assert_eq!(Secrets::default().mask_str(text), text);
    }
}

#[test]
fn values_and_their_echoes_are_masked_in_utf16() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = |text: &str| text.encode_utf16().flat_map(to_bytes).collect::<Vec<u8>>();
        let request = wide("\u{feff}<a>é€<Password>hunter2</Password></a>");
        let mut secrets = Secrets::default();
        secrets.learn_text(&request);
        let shown = String::from_utf8_lossy(&secrets.mask(&request)).replace('\0', "");
        assert!(shown.ends_with("<Password>***</Password></a>"), "{shown}");
        assert_eq!(secrets.mask_str("bad hunter2"), "bad ***");
    }
}

#[test]
fn echoes_are_masked_in_other_spellings() {
    let mut secrets = Secrets::default();
    secrets.learn_headers(&headers_of(&[
        ("authorization", "Bearer sk/live"),
        ("cookie", "a=1; id=c00kie"),
    ]));
    secrets.learn_target("/x?key=p%40ss+word", false);
    let echo = r"bad sk/live, sk%2Flive, sk\/live, c00kie, p@ss word";
    assert_eq!(secrets.mask_str(echo), "bad ***, ***, ***, ***, ***");
}

#[test]
fn echoes_are_masked_under_escapes_and_out_of_their_wrappings() {
    let mut secrets = Secrets::default();
    secrets.learn_credential(format!("Basic {}", BASE64_STANDARD.encode("sk_live:")).as_bytes());
    secrets.learn_text("{\"password\":\"p&é💥\"} <token> <![CDATA[t0ken]]> </token>".as_bytes());
    secrets.learn_text(b"<a secret='b&lt;cd'>");
    assert_eq!(secrets.mask_str("b<cd"), "***");
    let echo = r"sk_live, t0ken, p\u0026\u00e9\ud83d\udca5, p&amp;&#233;&#x1F4A5;";
    assert_eq!(secrets.mask_str(echo), "***, ***, ***, ***");
}

#[test]
fn an_absent_secret_has_no_echoes() {
    let mut secrets = Secrets::default();
    secrets.learn_text(b"{'token': None, 'has_password': True}");
    assert_eq!(secrets.mask_str("True, None"), "True, None");
}

#[test]
fn an_echo_is_masked_whole_where_another_overlaps_it() {
    let mut secrets = Secrets::default();
    secrets.learn_text(b"key=abcd&sig=d-long-secret");
    assert_eq!(secrets.mask_str("abcd-long-secret!"), "***!");
}

#[test]
fn only_the_start_of_a_huge_value_is_learnt() {
    let huge: String = (0..40_000).map(|n| n.to_string()).collect();
    let mut secrets = Secrets::default();
    secrets.learn(huge.as_bytes());
    assert_eq!(secrets.values.iter().map(Vec::len).sum::<usize>(), 64 << 10);
    assert_eq!(secrets.mask_str(&huge[..2 * PIECE]), "******");
}

/// In quadratic time this would take many minutes.
#[test]
fn many_names_in_one_value_take_linear_time() {
    for piece in ["k=v;", "<a><![CDATA[<b>c", "a token: b ", "://a:b"] {
        let text = json!([format!("a secret {}", piece.repeat(30_000))]).to_string();
        assert_eq!(Secrets::default().mask_str(&text), text);
    }
}

/// Ways to give a value a name. Each escapes it, so they can be nested.
const SYNTAXES: [fn(&str, &str) -> String; 9] = [
    |name, value| json!({"n": 1, name: value, "z": "é"}).to_string(),
    |name, value| format!("{:#}", json!([{name: {"a": [value]}}])),
    // As Go, Gson and PHP write it.
    |name, value| {
        let json = json!({name: value}).to_string().replace('/', r"\/");
        json.replace('&', r"\u0026").replace('=', r"\u003d").replace('<', r"\u003c")
    },
    |name, value| {
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("n", "1"), (name, value)])
            .finish()
    },
    |name, value| format!("<r><{name} n='1'>{}</{name}></r>", in_xml(value)),
    |name, value| format!("<r {name}=\"{}\"/>", in_xml(value)),
    |name, value| {
        let part = |name, value| {
            format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
        };
        part("page", "<input name=\"q\">") + &part(name, value) + "--b--"
    },
    |name, value| format!("n: 1\nlogin:\n  {name}: {}\nz: é\n", json!(value)),
    |name, value| format!("mutation {{ f(n: 1 {name}: {}) {{ z }} }}", json!(value)),
];

fn in_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// `value` under `name`, within up to two more documents.
fn nest(name: &str, value: &str, syntaxes: &[usize]) -> String {
    let inner = SYNTAXES[syntaxes[0]](name, value);
    syntaxes[1..].iter().fold(inner, |inner, syntax| SYNTAXES[*syntax]("data", &inner))
}

fn syntaxes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(0..SYNTAXES.len(), 1..=3)
}

fn awkward() -> impl Strategy<Value = String> {
    fuzz::mutated(fuzz::pieces(r#"a " \ / & = + % %41 < > ' ; : é 💥 \n &lt;"#, 4))
}

proptest! {
    #![proptest_config(fuzz::config(64))]

    #[test]
    fn fuzz_a_planted_secret_is_never_shown(
        name in fuzz::word("password Password2 apiKey client_secret X-Api-Key access_token"),
        middle in awkward(),
        (request, answer) in (syntaxes(), syntaxes()),
    ) {
        let secret = format!("HEAD{middle}TAIL");
        let (request, answer) = (nest(&name, &secret, &request), nest("bad", &secret, &answer));
        let mut secrets = Secrets::default();
        secrets.learn_text(request.as_bytes());
        for shown in [Secrets::default().mask_str(&request), secrets.mask_str(&answer)] {
            prop_assert!(!shown.contains("HEAD") && !shown.contains("TAIL"), "{request}\n{shown}");
        }
    }

    #[test]
    fn fuzz_text_with_no_secret_is_unchanged(value in awkward(), syntaxes in syntaxes()) {
        let text = nest("note", &value, &syntaxes);
        let mut secrets = Secrets::default();
        secrets.learn_text(text.as_bytes());
        prop_assert_eq!(secrets.mask_str(&text), text);
    }

    #[test]
    fn fuzz_damaged_text_is_masked_on_whole_characters(
        text in fuzz::mutated((awkward(), syntaxes()).prop_map(|(value, way)| nest("token", &value, &way))),
    ) {
        prop_assert!(String::from_utf8(Secrets::default().mask(text.as_bytes())).is_ok());
        let mut secrets = Secrets::default();
        secrets.learn_credential(text.as_bytes());
        secrets.learn_text(text.as_bytes());
        prop_assert!(text.len() < SHORTEST_ECHO || secrets.mask_str(&text) != text);
    }
}
