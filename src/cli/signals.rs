//! Catching signals.

use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

pub const STOP: [Signal; 2] = [Signal::TERM, Signal::INT];

/// Some signals, caught from when this is made.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch(signals: &[Signal]) -> std::io::Result<Self> {
        let catch =
            |signal: &Signal| Ok((*signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        signals.iter().map(catch).collect::<std::io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|cx| {
            let caught = self
                .0
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
