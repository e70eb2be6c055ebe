//! Decisions, with no clock and no socket: each is handed `now` and a random source, so that tests
//! run in virtual time. Settings are passed with each call, so state outlives a reload.

pub mod backoff;
pub mod breaker;
pub mod budget;
pub mod classify;
pub mod fail_fast;
pub mod gate;
pub mod hint;
pub mod quota;
pub mod repeat;
pub mod rules;
