//! The two steps of stopping: drain, then cut what is left.

use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct Shutdown {
    /// Waits end. Calls under way finish.
    pub drain: CancellationToken,
    /// Calls under way end too, in time for them to be stored.
    pub cut: CancellationToken,
}

impl Shutdown {
    /// Follows this one, can be drained alone, and shares no lock with its siblings.
    pub fn child(&self) -> Self {
        Self { drain: self.drain.child_token(), cut: self.cut.child_token() }
    }
}
