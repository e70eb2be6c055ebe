//! An attempt that got no whole answer.

use std::error::Error;
use std::io;
use std::time::Duration;

use super::link::Broken;
use crate::descriptors;
use crate::telemetry::with_causes;
use crate::terms::{Category, Outcome};

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub outcome: Outcome,
    pub category: Category,
    pub message: String,
    /// This process is out of descriptors or memory, which says nothing about the API.
    pub is_shortage: bool,
}

impl Fault {
    pub fn new(outcome: Outcome, category: Category, message: impl Into<String>) -> Self {
        Self { outcome, category, message: message.into(), is_shortage: false }
    }

    pub(super) fn network(outcome: Outcome, what: &str, cause: &(dyn Error + 'static)) -> Self {
        Self::new(outcome, Category::Network, format!("{what}: {}", with_causes(cause)))
    }

    pub(super) fn of_connect(what: &str, cause: &io::Error) -> Self {
        let is_shortage =
            descriptors::is_shortage(cause) || cause.kind() == io::ErrorKind::OutOfMemory;
        Self { is_shortage, ..Self::network(Outcome::NotSent, what, cause) }
    }

    pub(super) fn of_exchange(broken: Broken, patience: Duration) -> Self {
        match broken {
            Broken::Unsent(error) => {
                Self::network(Outcome::NotSent, "the API would not take the request", &error)
            }
            Broken::Failed(error) => Self::network(Outcome::Unknown, "no answer came", &error),
            Broken::TimedOut => {
                let message = format!("no answer came within {patience:?} (timeouts.response)");
                Self::new(Outcome::Unknown, Category::Timeout, message)
            }
        }
    }
}
