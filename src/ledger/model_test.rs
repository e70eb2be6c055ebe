//! The ledger on a real store, held against a simple model over failures, successes, resends and
//! crashes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use uuid::Uuid;

use super::*;
use crate::config::Idempotent;
use crate::message::Request;
use crate::policy::repeat::{KEY_LIFETIME, Repeatable};
use crate::store::{Attempt, Filter, StoreError};
use crate::terms::{Category, Outcome, Reason};

const SECRET: &str = "planted-secret";
const URL: &str = "http://api";

/// One of a few requests, so that twins and shared targets are common.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Which {
    Post(u8),
    KeyedPost(u8),
    /// To one target, and so ordered.
    Put(u8),
}

#[derive(Debug, Clone)]
enum Step {
    Fail {
        which: Which,
        outcome: Outcome,
        accepted: bool,
        hinted: bool,
    },
    Succeed(Which),
    /// Tries the entry at this index. With no outcome it succeeds.
    Resend {
        index: usize,
        outcome: Option<Outcome>,
        crash: bool,
    },
    Restart,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let which = || {
        (0..3, 0..2u8)
            .prop_map(|(kind, n)| [Which::Post, Which::KeyedPost, Which::Put][kind as usize](n))
    };
    let outcome =
        || prop::sample::select(&[Outcome::NotSent, Outcome::Refused, Outcome::Unknown][..]);
    let rarely = || prop::bool::weighted(0.15);
    let step = prop_oneof![
        6 => (which(), outcome(), any::<bool>(), rarely()).prop_map(|(which, outcome, accepted, hinted)| Step::Fail { which, outcome, accepted, hinted }),
        2 => which().prop_map(Step::Succeed),
        6 => (0..64usize, prop::option::of(outcome()), rarely()).prop_map(|(index, outcome, crash)| Step::Resend { index, outcome, crash }),
        1 => Just(Step::Restart),
    ];
    prop::collection::vec(step, 1..40)
}

impl Which {
    fn request(self) -> Request {
        let credential = ("authorization", SECRET);
        match self {
            Self::Post(n) => Request::of("POST", "/events", &[credential], &format!("{SECRET}{n}")),
            Self::KeyedPost(n) => Request::of(
                "POST",
                "/events",
                &[credential, ("idempotency-key", &n.to_string())],
                "",
            ),
            Self::Put(n) => Request::of("PUT", "/item", &[credential], &n.to_string()),
        }
    }
}

#[derive(Debug)]
struct Expected {
    id: Uuid,
    which: Which,
    state: State,
    arrival: usize,
    promised: bool,
    can_recur: bool,
    hinted: bool,
}

impl Expected {
    fn is_resendable(&self) -> bool {
        matches!(self.state, State::Scheduled | State::Pending)
    }

    fn failed(&mut self, outcome: Outcome) {
        if outcome == Outcome::Unknown && matches!(self.which, Which::Post(_)) {
            self.state = State::Review;
        }
    }
}

#[derive(Default)]
struct Model(Vec<Expected>);

impl Model {
    fn fail(
        &mut self,
        id: Uuid,
        which: Which,
        outcome: Outcome,
        accepted: bool,
        arrival: usize,
    ) -> &mut Expected {
        let can_recur = !accepted || matches!(which, Which::KeyedPost(_));
        let is_twin = |old: &Expected| {
            old.which == which
                && old.can_recur
                && old.state.is_open()
                && !(old.state == State::Review && matches!(which, Which::Put(_)))
                && (can_recur || old.state == State::Pending)
        };
        let index = self.0.iter().position(is_twin).unwrap_or_else(|| {
            self.0.push(Expected {
                id,
                which,
                state: State::Pending,
                arrival,
                promised: false,
                can_recur,
                hinted: false,
            });
            self.0.len() - 1
        });
        let entry = &mut self.0[index];
        assert_eq!(entry.id, id, "only an identical request that can recur shares an entry");
        entry.arrival = if entry.promised { entry.arrival } else { arrival };
        (entry.can_recur, entry.promised) = (can_recur, entry.promised || accepted);
        if accepted && entry.state == State::Pending {
            entry.state = State::Scheduled;
        }
        entry.failed(outcome);
        entry
    }

    fn succeed(&mut self, which: Which, resolves_twins: bool, arrival: usize) {
        for entry in self.0.iter_mut().filter(|entry| entry.is_resendable()) {
            if entry.which == which && entry.can_recur && resolves_twins {
                entry.state = State::Resolved;
            } else if matches!((entry.which, which), (Which::Put(_), Which::Put(_)))
                && entry.arrival < arrival
            {
                entry.state = State::Review;
            }
        }
    }

    /// Whether resending would repeat nothing, come no earlier than asked, and keep the order.
    fn may_resend(&self, entry: &Expected) -> bool {
        let is_ahead = |other: &Expected| {
            matches!((other.which, entry.which), (Which::Put(_), Which::Put(_)))
                && other.is_resendable()
                && other.arrival < entry.arrival
        };
        entry.is_resendable() && !entry.hinted && !self.0.iter().any(is_ahead)
    }
}

pub(super) fn failure(outcome: Outcome, hinted: bool) -> (Failure, Trail) {
    let not_before = hinted.then(|| Stamp::now() + Duration::from_hours(1));
    let (reason, category) = (Reason::RetriesExhausted, Category::Upstream);
    let attempt = Attempt {
        at: Stamp::now(),
        duration_ms: 0,
        status: None,
        error: None,
        outcome: Some(outcome),
    };
    let trail = Trail { attempts: 1, history: vec![attempt], answer: None };
    (
        Failure { reason, category, outcome, fault: None, not_before, retry_in: Duration::ZERO },
        trail,
    )
}

