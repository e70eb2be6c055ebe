//! Tests of the real binary over real sockets, one module for each area of behaviour.

#![allow(clippy::unwrap_used)]

mod support;

mod access;
mod added_headers;
mod admin_api;
mod alerts;
mod bad_input;
mod bodies;
mod breaker;
mod budget;
mod config;
mod crashes;
mod dead_letters;
mod drain;
mod exec;
mod export;
mod failing_fast;
mod fixes;
mod formats;
mod forwarding;
mod gate;
mod hints;
mod leaks;
mod limits;
mod links;
mod merging;
mod order;
mod payments_example;
mod presets;
mod quotas;
mod receipts;
mod redelivery;
mod reload;
mod replay;
mod replay_options;
mod retries;
mod routes;
mod rules;
#[cfg(feature = "ship")]
mod shipping;
mod store;
mod streams;
mod telemetry;
mod tls;
mod triage;
mod validation;
mod via;
