//! What every test is made of: a scripted API, the real proxy in front of it, and a client.
//!
//! ```ignore
//! let api = Upstream::start([status(503), ok()]);
//! let proxy = Proxy::start(&api, "retry: {max_retries: 1}").await;
//! assert_eq!(proxy.get("/api/orders").await.attempts(), 2);
//! ```
//!
//! Each test has its own ports, folder and process. Every wait fails the test after 30 seconds.

mod backlog;
mod client;
mod egress;
mod home;
mod metrics;
mod pki;
mod proxy;
mod reply;
mod upstream;
mod wait;
mod wire;

pub use backlog::backlog;
pub use client::{Answer, Request};
pub use egress::Egress;
pub use home::{Home, Output};
pub use pki::{Authority, Tls};
pub use proxy::Proxy;
pub use reply::{Reply, hang_up, never, ok, status, throttle};
pub use upstream::{Call, Upstream};
pub use wait::{Latch, eventually, ms, patiently};
pub use wire::Wire;

/// Bytes with no repeating pattern, so that a dropped or swapped block cannot go unnoticed.
pub fn noise(len: usize) -> bytes::Bytes {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes.into()
}

/// Asserts that `actual` has each field of `expected`.
#[track_caller]
pub fn assert_has(actual: &serde_json::Value, expected: serde_json::Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[field], value, "{field} in {actual}");
    }
}

pub fn json_lines(text: &str) -> Vec<serde_json::Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
