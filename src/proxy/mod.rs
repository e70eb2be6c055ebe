//! The data ports: connections, routing, and answers.

mod access;
mod answer;
mod connection;
mod exchange;
mod give_up;
mod head_timeout;
mod inbound;
mod links;
mod routing;
mod workers;

pub use workers::Workers;