pub(super) async fn open(dir: &std::path::Path) -> Arc<Ledger> {
    let (max_size, keep_closed) = (bytesize::ByteSize::gib(1), Duration::from_hours(100));
    let settings =
        config::Store { dir: dir.into(), max_size, keep_closed, key_file: None, ship: None };
    loop {
        match Ledger::open(&settings).await {
            // The last writer has yet to let go.
            Err(StoreError::Locked) => tokio::task::yield_now().await,
            ledger => return ledger.unwrap(),
        }
    }
}

async fn stored(ledger: &Ledger, id: Uuid) -> Entry {
    ledger
        .store
        .read(move |db| db.entry(id))
        .await
        .unwrap()
        .expect("an id that was given out is never lost")
}

/// With no failure, the request succeeds.
async fn live(
    ledger: &Ledger,
    which: Which,
    failed: Option<((Failure, Trail), bool)>,
) -> Option<Uuid> {
    let request = which.request();
    let (mut live, _place) = ledger.arrive(
        "api",
        &request,
        order_key(&request, None, true),
        tokio::time::Instant::now(),
    );
    let Some(((failure, trail), accepted)) = failed else {
        live.succeeded().await;
        return None;
    };
    let (repeatable, redeliver_for) =
        (Repeatable::of(&request, Idempotent::Auto), accepted.then_some(Duration::from_hours(48)));
    let spill = Spill {
        url: URL.into(),
        secret_path: false,
        repeatable,
        redeliver_for,
        context: Context::default(),
        failure,
        trail,
    };
    Some(live.spill(spill).await.unwrap().id)
}

async fn resend(
    ledger: &Ledger,
    model: &mut Model,
    index: usize,
    outcome: Option<Outcome>,
    crash: bool,
) {
    let filter = Arc::new(Filter::default().or_states(&[State::Scheduled, State::Pending]));
    let by = Claimant::Operator { filter, started: Stamp(i64::MAX), to_new_url: false };
    let entry = stored(ledger, model.0[index].id).await;
    let claimed = ledger.claim(&entry, URL.into(), by.clone()).await.unwrap();
    assert_eq!(claimed.is_ok(), model.may_resend(&model.0[index]), "{:?}", model.0[index]);
    let (Ok(claim), expected) = (claimed, &mut model.0[index]) else { return };
    assert!(ledger.claim(&entry, URL.into(), by).await.unwrap().is_err(), "one replayer at a time");
    let sent = expected.which.request();
    assert_eq!(
        (&claim.request.headers, claim.request.body.in_memory()),
        (&sent.headers, sent.body.in_memory())
    );
    if crash {
        expected.failed(Outcome::Unknown);
    } else if let Some(outcome) = outcome {
        let (failure, trail) = failure(outcome, false);
        ledger.finish(&claim, trail, Some((failure, Blame::Entry))).await;
        expected.failed(outcome);
    } else {
        ledger.finish(&claim, Trail::default(), None).await;
        expected.state = State::Resolved;
        let (which, can_recur, arrival) = (expected.which, expected.can_recur, expected.arrival);
        model.succeed(which, can_recur, arrival);
    }
}

async fn play(steps: Vec<Step>) {
    let dir = tempfile::tempdir().unwrap();
    let (mut ledger, mut model) = (open(dir.path()).await, Model::default());
    for (arrival, step) in steps.into_iter().enumerate() {
        match step {
            Step::Fail { which, outcome, accepted, hinted } => {
                let id = live(&ledger, which, Some((failure(outcome, hinted), accepted))).await;
                model.fail(id.unwrap(), which, outcome, accepted, arrival).hinted |= hinted;
            }
            Step::Succeed(which) => {
                live(&ledger, which, None).await;
                model.succeed(which, true, arrival);
            }
            Step::Resend { index, outcome, crash } if !model.0.is_empty() => {
                let index = index % model.0.len();
                resend(&ledger, &mut model, index, outcome, crash).await;
            }
            Step::Resend { .. } | Step::Restart => {}
        }
        if let Step::Restart | Step::Resend { crash: true, .. } = step {
            drop(ledger);
            ledger = open(dir.path()).await;
            ledger.rebuild_recall().await.unwrap();
        }
        for expected in &model.0 {
            assert_eq!(stored(&ledger, expected.id).await.state, expected.state, "{expected:?}");
        }
    }
    let counted = ledger.store.read(|db| db.stats(&Filter::default(), Stamp::now())).await.unwrap();
    assert_eq!(counted.count, model.0.len() as u64);
    for file in std::fs::read_dir(dir.path()).unwrap() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap())
                .contains(SECRET)
        );
    }
}

proptest! {
    #![proptest_config(crate::fuzz::config(64))]

    #[test]
    fn entries_keep_the_four_promises(steps in steps()) {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(play(steps));
    }
}

#[tokio::test]
async fn an_expired_key_sends_to_review_only_what_may_have_been_applied() {
    let dir = tempfile::tempdir().unwrap();
    let (ledger, mut ids) = (open(dir.path()).await, HashMap::new());
    for (n, outcome) in [(0, Outcome::Refused), (1, Outcome::Unknown)] {
        ids.insert(
            outcome,
            live(&ledger, Which::KeyedPost(n), Some((failure(outcome, false), true)))
                .await
                .unwrap(),
        );
    }
    for (after, unknown) in
        [(KEY_LIFETIME - Duration::from_mins(1), State::Scheduled), (KEY_LIFETIME, State::Review)]
    {
        ledger.expire(Stamp::now() + after).await.unwrap();
        assert_eq!(stored(&ledger, ids[&Outcome::Unknown]).await.state, unknown);
        assert_eq!(stored(&ledger, ids[&Outcome::Refused]).await.state, State::Scheduled);
    }
}
