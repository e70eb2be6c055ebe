//! The words that users see in headers, JSON, metrics and the store.

/// Declares an enum with one spelling, in kebab case, for text, JSON and the command line.
macro_rules! term {
    ($(#[$meta:meta])* $name:ident { $($variants:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr)]
        #[derive(strum::VariantArray, strum::VariantNames)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
        pub enum $name { $($variants)* }
    };
}
pub(crate) use term;

term! {
    /// What a failure did at the API. Ordered from best to worst: the worst attempt stands.
    Outcome {
        /// No byte of the request reached the API.
        NotSent,
        /// The API said that it did not act.
        Refused,
        /// The API may have acted.
        Unknown,
    }
}

term! {
    /// Why Spillway stopped trying.
    Reason {
        RetriesExhausted,
        NotIdempotent,
        BudgetExhausted,
        BreakerOpen,
        Deadline,
        Rejected,
        Quarantined,
        Queued,
        Overtaken,
        Overloaded,
        Shutdown,
        ClientGone,
    }
}

impl Reason {
    /// The cause, and the setting that governs it.
    pub fn explain(self) -> &'static str {
        match self {
            Self::RetriesExhausted => "no retries are left (retry.max_retries)",
            Self::NotIdempotent => {
                "the API may have applied this request, so it is not repeated (retry.idempotent)"
            }
            Self::BudgetExhausted => "the retry budget is spent (budget)",
            Self::BreakerOpen => "the circuit breaker is open (breaker)",
            Self::Deadline => "the next wait would end after the deadline (retry.deadline)",
            Self::Rejected => "the API did not take the request as it is",
            Self::Quarantined => "the request was set aside unsent",
            Self::Queued => "the request is queued behind a hold or another write",
            Self::Overtaken => "a newer write with the same order key succeeded (retry.ordered)",
            Self::Overloaded => "too many requests are waiting or under way",
            Self::Shutdown => "Spillway is shutting down (shutdown_grace)",
            Self::ClientGone => "the client left",
        }
    }
}

term! {
    /// The kind of failure, for triage.
    Category {
        Network,
        Timeout,
        RateLimit,
        Upstream,
        Validation,
        Serialization,
        Auth,
        LateReference,
    }
}

term! {
    /// Where a dead letter is in its life.
    State {
        /// Answered 202 and safe to resend: Spillway redelivers it.
        Scheduled,
        /// Safe to resend: waits for an operator's replay.
        Pending,
        /// Needs a decision.
        Review,
        /// Set aside by a data check, a worker or an operator.
        Quarantined,
        Resolved,
        Discarded,
        Shipped,
    }
}

impl State {
    pub const OPEN: [Self; 4] = [Self::Scheduled, Self::Pending, Self::Review, Self::Quarantined];

    pub const CLOSED: [Self; 3] = [Self::Resolved, Self::Discarded, Self::Shipped];

    pub fn is_open(self) -> bool {
        Self::OPEN.contains(&self)
    }
}
