//! Resending stored requests: an operator's replay and Spillway's own redelivery, on one engine.

mod operator;
mod queue;
mod redelivery;
mod rehearsal;
mod report;
mod resend;

pub use operator::{Options, Replay};
pub use redelivery::redeliver;
pub use report::{Event, Summary, Verdict};
