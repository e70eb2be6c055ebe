//! Tests of the real binary over real sockets, one module for each area of behaviour.

#![allow(clippy::unwrap_used)]

mod support;

mod admin_api;
mod bad_input;
mod bodies;
mod breaker;
mod budget;
mod config;
mod crashes;
mod dead_letters;
mod export;
mod forwarding;
mod hints;
mod leaks;
mod merging;
mod order;
mod receipts;
mod redelivery;
mod replay;
mod replay_options;
mod retries;
mod store;
mod streams;
mod telemetry;
mod tls;
mod triage;
