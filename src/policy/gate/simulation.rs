//! Workers, a lane and a rate-limited API, in virtual time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::config::Policy;
use crate::policy::backoff::{after_hint, backoff};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Api {
    QuotaHeaders,
    RetryAfter,
    BareBucket,
    BareWindow,
    /// No limit, but this share of calls gets a bare 429.
    Random(f64),
}

#[derive(Debug, Clone, Copy)]
struct Job {
    api: Api,
    /// Calls allowed a second, before and after the tenth second.
    rate: [f64; 2],
    window: f64,
    latency: f64,
    workers: usize,
    requests: usize,
}

const DRILL: Job = Job {
    api: Api::QuotaHeaders,
    rate: [40.0; 2],
    window: 2.0,
    latency: 0.02,
    workers: 50,
    requests: 800,
};

#[derive(Debug, Default)]
struct Tally {
    throttles: usize,
    failed: usize,
    seconds: f64,
}

#[derive(Default)]
struct Server {
    /// Calls in the present window, or tokens missing from the bucket.
    used: f64,
    as_of: f64,
}

impl Server {
    /// Whether a call is throttled, with its hint and quota.
    fn call(
        &mut self,
        job: &Job,
        at: f64,
        rng: &mut StdRng,
    ) -> (bool, Option<Duration>, Option<Quota>) {
        let rate = job.rate[usize::from(at >= 10.0)];
        let limit = match job.api {
            Api::Random(share) => return (rng.random_bool(share), None, None),
            Api::BareBucket => {
                self.used = (self.used - (at - self.as_of) * rate).max(0.0);
                rate
            }
            _ => {
                self.used *=
                    f64::from((at / job.window).floor() == (self.as_of / job.window).floor());
                rate * job.window
            }
        };
        let throttled = self.used + 1.0 > limit;
        (self.used, self.as_of) = (self.used + f64::from(!throttled), at);
        let reset_in = Duration::from_secs_f64((job.window - at % job.window).ceil());
        let quota =
            Quota { remaining: (limit - self.used) as u32, reset_in, limit: Some(limit as u32) };
        let hint = (throttled && matches!(job.api, Api::QuotaHeaders | Api::RetryAfter))
            .then_some(reset_in);
        (throttled, hint, (job.api == Api::QuotaHeaders).then_some(quota))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Queue(usize),
    Arrive(usize),
    Answer(usize),
    LookAgain,
}

fn run(job: Job, seed: u64) -> Tally {
    let (mut rng, retry, start) =
        (StdRng::seed_from_u64(seed), Policy::with("").retry, Instant::now());
    let (mut server, mut tally, mut lane) = (Server::default(), Tally::default(), None::<Lane>);
    let mut steps: BinaryHeap<_> =
        (0..job.workers).map(|request| Reverse((start, Step::Queue(request)))).collect();
    let blank = Sign {
        sent: start,
        path: 0,
        target: 0,
        throttled: false,
        served: false,
        hint: None,
        quota: None,
    };
    let mut calls = vec![(blank, false, 0); job.requests];
    let (mut waiting, mut begun, mut uncounted, mut look_again) =
        (BTreeSet::new(), job.workers, 0, start);
    let half_trip =
        |rng: &mut StdRng| Duration::from_secs_f64(job.latency * rng.random_range(0.4..0.6));
    while let Some(Reverse((now, step))) = steps.pop() {
        match step {
            Step::Queue(request) => {
                _ = waiting
                    .insert((if calls[request].0.hint.is_some() { start } else { now }, request))
            }
            Step::Arrive(request) => {
                let sign = &mut calls[request].0;
                (sign.throttled, sign.hint, sign.quota) =
                    server.call(&job, (now - start).as_secs_f64(), &mut rng);
                (sign.served, sign.target) = (!sign.throttled, request as u64);
                steps.push(Reverse((now + half_trip(&mut rng), Step::Answer(request))));
            }
            Step::Answer(request) => {
                let (sign, counted, retries) = &mut calls[request];
                if sign.throttled || sign.quota.is_some() {
                    lane.get_or_insert_with(|| Lane::new(uncounted, now));
                }
                uncounted -= u32::from(!*counted);
                if let Some(lane) = &mut lane {
                    lane.landed(*counted);
                    lane.learn(
                        &Sign { hint: sign.hint.map(|hint| after_hint(hint, &mut rng)), ..*sign },
                        true,
                        now,
                    );
                }
                tally.throttles += usize::from(sign.throttled);
                tally.seconds = (now - start).as_secs_f64();
                if sign.throttled && *retries < retry.max_retries {
                    let pause = sign.hint.unwrap_or_else(|| backoff(&retry, *retries, &mut rng));
                    *retries += 1;
                    steps.push(Reverse((now + pause, Step::Queue(request))));
                } else {
                    tally.failed += usize::from(sign.throttled);
                    steps.extend(
                        (begun < job.requests).then_some(Reverse((now, Step::Queue(begun)))),
                    );
                    begun += 1;
                }
            }
            Step::LookAgain => {}
        }
        while let Some(&(_, request)) = waiting.first() {
            if let Some(Err(at)) = lane.as_mut().map(|lane| lane.take(0, now)) {
                if std::mem::replace(&mut look_again, at) != at {
                    steps.push(Reverse((at, Step::LookAgain)));
                }
                break;
            }
            waiting.pop_first();
            (calls[request].0.sent, calls[request].1) = (now, lane.is_some());
            uncounted += u32::from(lane.is_none());
            steps.push(Reverse((now + half_trip(&mut rng), Step::Arrive(request))));
        }
    }
    tally
}

/// Asserts that, over several seeds, nothing fails, and the job's throttles and time stay within
/// the given number and the given multiple of the least time possible.
#[track_caller]
fn holds(job: Job, most_throttles: usize, slowdown: f64) {
    let [first, then] = job.rate;
    let by_limit = match job.requests as f64 - first * 10.0 {
        _ if matches!(job.api, Api::Random(_)) => 0.0,
        rest if rest > 0.0 => 10.0 + rest / then,
        _ => job.requests as f64 / first,
    };
    let least = by_limit.max(job.requests as f64 * job.latency / job.workers as f64);
    let tallies: Vec<_> = (0..5).map(|seed| run(job, seed)).collect();
    for tally in tallies {
        assert!(
            tally.failed == 0
                && tally.throttles <= most_throttles
                && tally.seconds <= least * slowdown,
            "{job:?}: {tally:?}"
        );
    }
}

#[test]
fn the_three_drills_are_met() {
    holds(DRILL, 4, 1.0);
    holds(Job { api: Api::RetryAfter, ..DRILL }, 80, 1.0);
    holds(Job { api: Api::BareBucket, ..DRILL }, 80, 1.05);
}

#[test]
fn other_rates_windows_latencies_and_worker_counts_are_met() {
    let jobs = [
        Job { rate: [5.0; 2], workers: 8, requests: 200, ..DRILL },
        Job { rate: [400.0; 2], workers: 200, requests: 12_000, ..DRILL },
        Job { window: 10.0, requests: 2400, ..DRILL },
        Job { window: 1.0, ..DRILL },
        Job { latency: 0.3, requests: 1600, ..DRILL },
        Job { latency: 0.002, workers: 5, ..DRILL },
        Job { workers: 300, requests: 1600, ..DRILL },
    ];
    for job in jobs {
        // Calls that are sent before any answer comes cannot be held back.
        let cold_start = job.workers.saturating_sub((job.rate[0] * job.window) as usize);
        holds(job, cold_start + 4, 1.1);
        holds(Job { api: Api::RetryAfter, ..job }, job.workers + job.requests / 10, 1.2);
        holds(Job { api: Api::BareBucket, ..job }, job.workers + job.requests / 6, 1.1);
    }
}

#[test]
fn a_limit_that_rises_or_falls_is_followed() {
    for (rate, requests) in [([40.0, 160.0], 5000), ([40.0, 10.0], 700)] {
        holds(Job { rate, requests, ..DRILL }, 4, 1.1);
        holds(Job { api: Api::RetryAfter, rate, requests, ..DRILL }, 170, 1.2);
        holds(Job { api: Api::BareBucket, rate, requests, ..DRILL }, 170, 1.3);
    }
}

#[test]
fn bare_429s_from_a_fixed_window_are_paced() {
    holds(Job { api: Api::BareWindow, ..DRILL }, 120, 1.6);
    holds(Job { api: Api::BareWindow, window: 1.0, ..DRILL }, 120, 1.6);
    holds(Job { api: Api::BareWindow, window: 10.0, requests: 2400, ..DRILL }, 240, 1.1);
}

#[test]
fn a_healthy_api_is_never_slowed() {
    let job = Job { requests: 20_000, ..DRILL };
    holds(Job { rate: [1e6; 2], ..job }, 0, 1.02);
    // Each throttled call still waits out its own backoff, of half a second on average.
    holds(Job { api: Api::Random(0.02), latency: 0.5, ..job }, 500, 1.07);
    holds(Job { api: Api::Random(0.02), ..job }, 500, 2.0);
}
