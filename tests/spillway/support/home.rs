//! The folder a proxy lives in (configuration, store, variables), and commands run there.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Upstream, eventually, patiently};

const CONFIG: &str = "spillway.yaml";

/// Ports that the system chooses, and a backoff that costs a test no time.
const PREAMBLE: &str = "\
listen: 127.0.0.1:0
admin: {listen: 127.0.0.1:0}
defaults: {retry: {base_delay: 10ms}}
upstreams:
";

pub struct Home {
    dir: TempDir,
    env: Vec<(String, String)>,
}

impl Home {
    /// A folder with no configuration file.
    pub fn empty() -> Self {
        Self { dir: TempDir::new().unwrap(), env: Vec::new() }
    }

    /// A configuration file of exactly this text.
    pub fn with_config(yaml: &str) -> Self {
        Self::empty().file(CONFIG, yaml)
    }

    /// One upstream named `api`; `settings` are more lines of YAML for it.
    pub fn with_api(api: &Upstream, settings: &str) -> Self {
        Self::with_url(&api.url(), settings)
    }

    /// As [`Self::with_api`], for any URL.
    pub fn with_url(url: &str, settings: &str) -> Self {
        Self::with_config(PREAMBLE).upstream("api", url, settings)
    }

    /// Adds another upstream. Each line of `settings` is one key, however it is indented.
    pub fn upstream(self, name: &str, url: &str, settings: &str) -> Self {
        let mut yaml = format!("{}  {name}:\n    url: {url}\n", self.config());
        for line in settings.lines() {
            yaml += &format!("    {}\n", line.trim());
        }
        self.file(CONFIG, &yaml)
    }

    /// Adds a top-level setting.
    pub fn setting(self, line: &str) -> Self {
        let yaml = format!("{line}\n{}", self.config());
        self.file(CONFIG, &yaml)
    }

    pub fn file(self, name: &str, text: &str) -> Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn without_env(mut self) -> Self {
        self.env.clear();
        self
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Runs `spillway` to its end. `args` are split at spaces.
    pub async fn cli(&self, args: &str) -> Output {
        self.cli_with(args, &[]).await
    }

    /// As [`Self::cli`], followed by arguments that are not split.
    pub async fn cli_with(&self, args: &str, whole: &[&str]) -> Output {
        patiently(args, self.command(args).args(whole).output()).await.unwrap().into()
    }

    /// As [`Self::cli`], with a file of this folder as standard input.
    pub async fn cli_reading(&self, args: &str, file: &str) -> Output {
        let input = fs::File::open(self.path(file)).unwrap();
        patiently(args, self.command(args).stdin(input).output()).await.unwrap().into()
    }

    /// As [`Self::cli`], with SIGINT once `moment` has come.
    pub async fn cli_interrupted(&self, args: &str, moment: impl Future<Output = ()>) -> Output {
        let mut command = self.command(args);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        moment.await;
        let pid = Pid::from_raw(child.id().unwrap().cast_signed()).unwrap();
        kill_process(pid, Signal::INT).unwrap();
        patiently(args, child.wait_with_output()).await.unwrap().into()
    }

    /// The effective settings of the upstream `api`, as `check --print` gives them.
    pub async fn printed(&self) -> Value {
        let output = self.cli("check --print").await;
        let mut printed: Value = serde_yaml::from_str(&output.exits(0).stdout).unwrap();
        printed["upstreams"]["api"].take()
    }

    /// Runs a `dlq` command with `--json`, checks the exit code, and returns what it printed.
    pub async fn dlq(&self, args: &str, code: i32) -> Value {
        self.cli(&format!("dlq {args} --json")).await.exits(code).json()
    }

    /// The state of one entry.
    pub async fn state(&self, id: &str) -> Value {
        self.entry(id).await["state"].take()
    }

    /// Waits for an entry to be in `state`.
    pub async fn reaches(&self, id: &str, state: &str) {
        eventually(&format!("{id} to be {state}"), async || self.state(id).await == state).await;
    }

    /// Whether any file in this folder, at any depth, holds `text`.
    pub fn any_file_holds(&self, text: &str) -> bool {
        fn holds(path: &Path, text: &str) -> bool {
            if path.is_dir() {
                return fs::read_dir(path)
                    .unwrap()
                    .any(|entry| holds(&entry.unwrap().path(), text));
            }
            String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text)
        }
        holds(self.dir.path(), text)
    }

    /// Runs SQL on a store that no proxy holds, to stand in for days passing.
    pub fn edit_store(&self, sql: &str) {
        let store = rusqlite::Connection::open(self.path("spillway-data/dead-letters.db"));
        assert!(store.unwrap().execute(sql, []).unwrap() > 0);
    }

    /// Changes some text in the configuration file.
    pub fn reconfigured(self, from: &str, to: &str) -> Self {
        let yaml = self.config().replace(from, to);
        self.file(CONFIG, &yaml)
    }

    /// The entries that `dlq list` gives for `filters`.
    pub async fn entries(&self, filters: &str) -> Vec<Value> {
        let output = self.cli(&format!("dlq list --json {filters}")).await;
        output.exits(0).json_lines()
    }

    /// The ids of [`Self::entries`].
    pub async fn ids(&self, filters: &str) -> Vec<String> {
        let entries = self.entries(filters).await;
        let id = |entry: &Value| entry["id"].as_str().unwrap().to_owned();
        entries.iter().map(id).collect()
    }

    /// One entry, as `dlq show` gives it.
    pub async fn entry(&self, id: &str) -> Value {
        let output = self.cli(&format!("dlq show {id} --json")).await;
        serde_json::from_str(&output.exits(0).stdout).unwrap()
    }

    pub(super) fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spillway"));
        command
            .args(args.split_whitespace())
            .current_dir(&self.dir)
            .env_clear()
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    fn config(&self) -> String {
        fs::read_to_string(self.path(CONFIG)).unwrap()
    }
}

/// What a finished command left behind.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Output {
    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{self:#?}"));
        self.stdout.lines().map(parse).collect()
    }
}
