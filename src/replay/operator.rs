//! An operator's replay: the selected entries, faster as they succeed, until done or in vain.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::queue::Queue;
use super::rehearsal::Rehearsal;
use super::report::{EntryReport, Event, Previous, Summary, Verdict};
use super::resend::{Answers, How, Resent, Trouble, resend};
use crate::config::{FromText, Rate};
use crate::hub::Hub;
use crate::ledger::{Claimant, Skip};
use crate::message::parse_header;
use crate::shutdown::Shutdown;
use crate::stamp::Stamp;
use crate::store::{Digest, Entry, Filter, Result};
use crate::terms::State;
use crate::upstream::Role;

/// One more entry may be in flight for each this many that succeed, so a small replay is in order.
const SUCCESSES_PER_STEP: u32 = 16;
const MAX_IN_FLIGHT: u32 = 32;
/// An upstream is given up on after this many failures in a row that look like an outage.
const DOWN_STREAK: u32 = 3;
/// The same for failures that could be the entries' own.
const UNCLEAR_STREAK: u32 = 20;
/// An entry whose hint ends within this is waited for. Others are skipped.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub filter: Filter,
    /// Selected entries to leave out.
    pub except: HashSet<Uuid>,
    pub dry_run: bool,
    /// A dry run leaves out the data checks, as the bodies would be changed first.
    pub before_fix: bool,
    pub rate: Option<String>,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    pub to_new_url: bool,
    pub responses: bool,
    pub reveal: bool,
}

/// How one upstream has taken this replay so far.
#[derive(Default)]
struct Standing {
    tried: bool,
    failures: u32,
    down: u32,
    given_up: bool,
}

pub struct Replay {
    pub id: Uuid,
    /// Draining this ends the replay, once the entries in flight are done.
    pub shutdown: Shutdown,
    hub: Arc<Hub>,
    options: Options,
    how: How,
    interval: Duration,
    events: mpsc::Sender<Event>,
    queue: Queue,
    in_flight: FuturesUnordered<BoxFuture<'static, (Entry, Result<Resent>)>>,
    busy_keys: HashSet<Digest>,
    standings: HashMap<String, Standing>,
    successes: u32,
    total: u64,
    summary: Summary,
}

impl Replay {
    /// The error says which option is wrong.
    pub fn new(
        hub: Arc<Hub>,
        mut options: Options,
        events: mpsc::Sender<Event>,
    ) -> Result<Self, String> {
        options.filter = options.filter.or_states(&[State::Pending]);
        let per_second =
            |rate: &String| if rate.contains('/') { rate.clone() } else { format!("{rate}/s") };
        let rate = options.rate.as_ref().map(|rate| Rate::from_text(&per_second(rate))).transpose();
        let headers = options
            .headers
            .iter()
            .map(|line| parse_header(line))
            .collect::<Result<HeaderMap, _>>()?;
        let (filter, shutdown) = (Arc::new(options.filter.clone()), hub.shutdown.child());
        let how = How {
            by: Claimant::Operator {
                filter,
                started: Stamp::now(),
                to_new_url: options.to_new_url,
            },
            role: Role::Replay { may_probe: true, may_retry: true },
            headers: Some(headers).filter(|headers| !headers.is_empty()),
            answers: match (options.responses, options.reveal) {
                (false, _) => Answers::Unwanted,
                (true, false) => Answers::Masked,
                (true, true) => Answers::Revealed,
            },
            shutdown: shutdown.clone(),
        };
        Ok(Self {
            id: Uuid::now_v7(),
            shutdown,
            hub,
            how,
            interval: rate
                .map_err(|problem| format!("rate: {problem}"))?
                .map_or(Duration::ZERO, Rate::interval),
            events,
            queue: Queue::new(options.filter.clone()),
            options,
            in_flight: FuturesUnordered::new(),
            busy_keys: HashSet::new(),
            standings: HashMap::new(),
            successes: 0,
            total: 0,
            summary: Summary::default(),
        })
    }

    pub async fn run(mut self) {
        let mut ended = self.send_all().await;
        while !self.in_flight.is_empty() {
            ended = ended.and(self.settle_one().await);
        }
        if let Err(error) = ended {
            self.summary.stopped = Some(error.to_string());
        }
        let Summary { resolved, failed, skipped, would_send, .. } = self.summary;
        let seen = resolved + failed + skipped + would_send + self.options.except.len() as u64;
        if self.summary.stopped.is_some() {
            self.summary.pass_over(self.total.saturating_sub(seen), "the replay stopped early");
        }
        let _ = self.events.send(Event::Summary(self.summary)).await;
    }

