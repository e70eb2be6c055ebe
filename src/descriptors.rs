//! Sharing out file descriptors, so that running out of them is a quick refusal and not a hang.
//!
//! The kernel always gives out the lowest free number, so a high one shows that few are left. Each
//! use stops at a share of the limit. The rest is for the store and the admin port.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

/// Two for each client at the cap on connections, and the rest of the shares.
const WANTED: u64 = 72_000;

/// Reading this first raises it, as the usual soft limit is 1,024.
pub static LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let mut limit = getrlimit(Resource::Nofile);
    let most = limit.maximum.unwrap_or(u64::MAX);
    limit.current = limit.current.map(|current| current.max(WANTED).min(most));
    let _ = setrlimit(Resource::Nofile, limit);
    getrlimit(Resource::Nofile).current.unwrap_or(WANTED)
});

/// Each use, with its share in sixteenths.
#[derive(Clone, Copy)]
pub enum Use {
    /// A connection to an API that is kept for later.
    Idle = 11,
    Client = 14,
    /// What a request needs once it has been taken: a connection to the API, or a spool file.
    Request = 15,
}

impl Use {
    pub fn may_keep(self, opened: &impl AsRawFd) -> bool {
        (opened.as_raw_fd() as u64) < *LIMIT / 16 * self as u64
    }

    /// Closes `opened` if it is past this use's share.
    pub fn claim<T: AsRawFd>(self, opened: T) -> io::Result<T> {
        if self.may_keep(&opened) { Ok(opened) } else { Err(Errno::MFILE.into()) }
    }
}

pub fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
