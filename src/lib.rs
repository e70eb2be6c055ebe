//! Spillway: a sidecar HTTP proxy that retries, backs off for all workers at once, and keeps what
//! still fails on disk until it can be delivered.
//!
//! The product is the `spillway` binary; this library has no stable interface. ARCHITECTURE.md
//! says how the modules fit together.

// A build without a feature keeps the few hooks that only that feature calls.
#![cfg_attr(not(all(feature = "fleet", feature = "ship")), allow(unused))]

mod admin;
mod alerts;
mod app;
mod bounds;
mod cli;
mod config;
mod descriptors;
mod duration;
#[cfg(feature = "fleet")]
mod fleet;
#[cfg(test)]
mod fuzz;
mod hub;
mod ledger;
mod memory;
mod message;
mod policy;
mod proxy;
mod replay;
#[cfg(feature = "ship")]
mod ship;
mod shutdown;
mod socket;
mod stamp;
mod store;
mod telemetry;
mod terms;
mod upstream;
mod validate;

pub use cli::main;
