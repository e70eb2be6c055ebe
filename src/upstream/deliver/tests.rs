//! The delivery loop in virtual time, with a script in place of the network.

use futures_util::FutureExt;
use proptest::prelude::*;

use super::*;
use crate::config::Config;
use crate::shutdown::Shutdown;
use crate::upstream::{Departure, ReplyBody};

#[derive(Debug, Clone, Copy)]
enum Step {
    Unreachable,
    Reset,
    Status(u16),
    Throttle { seconds: u64 },
}

impl Step {
    fn play(self) -> Result<Reply, Fault> {
        let response = match self {
            Self::Unreachable => return Err(Fault::new(Outcome::NotSent, Category::Network, "")),
            Self::Reset => return Err(Fault::new(Outcome::Unknown, Category::Network, "")),
            Self::Status(status) => http::Response::builder().status(status),
            Self::Throttle { seconds } => {
                http::Response::builder().status(429).header("retry-after", seconds)
            }
        };
        Ok(Reply { head: response.body(()).unwrap().into_parts().0, body: ReplyBody::default() })
    }
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        Just(Step::Unreachable),
        Just(Step::Reset),
        prop::sample::select(&[200, 404, 500, 529][..]).prop_map(Step::Status),
        (1..400u64).prop_map(|seconds| Step::Throttle { seconds }),
    ]
}

/// Delivers under the default policy. Returns the end, and how long after arrival each call came.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn deliver(method: &str, script: &[Step]) -> (End, Vec<Duration>) {
    let config = Config::of_urls(vec![("api".into(), "http://api".into())]).unwrap();
    let upstream = Upstream::new(&config.upstreams[0], None).unwrap();
    let request = Request::of(method, "/", &[], "");
    let (departure, shutdown) = (Departure::default(), Shutdown::default());
    let caller = Caller { role: Role::Live, departure: &departure, shutdown: &shutdown };
    let (arrived, mut calls) = (Instant::now(), Vec::new());
    let mut api = tower::service_fn(|_| {
        let result = script[calls.len()].play();
        calls.push(arrived.elapsed());
        std::future::ready(result).boxed()
    });
    let mut delivery = Delivery::new(&upstream, &upstream.routes[0], &request, caller, arrived);
    (delivery.run(&mut api).await, calls)
}

proptest! {
    #![proptest_config(crate::fuzz::config(200))]

    #[test]
    fn no_script_gets_a_call_that_is_early_late_or_unsafe(
        method in prop::sample::select(&["GET", "PUT", "POST"][..]),
        script in prop::collection::vec(step(), 5),
    ) {
        let (end, calls) = deliver(method, &script);

        prop_assert!((1..=4).contains(&calls.len()));
        prop_assert!(calls.iter().all(|at| *at <= Duration::from_mins(5)));
        let last = script[calls.len() - 1];
        prop_assert_eq!(matches!(end, End::Succeeded), matches!(last, Step::Status(200)));
        for (retried, times) in script.iter().zip(calls.windows(2)) {
            match retried {
                Step::Throttle { seconds } => {
                    prop_assert!((times[1] - times[0]).as_secs() >= *seconds);
                }
                Step::Reset | Step::Status(500) => prop_assert_ne!(method, "POST"),
                Step::Status(status) => prop_assert_eq!(*status, 529),
                Step::Unreachable => {}
            }
        }
    }
}

#[test]
fn a_write_that_was_never_taken_is_retried_until_it_is() {
    let script =
        [Step::Unreachable, Step::Throttle { seconds: 30 }, Step::Status(529), Step::Status(200)];
    let (end, calls) = deliver("POST", &script);
    assert!(matches!(end, End::Succeeded), "{end:?}");
    assert_eq!(calls.len(), 4);
}