    async fn send_all(&mut self) -> Result<()> {
        let (hub, filter) = (self.hub.clone(), self.options.filter.clone());
        let selected = hub.ledger.store.read(move |db| db.stats(&filter, Stamp::now())).await?;
        self.total = selected.count;
        let _ = self.events.send(Event::Start { replay: self.id, total: self.total }).await;
        let mut next_start = Instant::now();
        let given_up = |replay: &Self, name: &String| {
            replay.standings.get(name).is_some_and(|standing| standing.given_up)
        };
        while !selected.by_upstream.keys().all(|name| given_up(self, name)) {
            if self.shutdown.drain.is_cancelled() || self.events.is_closed() {
                self.summary.stopped = Some("it was interrupted".into());
                break;
            }
            let Some(entry) = self.queue.next(&hub.ledger.store).await? else {
                if self.in_flight.is_empty() {
                    break;
                }
                self.settle_one().await?;
                continue;
            };
            let window = (1 + self.successes / SUCCESSES_PER_STEP).min(MAX_IN_FLIGHT) as usize;
            if self.options.except.contains(&entry.id) || given_up(self, &entry.upstream) {
                continue;
            } else if self.options.dry_run {
                self.rehearse(entry).await?;
            } else if self.in_flight.len() >= window
                || entry.order_key.is_some_and(|key| self.busy_keys.contains(&key))
            {
                self.queue.put_back(entry);
                self.settle_one().await?;
            } else {
                let hinted = entry.not_before.map(|at| at.since(Stamp::now()));
                let hinted = hinted.filter(|wait| *wait <= LONGEST_WAIT).unwrap_or_default();
                if self.pause(hinted.max(next_start - Instant::now())).await {
                    // A timer's lateness is made up for, but not time spent on other waits.
                    next_start =
                        next_start.max(Instant::now() - Duration::from_millis(2)) + self.interval;
                    self.start(entry);
                }
            }
        }
        Ok(())
    }

    /// False if the replay was stopped meanwhile.
    fn pause(&self, wait: Duration) -> impl Future<Output = bool> + use<'_> {
        let drain = &self.shutdown.drain;
        async move { wait.is_zero() || drain.run_until_cancelled(sleep(wait)).await.is_some() }
    }

    fn start(&mut self, entry: Entry) {
        let standing = self.standings.entry(entry.upstream.clone()).or_default();
        // After a failure, the next entries show if the upstream is down: they need no retries.
        let role = Role::Replay { may_probe: !standing.tried, may_retry: standing.failures == 0 };
        let (hub, how, sent) = (self.hub.clone(), How { role, ..self.how.clone() }, entry.clone());
        self.busy_keys.extend(entry.order_key);
        let task = self.hub.tasks.spawn(async move { resend(&hub, &sent, &how).await });
        self.in_flight.push(Box::pin(async {
            (entry, task.await.unwrap_or_else(|panic| Err(std::io::Error::from(panic).into())))
        }));
    }

    async fn rehearse(&mut self, entry: Entry) -> Result<()> {
        let rehearsal = Rehearsal {
            by: &self.how.by,
            at: Stamp::now() + LONGEST_WAIT,
            checks_data: !self.options.before_fix,
        };
        let report = match rehearsal.obstacle(&self.hub, &entry).await? {
            Some(why) => report(entry, Verdict::Skipped, Some(why)),
            None => report(entry, Verdict::WouldSend, None),
        };
        self.tell(report).await;
        Ok(())
    }

    async fn settle_one(&mut self) -> Result<()> {
        let Some((entry, resent)) = self.in_flight.next().await else { return Ok(()) };
        if let Some(key) = entry.order_key {
            self.busy_keys.remove(&key);
        }
        let report = match resent? {
            Resent::Skipped(Skip::BehindOlder(older))
                if self.queue.bring_forward(&self.hub.ledger.store, older, &entry).await? =>
            {
                return Ok(());
            }
            Resent::Skipped(skip) => {
                let id = entry.id;
                let current = self.hub.ledger.store.read(move |db| db.entry(id)).await?;
                report(current.unwrap_or(entry), Verdict::Skipped, Some(skip.to_string()))
            }
            Resent::Sent(sent) => {
                self.judge(
                    &entry.upstream,
                    sent.trouble,
                    sent.error.as_deref().unwrap_or_default(),
                );
                let result =
                    if sent.trouble.is_some() { Verdict::Failed } else { Verdict::Resolved };
                let mut report = report(entry, result, sent.error);
                (report.state, report.previous.response, report.response) =
                    (sent.entry.state, sent.previous_answer, sent.answer);
                report
            }
        };
        self.tell(report).await;
        Ok(())
    }

    /// Decides from one result whether to go on with its upstream, and how fast.
    fn judge(&mut self, upstream: &str, trouble: Option<Trouble>, error: &str) {
        let standing = self.standings.entry(upstream.into()).or_default();
        standing.tried = true;
        let Some(trouble) = trouble.filter(|trouble| *trouble != Trouble::Entry) else {
            (standing.failures, standing.down) = (0, 0);
            self.successes = (self.successes + 1).min(MAX_IN_FLIGHT * SUCCESSES_PER_STEP);
            return;
        };
        self.successes /= 2;
        standing.failures += 1;
        standing.down += u32::from(trouble == Trouble::Down);
        let why = match trouble {
            _ if self.shutdown.drain.is_cancelled() => return,
            Trouble::Unauthorized => {
                "refuses the credential (401); give a fresh one with --header".into()
            }
            Trouble::Held => format!("cannot be called now: {error}"),
            _ if standing.down >= DOWN_STREAK || standing.failures >= UNCLEAR_STREAK => {
                format!("is still failing: {error}")
            }
            _ => return,
        };
        standing.given_up = true;
        self.summary.stopped.get_or_insert(format!("upstream {upstream} {why}"));
    }

    async fn tell(&mut self, report: EntryReport) {
        self.summary.count(&report);
        let _ = self.events.send(Event::Entry(Box::new(report))).await;
    }
}

fn report(entry: Entry, result: Verdict, detail: Option<String>) -> EntryReport {
    let Entry { id, upstream, method, target, state, status, error, .. } = entry;
    let previous = Previous { status, error, response: None };
    EntryReport { id, upstream, method, target, result, state, detail, previous, response: None }
}
