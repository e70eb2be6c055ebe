//! Where the configuration comes from: a file, flags, or both.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::file::{AdminLayer, File, Name, StoreLayer, UpstreamFile};
use super::setting::FromText;
use super::{Config, ConfigError, Secret, Store, resolve, yaml};

const DEFAULT_FILE: &str = "spillway.yaml";

#[derive(Clone, Default)]
pub struct Source {
    /// A file that was named, and so must exist.
    pub file: Option<PathBuf>,
    /// Names and URLs, added to the file's upstreams or replacing their URLs.
    pub upstreams: Vec<(String, String)>,
    pub listen: Option<SocketAddr>,
    pub admin_listen: Option<SocketAddr>,
}

impl Source {
    pub fn path(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new(DEFAULT_FILE))
    }

    /// Whether a file was named, or the default one is there.
    pub fn has_file(&self) -> bool {
        self.file.is_some() || self.path().exists()
    }

    /// Reads and validates everything, with the flags laid over the file.
    pub fn load(&self) -> Result<Config, ConfigError> {
        if !self.has_file() && self.upstreams.is_empty() {
            return Err(ConfigError(format!(
                "there is no {DEFAULT_FILE} here; name a file with --config, or an API with \
                 `spillway run --upstream NAME=URL`"
            )));
        }
        let config = self.resolve(self.parse()?)?;
        if config.upstreams.is_empty() {
            return Err(
                self.error("upstreams: name at least one, as in `upstreams: {api: {url: URL}}`")
            );
        }
        Ok(config)
    }

    fn resolve(&self, mut file: File) -> Result<Config, ConfigError> {
        for (name, url) in &self.upstreams {
            let (name, upstream) = flag_upstream(name, url)
                .map_err(|problem| ConfigError(format!("--upstream {name}: {problem}")))?;
            let url = upstream.url.clone();
            file.upstreams.get_or_insert_default().entry(name).or_insert(upstream).url = url;
        }
        resolve::config(&file, self).map_err(|problem| self.error(&problem))
    }

    fn error(&self, problem: &str) -> ConfigError {
        ConfigError(format!("{}: {problem}", self.path().display()))
    }

    /// Reads `store` alone, so that looking at dead letters needs no upstream's variables.
    pub fn load_store(&self) -> Result<Store, ConfigError> {
        #[derive(Default, Deserialize)]
        struct Only {
            store: Option<StoreLayer>,
        }
        Ok(resolve::store(&self.parse::<Only>()?.store, self))
    }

    /// Reads `admin.token` alone.
    pub fn load_token(&self) -> Result<Option<Secret>, ConfigError> {
        #[derive(Default, Deserialize)]
        struct Only {
            admin: Option<AdminLayer>,
        }
        Ok(self.parse::<Only>()?.admin.and_then(|admin| admin.token).map(|token| token.value))
    }

    /// A path from the file, where a relative one starts beside the file.
    pub(super) fn anchor(&self, path: &mut PathBuf) {
        *path = self.dir().join(&path);
    }

    pub(super) fn dir(&self) -> &Path {
        self.path().parent().unwrap_or(Path::new(""))
    }

    fn parse<T: serde::de::DeserializeOwned + Default>(&self) -> Result<T, ConfigError> {
        if !self.has_file() {
            return Ok(T::default());
        }
        yaml::parse(self.path(), &yaml::read(self.path())?)
    }
}

impl Config {
    /// The built-in settings, with these names and URLs as upstreams.
    pub fn of_urls(upstreams: Vec<(String, String)>) -> Result<Self, ConfigError> {
        Source { upstreams, ..Source::default() }.resolve(File::default())
    }
}

fn flag_upstream(name: &str, url: &str) -> Result<(Name, UpstreamFile), String> {
    let upstream = UpstreamFile::deserialize(serde_json::json!({ "url": url }));
    Ok((Name::from_text(name)?, upstream.map_err(|error| error.to_string())?))
}
