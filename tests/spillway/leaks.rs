//! Secrets stay masked, and what an API or a worker wrote stays text.

use crate::support::*;

#[tokio::test]
async fn planted_secrets_show_nowhere_unless_revealed() {
    let secrets = ["header", "cookie", "query", "form", "json", "yaml", "graphql", "url"];
    let secrets = secrets.map(|place| format!("planted-in-{place}"));
    let api = Upstream::start(|call: &Call| {
        let body = String::from_utf8_lossy(&call.body);
        let echo = format!("bad request {} {:?} {body}", call.target, call.headers);
        status(422).header("x-echo", &call.target).body(echo)
    });
    let proxy = Proxy::start(&api, "").await;
    let mut seen = Vec::new();
    for (kind, body) in [
        ("application/x-www-form-urlencoded", "user=ann&client_secret=planted-in-form"),
        ("application/json", r#"{"users": [{"name": "ann", "password": "planted-in-json"}]}"#),
        ("application/yaml", "user: ann\npassword: planted-in-yaml\n"),
        ("application/json", r#"{"query": "mutation { f(password: \"planted-in-graphql\") }"}"#),
        ("application/json", r#"{"source": "postgres://ann:planted-in-url@db/app"}"#),
    ] {
        let id = (proxy.post("/api/login?sig=planted-in-query&page_token=harmless"))
            .header("authorization", "Bearer planted-in-header")
            .header("cookie", "session=planted-in-cookie")
            .header("content-type", kind)
            .body(body)
            .await
            .dead_letter();
        let revealed = proxy.cli(&format!("dlq show {id} --body --reveal")).await;
        assert_eq!(revealed.exits(0).stdout, body);
        assert!(proxy.entry(&id).await["target"].to_string().contains("harmless"));
        for form in ["", "--json", "--body"] {
            seen.push(format!("{:?}", proxy.cli(&format!("dlq show {id} {form}")).await.exits(0)));
        }
        seen.push(proxy.admin(&format!("/api/dead-letters/{id}")).await.text().into());
    }
    for command in [
        "list",
        "list --json",
        "stats",
        "export",
        "replay --state review --dry-run",
        "replay --state review --responses answers.jsonl",
    ] {
        seen.push(format!("{:?}", proxy.cli(&format!("dlq {command}")).await));
    }
    for page in ["/metrics", "/api/dead-letters", "/api/dead-letters/export"] {
        seen.push(proxy.admin(page).await.text().into());
    }
    let home = proxy.kill().await;
    for secret in &secrets {
        assert_eq!(seen.iter().find(|text| text.contains(secret)), None, "{secret}");
        assert!(!home.any_file_holds(secret), "{secret} is on disk");
    }
}

#[tokio::test]
async fn a_secret_path_is_masked_and_still_replayed() {
    let api = Upstream::start([status(521).body("no hook at /hooks/planted-in-path"), ok()]);
    let settings = "dead_letter: {secret_path: true}\nretry: {max_retries: 0}";
    let proxy = Proxy::start(&api, settings).await;
    proxy.post("/api/hooks/planted-in-path").await.dead_letter();
    proxy.cli("dlq export --output export.jsonl").await.exits(0);
    proxy.dlq("replay --responses answers.jsonl", 0).await;
    assert_eq!(api.targets(), ["/hooks/planted-in-path"; 2]);
    assert!(!proxy.kill().await.any_file_holds("planted"));
}

#[tokio::test]
async fn control_characters_never_reach_the_terminal() {
    let hostile = "\u{1b}[2J\u{1b}]0;title\u{7}\u{9b}31m\rgone\u{8}";
    let api = Upstream::start(status(422).body(hostile));
    let proxy = Proxy::start(&api, "").await;
    let id = proxy.post("/api/%1B%5B2J").body(hostile).await.dead_letter();
    proxy.cli_with("dlq quarantine --all --note", &[hostile]).await.exits(0);
    for command in ["list", "stats", &format!("show {id}"), &format!("replay {id}")] {
        let Output { stdout, stderr, .. } = proxy.cli(&format!("dlq {command}")).await;
        assert!(!stdout.is_empty(), "{command}: {stderr}");
        let printed = stdout + &stderr;
        let is_unsafe = |c: char| c.is_control() && !"\n\t".contains(c);
        assert!(!printed.contains(is_unsafe), "{command}: {printed:?}");
    }
}
