//! An upstream's `headers`: added at each send, and never stored or shown.

use std::fs;

use crate::support::*;

const FROM_FILE: &str = "headers: {X-Access: {file: access}}";

#[tokio::test]
async fn a_header_from_a_variable_replaces_the_clients() {
    let api = Upstream::start([status(500), ok()]);
    let home = Home::with_api(&api, r#"headers: {Authorization: "Bearer ${TOKEN}"}"#);
    let proxy = home.env("TOKEN", "real").start().await;
    let request =
        proxy.get("/api/orders").header("authorization", "a").header("authorization", "b");
    assert_eq!(request.await.attempts(), 2);
    for call in api.calls() {
        let sent: Vec<_> = call.headers.get_all("authorization").iter().collect();
        assert_eq!(sent, ["Bearer real"]);
    }
}

#[tokio::test]
async fn a_file_is_read_again_when_it_rotates() {
    let api =
        Upstream::start(|call: &Call| ok().body(call.headers["x-access"].as_bytes().to_vec()));
    let proxy = Home::with_api(&api, FROM_FILE).file("access", "old\n").start().await;
    assert_eq!(proxy.get("/api/me").await.text(), "old");
    fs::write(proxy.path("access.next"), "new\r\n").unwrap();
    fs::rename(proxy.path("access.next"), proxy.path("access")).unwrap();
    eventually("the new value", async || proxy.get("/api/me").await.text() == "new").await;
}

#[tokio::test]
async fn a_replay_carries_the_value_of_the_day() {
    let api = Upstream::stopped(ok());
    let proxy = Home::with_api(&api, FROM_FILE).file("access", "old").start().await;
    proxy.post("/api/orders").body("order").await.dead_letter();
    let home = proxy.stop().await.file("access", "new");
    api.listen();
    home.dlq("replay", 0).await;
    assert_eq!(api.only_call().headers["x-access"], "new");
}

#[tokio::test]
async fn a_value_is_never_stored_or_shown_even_when_the_api_echoes_it() {
    let api = Upstream::start(|call: &Call| {
        let token = call.headers["authorization"].to_str().unwrap().trim_start_matches("Bearer ");
        let access = call.headers["x-access"].to_str().unwrap();
        status(422).header("x-echo", access).body(format!("bad {token} and {access}"))
    });
    let settings = r#"headers: {Authorization: "Bearer ${TOKEN}", X-Access: {file: "${FILE}"}}"#;
    let secrets = Home::empty().file("access", "planted-in-file");
    let home = Home::with_api(&api, settings).env("TOKEN", "planted-in-variable");
    let proxy = home.env("FILE", secrets.path("access").to_str().unwrap()).start().await;
    let id = proxy.post("/api/orders").body("order").await.dead_letter();

    let mut seen = vec![proxy.admin(&format!("/api/dead-letters/{id}")).await.text().to_owned()];
    for command in ["list --json", "export", &format!("show {id}"), &format!("replay {id}")] {
        seen.push(format!("{:?}", proxy.cli(&format!("dlq {command}")).await));
    }
    // Looking needs no variables, so the masks cannot depend on them.
    let home = proxy.stop().await.without_env();
    seen.push(home.entry(&id).await.to_string());
    assert_eq!(seen.iter().find(|text| text.contains("planted")), None);
    assert!(!home.any_file_holds("planted"));
}

#[tokio::test]
async fn check_prints_no_value() {
    let settings = "headers: {Authorization: planted-in-yaml, X-Api-Key: '${KEY}', \
                    X-Access: {file: access}}";
    let home = Home::with_url("http://127.0.0.1:9", settings).file("access", "planted-in-file");
    let printed = home.env("KEY", "planted-in-variable").printed().await;
    assert_eq!(printed["headers"].as_object().unwrap().len(), 3);
    assert!(!printed.to_string().contains("planted"), "{printed}");
}

#[tokio::test]
async fn a_header_that_cannot_be_sent_is_refused_without_showing_it() {
    for (settings, word) in [
        (FROM_FILE, "access"),
        (r#"headers: {X-Access: "${UNSET}"}"#, "UNSET"),
        (r#"headers: {X-Access: "planted\nvalue"}"#, "headers"),
        (r#"headers: {"bad name": planted}"#, "headers"),
    ] {
        let output = Home::with_url("http://127.0.0.1:9", settings).cli("check").await;
        assert!(!output.exits(2).says(word).stderr.contains("planted"), "{output:?}");
    }
}
