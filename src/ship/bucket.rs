//! A place in object storage, or a folder.

use std::io;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::config::Place;

/// The variables that the clouds' own tools read.
const VARIABLES: [&str; 3] = ["AWS_", "GOOGLE_", "AZURE_"];
/// A file larger than this goes up in parts of this size.
const PART: usize = 8 << 20;

pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
}

impl Bucket {
    /// Connects to nothing.
    pub fn open(place: &Place) -> anyhow::Result<Self> {
        let (store, prefix): (Box<dyn ObjectStore>, _) = match place {
            Place::Folder(folder) => {
                let prefix = Path::from_absolute_path(plain_path(folder)?)?;
                (Box::new(LocalFileSystem::new().with_fsync(true)), prefix)
            }
            Place::Url(url) => {
                let variables = std::env::vars_os().filter_map(|(name, value)| {
                    name.into_string().ok().zip(value.into_string().ok())
                });
                let settings = variables
                    .filter(|(name, _)| VARIABLES.iter().any(|start| name.starts_with(start)));
                object_store::parse_url_opts(&url.parse()?, settings)?
            }
        };
        Ok(Self { store: store.into(), prefix })
    }

    /// Whether anything answers there. A refusal counts: a writer may have no right to read.
    pub async fn answers(&self) -> anyhow::Result<()> {
        use object_store::Error::{NotFound, PermissionDenied};
        match self.store.head(&self.prefix.clone().join("probe")).await {
            Ok(_) | Err(NotFound { .. } | PermissionDenied { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// A file that appears whole, when the writer is shut down, or not at all.
    pub fn create(&self, name: &str) -> BufWriter {
        let path = self.prefix.parts().chain(Path::from(name).parts()).collect();
        BufWriter::with_capacity(self.store.clone(), path, PART).with_max_concurrency(2)
    }

    /// The shipped files under it, oldest first; or itself, if it is one.
    pub async fn files(&self) -> anyhow::Result<Vec<Path>> {
        let is_ours = |path: &Path| path.extension() == Some("jsonl");
        if is_ours(&self.prefix) {
            return Ok(vec![self.prefix.clone()]);
        }
        let listed = self.store.list(Some(&self.prefix)).map_ok(|file| file.location);
        let mut files: Vec<_> = listed.try_collect().await.context("cannot list it")?;
        files.retain(is_ours);
        files.sort();
        Ok(files)
    }

    pub async fn read(
        &self,
        file: &Path,
    ) -> anyhow::Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
        Ok(self.store.get(file).await?.into_stream().map_err(io::Error::other))
    }
}

/// An absolute path with no `..`, which object_store refuses. The folder need not exist yet.
fn plain_path(folder: &std::path::Path) -> io::Result<std::path::PathBuf> {
    let folder = std::path::absolute(folder)?;
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&folder);
    Ok(existing.canonicalize()?.join(folder.strip_prefix(existing).unwrap_or(existing)))
}
