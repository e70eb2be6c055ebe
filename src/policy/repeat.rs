//! Whether a request may be sent again after an attempt that the API may have applied.

use std::time::Duration;

use http::Method;

use crate::config::Idempotent;
use crate::message::Request;
use crate::terms::term;

/// APIs forget idempotency keys, commonly after 24 hours.
pub const KEY_LIFETIME: Duration = Duration::from_hours(23);

term! {
    Repeatable {
        Never,
        /// For `KEY_LIFETIME` from the first attempt.
        ByKey,
        Always,
    }
}

impl Repeatable {
    pub fn of(request: &Request, setting: Idempotent) -> Self {
        let by_method = || match request.effective_method() {
            &Method::PUT | &Method::DELETE => true,
            _ => !request.is_write(),
        };
        match setting {
            Idempotent::True => Self::Always,
            Idempotent::Auto if by_method() => Self::Always,
            Idempotent::Auto if request.has_idempotency_key() => Self::ByKey,
            Idempotent::Auto | Idempotent::False => Self::Never,
        }
    }

    /// What is left where the key no longer guards it.
    pub fn without_key(self) -> Self {
        if self == Self::ByKey { Self::Never } else { self }
    }

    /// Whether a resend is safe this long after the first attempt.
    pub fn holds_after(self, since_first_attempt: Duration) -> bool {
        self == Self::Always || (self == Self::ByKey && since_first_attempt < KEY_LIFETIME)
    }
}
