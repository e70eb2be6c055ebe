//! Turning work away before the kernel would kill the process for its memory.
//!
//! What a connection takes varies twentyfold, inside hyper, so no cap on their number can keep them
//! within a container's limit. This looks at what the process really holds.

use std::cell::Cell;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::bounds::CONNECTIONS;

/// So that service always returns, even if the allocator keeps what a crowd has left.
const ALWAYS_SERVED: usize = 256;
const READING_LASTS: Duration = Duration::from_millis(5);
/// Version 1 of cgroups writes "no limit" as a huge number.
const UNLIMITED: usize = usize::MAX / 4;

pub const SHORTAGE: &str = "memory is close to its limit";

/// The cgroup's limit in bytes, which is what a container or a systemd unit sets.
pub static LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
    cgroup_limit(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
});

/// Kept open, as descriptors may run short together with memory.
static STATM: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/statm").ok());

/// Opens the files now, while that is sure to work.
pub fn start_watching() {
    if LIMIT.is_some() {
        LazyLock::force(&STATM);
    }
}

/// What is turned away, with the sixteenths of the limit at which that starts.
#[derive(Clone, Copy)]
pub enum Demand {
    Client = 12,
    /// A new request, or a new connection to the API for one.
    Request = 13,
    /// More of a response. Cutting some is the last resort, as a kill would cut them all.
    Stream = 14,
}

impl Demand {
    pub fn is_too_much(self) -> bool {
        CONNECTIONS.used() > ALWAYS_SERVED
            && LIMIT.is_some_and(|limit| recently_used() > limit / 16 * self as usize)
    }
}

fn recently_used() -> usize {
    thread_local! {
        static READING: Cell<Option<(Instant, usize)>> = const { Cell::new(None) };
    }
    let recent = READING.get().filter(|(at, _)| at.elapsed() < READING_LASTS);
    let reading = recent.unwrap_or_else(|| (Instant::now(), private_bytes().unwrap_or(0)));
    READING.set(Some(reading));
    reading.1
}

/// What is resident, less the mapped files that the kernel can take back.
fn private_bytes() -> Option<usize> {
    let mut line = [0; 128];
    let len = STATM.as_ref()?.read_at(&mut line, 0).ok()?;
    let mut pages = str::from_utf8(&line[..len]).ok()?.split(' ').map(str::parse::<usize>);
    let (resident, mapped) = (pages.nth(1)?.ok()?, pages.next()?.ok()?);
    Some(resident.saturating_sub(mapped) * rustix::param::page_size())
}

/// The least limit of this process's group and those above it, in either version of cgroups.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<usize> {
    let groups =
        membership.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => Some((mount.to_owned(), group, "memory.max")),
            ("memory", group) => Some((mount.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        });
    let files = groups.flat_map(|(root, group, file)| {
        Path::new(group).ancestors().map(move |group| root.join(group).join(file))
    });
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.filter(|limit| *limit < UNLIMITED).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(membership: &str, files: &[(&str, &str)]) -> Option<usize> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = mount.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        cgroup_limit(mount.path(), membership)
    }

    #[test]
    fn the_limit_is_the_least_from_the_group_up() {
        assert_eq!(limit("0::/\n", &[("memory.max", "512\n")]), Some(512));
        let nested =
            [("a/memory.max", "256\n"), ("a/b/memory.max", "max\n"), ("c/memory.max", "1")];
        assert_eq!(limit("0::/a/b\n", &nested), Some(256));
        // A container sees its own group at the root, under the host's name for it.
        let version_1 = [("memory/memory.limit_in_bytes", "128\n")];
        assert_eq!(limit("5:cpu:/pod\n4:memory:/pod/x\n0::/\n", &version_1), Some(128));
    }

    #[test]
    fn a_group_may_have_no_limit() {
        assert_eq!(limit("0::/\n", &[("memory.max", "max\n")]), None);
        let huge = [("memory/memory.limit_in_bytes", "9223372036854771712\n")];
        assert_eq!(limit("4:memory:/\n", &huge), None);
        assert_eq!(limit("", &[]), None);
    }
}
