//! The order in which a replay takes entries: oldest first, with two exceptions.

use std::collections::{BTreeSet, VecDeque};

use uuid::Uuid;

use crate::store::{Entry, Filter, Pager, Result, Store};

/// An entry whose resends have failed this often goes last, so that it cannot stop every replay
/// before the others have had their turn.
pub const SUSPECT_STRIKES: u32 = 2;
const MAX_LAST: usize = 4096;

pub struct Queue {
    filter: Filter,
    pager: Pager,
    /// Entries to take before the next page.
    ahead: VecDeque<Entry>,
    last: VecDeque<Entry>,
    /// The `seq` of those brought forward, which the pager has yet to pass.
    brought_forward: BTreeSet<i64>,
    page: VecDeque<Entry>,
}

impl Queue {
    pub fn new(filter: Filter) -> Self {
        let (ahead, last, page) = Default::default();
        Self {
            pager: Pager::new(filter.clone()),
            filter,
            ahead,
            last,
            page,
            brought_forward: BTreeSet::new(),
        }
    }

    pub async fn next(&mut self, store: &Store) -> Result<Option<Entry>> {
        if let Some(entry) = self.ahead.pop_front() {
            return Ok(Some(entry));
        }
        loop {
            if self.page.is_empty() {
                self.brought_forward.retain(|seq| *seq > self.pager.after);
                self.page = store.next_page(&mut self.pager).await?.into();
            }
            let Some(entry) = self.page.pop_front() else { return Ok(self.last.pop_front()) };
            if entry.strikes >= SUSPECT_STRIKES
                && entry.order_key.is_none()
                && self.last.len() < MAX_LAST
            {
                self.last.push_back(entry);
            } else if !self.brought_forward.contains(&entry.seq) {
                return Ok(Some(entry));
            }
        }
    }

    pub fn put_back(&mut self, entry: Entry) {
        self.ahead.push_front(entry);
    }

    /// Entries are stored as they fail, which is not always the order in which they arrived. If
    /// `older` is selected and still to come, this puts it next and `entry` after it.
    pub async fn bring_forward(
        &mut self,
        store: &Store,
        older: Uuid,
        entry: &Entry,
    ) -> Result<bool> {
        if self.filter.limit.is_some()
            || !(self.filter.ids.is_empty() || self.filter.ids.contains(&older))
        {
            return Ok(false);
        }
        let mut alone = Pager::new(Filter { ids: vec![older], ..self.filter.clone() });
        let Some(older) = store.next_page(&mut alone).await?.pop() else { return Ok(false) };
        let passed = self.page.front().map_or(self.pager.after, |next| next.seq - 1);
        match self.ahead.iter().position(|waiting| waiting.id == older.id) {
            Some(index) => _ = self.ahead.remove(index),
            None if older.seq > passed && self.brought_forward.insert(older.seq) => {}
            None => return Ok(false),
        }
        self.put_back(entry.clone());
        self.put_back(older);
        Ok(true)
    }
}
