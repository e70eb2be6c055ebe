//! A dry run of one entry's resend, which changes and sends nothing.

use crate::hub::Hub;
use crate::ledger::{Claimant, Skip};
use crate::message::split_target;
use crate::stamp::Stamp;
use crate::store::{Entry, Result, StoreError};

pub struct Rehearsal<'a> {
    pub by: &'a Claimant,
    /// The latest that the entry would be sent.
    pub at: Stamp,
    pub checks_data: bool,
}

impl Rehearsal<'_> {
    /// Why `entry` would not be sent, if it would not.
    pub async fn obstacle(&self, hub: &Hub, entry: &Entry) -> Result<Option<String>> {
        match self.look(hub, entry).await {
            Err(StoreError::Unreadable(_)) => Ok(Some(Skip::Damaged.to_string())),
            looked => looked,
        }
    }

    async fn look(&self, hub: &Hub, entry: &Entry) -> Result<Option<String>> {
        let (active, store) = (hub.active.load_full(), &hub.ledger.store);
        let Some(upstream) = active.upstreams.get(&entry.upstream) else {
            return Ok(Some(Skip::NoUpstream.to_string()));
        };
        let (id, body, looked_at) = (entry.id, entry.body, entry.clone());
        let dossier = store.read(move |db| db.dossier(&looked_at)).await?;
        let url = upstream.settings.url.to_string();
        if let Some(skip) = self.by.objection(entry, Some(&dossier), &url, self.at) {
            return Ok(Some(skip.to_string()));
        }
        let method = entry.method.parse().map_err(|_| StoreError::Unreadable(id))?;
        let route = upstream.route(&method, split_target(&dossier.target).0);
        if !self.checks_data || route.policy.validate.is_none() {
            return Ok(None);
        }
        let (first_chunk, _) = store.read(move |db| db.chunk(id, body, 0)).await?;
        let request = dossier.request(method, store.load(id, body, first_chunk).await?);
        Ok(upstream.vet(route, &request, None, None).await.err().map(|objection| objection.message))
    }
}
