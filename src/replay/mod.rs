//! Resending stored requests: an operator's replay and Spillway's own redelivery, on one engine.

mod operator;
mod queue;
mod report;
mod resend;

pub use operator::{Options, Replay};
pub use report::{EntryReport, Event, Summary, Verdict};
