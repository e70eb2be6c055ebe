//! A running `spillway run`.

use std::{collections::HashMap, fs, net::SocketAddr, ops::Deref, path::PathBuf};

use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process, setrlimit};
use serde_json::Value;
use tokio::process::Child;

use super::{Home, Request, Upstream, eventually, patiently};

/// Killed when dropped. It has the methods of its [`Home`] too.
pub struct Proxy {
    child: Child,
    listeners: HashMap<String, SocketAddr>,
    log: Log,
    home: Home,
}

impl Home {
    /// Starts a proxy here, on whatever store an earlier one left, and waits until it is ready.
    pub async fn start(self) -> Proxy {
        self.start_with("").await
    }

    /// As [`Self::start`], with more arguments for `run`.
    pub async fn start_with(self, args: &str) -> Proxy {
        allow_many_connections();
        let log = Log(self.path("stderr.log"));
        let mut child = self
            .command(&format!("run --log-format json {args}"))
            .stderr(fs::File::create(&log.0).unwrap())
            .spawn()
            .unwrap();
        eventually("the proxy to be ready", async || {
            assert_eq!(child.try_wait().unwrap(), None, "the proxy exited");
            log.lines().iter().any(|line| line["message"] == "ready")
        })
        .await;
        let listeners = (log.lines().iter())
            .filter(|line| line["message"] == "listening")
            .map(|line| {
                let field = |name| line[name].as_str().unwrap();
                (field("listener").into(), field("address").parse().unwrap())
            })
            .collect();
        Proxy { child, listeners, log, home: self }
    }
}

impl Proxy {
    /// A proxy with one upstream, `api`; `settings` are more lines of YAML for it.
    pub async fn start(api: &Upstream, settings: &str) -> Self {
        Home::with_api(api, settings).start().await
    }

    /// The address of `data`, `admin` or `upstream:NAME`.
    pub fn address(&self, listener: &str) -> SocketAddr {
        self.listeners[listener]
    }

    pub fn request(&self, method: &str, target: &str) -> Request {
        Request::new(self.address("data"), method, target)
    }

    pub fn get(&self, target: &str) -> Request {
        self.request("GET", target)
    }

    pub fn post(&self, target: &str) -> Request {
        self.request("POST", target)
    }

    pub fn put(&self, target: &str) -> Request {
        self.request("PUT", target)
    }

    pub fn admin(&self, target: &str) -> Request {
        Request::new(self.address("admin"), "GET", target)
    }

    /// The lines logged so far.
    pub fn log(&self) -> Vec<Value> {
        self.log.lines()
    }

    /// The most memory that the process has held, in bytes.
    #[cfg(target_os = "linux")]
    pub fn peak_memory(&self) -> usize {
        let path = format!("/proc/{}/status", self.child.id().unwrap());
        let status = fs::read_to_string(path).unwrap();
        let (_, rest) = status.split_once("VmHWM:").unwrap();
        let kib: usize = rest.split_whitespace().next().unwrap().parse().unwrap();
        kib * 1024
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap();
        kill_process(pid, signal).unwrap();
    }

    /// Ends the process with SIGTERM.
    pub async fn stop(self) -> Home {
        self.signal(Signal::TERM);
        self.exit().await
    }

    /// Ends the process with SIGKILL.
    pub async fn kill(mut self) -> Home {
        self.child.kill().await.unwrap();
        self.home
    }

    /// Waits for a process that has been told to stop, which must exit with 0.
    pub async fn exit(mut self) -> Home {
        assert!(patiently("the proxy to exit", self.child.wait()).await.unwrap().success());
        self.home
    }
}

impl Deref for Proxy {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

/// The file that the proxy's standard error goes to. A failing test prints it.
struct Log(PathBuf);

impl Log {
    fn lines(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.0).unwrap();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).expect("a log line of JSON"))
            .collect()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = fs::read_to_string(&self.0).unwrap_or_default();
            eprintln!("The proxy's log:\n{text}");
        }
    }
}

/// A thousand clients at once need more descriptors than the usual soft limit of 1,024.
fn allow_many_connections() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(10_240);
    limit.current = limit.current.map(|current| current.max(wanted));
    setrlimit(Resource::Nofile, limit).unwrap();
}
