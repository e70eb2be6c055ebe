//! Tests of the real binary over real sockets, one module for each area of behaviour.

#![allow(clippy::unwrap_used)]

mod support;

mod bad_input;
mod bodies;
mod breaker;
mod budget;
mod config;
mod dead_letters;
mod forwarding;
mod hints;
mod replay;
mod retries;
mod streams;
mod telemetry;
mod tls;
