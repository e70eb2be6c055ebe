//! The data ports: connections, routing, and answers.

mod access;
mod answer;
mod connection;
mod exchange;
mod give_up;
mod inbound;
mod links;
mod routing;
mod stream;
mod workers;

pub use answer::Refusal;
pub use workers::Workers;
