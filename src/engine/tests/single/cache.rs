//! The cache's loads, and the invalidations that race with them.
//!
//! A writer gives a row a new version, then invalidates its entry. A load reads the version when it
//! is granted, and stores its own claim's number.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::Single;
use super::network::Packet;
use crate::engine::Command;
use crate::engine::tests::coverage::Path;
use crate::engine::tests::keys::{NameState, text};
use crate::engine::tests::sim::Sim;
use crate::engine::tests::users::User;
use crate::error::Error;
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::{ClaimKind, Id, NewEntry, Op, Response};

#[derive(Default)]
pub(super) struct Row {
    version: u64,
    /// The highest version whose invalidation has returned.
    invalidated: u64,
    invalidations: Vec<(u64, oneshot::Receiver<Result<Response, Error>>)>,
    /// The version that each load has read.
    read: BTreeMap<Id, u64>,
    /// The loads that have been told to store, and have not.
    storing: BTreeSet<Id>,
    stored: BTreeSet<Id>,
    /// The entry as it was last read from the server.
    entry: Option<String>,
}

fn loader_of(entry: &str) -> Id {
    entry.rsplit(':').next().unwrap().parse().unwrap()
}

impl Sim<Single> {
    pub(super) fn begin_load(&mut self, id: Id) {
        let row = &mut self.deployment.rows[self.users[&id].name];
        row.read.insert(id, row.version);
    }

    /// The request that ends a load, unless the claim is of another kind or its load fails.
    pub(super) fn store_of_load(&mut self, id: Id) -> Option<Op> {
        let user = &self.users[&id];
        let (lock, token) = (&user.options.lock, user.lease.as_ref()?.token);
        if lock.kind != ClaimKind::Load || self.rng.one_in(4) {
            return None;
        }
        self.deployment.rows[user.name].storing.insert(id);
        let entry = NewEntry {
            value: Some(id.to_string().as_bytes().into()),
            fresh_for: self.rng.pick(&[self.ttl / 20, self.ttl / 2]),
            stale_for: self.rng.pick(&[Duration::ZERO, self.ttl * 2]),
        };
        Some(Op::CacheStore(lock.clone(), token, entry))
    }

    pub(super) fn has_yet_to_store(&self, user: &User) -> bool {
        let row = &self.deployment.rows[user.name];
        row.storing.contains(&user.owner.id)
    }

    pub(super) fn invalidate(&mut self, name: usize) {
        let Some(client) = self.any_client() else {
            return;
        };
        let (id, (answer_to, answer)) = (self.next_id(), oneshot::channel());
        let row = &mut self.deployment.rows[name];
        row.version += 1;
        row.invalidations.push((row.version, answer));
        let removal = Op::CachePut(self.names[name].key.clone(), NewEntry::default());
        self.note(format_args!("{id} of client {client} invalidates {name}"));
        self.drive(client, |engine, now, outbox| {
            let command = Command::Query(id, Box::new(removal), answer_to);
            engine.on_command(now, command, outbox);
        });
    }

    pub(super) fn collect_invalidations(&mut self) {
        for name in 0..self.names.len() {
            let row = &mut self.deployment.rows[name];
            let (earlier, invalidated) = (row.invalidated, &mut row.invalidated);
            (row.invalidations).retain_mut(|(version, answer)| match answer.try_recv() {
                Ok(Ok(_)) => {
                    *invalidated = (*invalidated).max(*version);
                    false
                }
                answer => matches!(answer, Err(TryRecvError::Empty)),
            });
            if row.invalidated != earlier {
                self.check_entry_is_current(name);
            }
        }
    }

    /// For a command that the server has just run.
    pub(super) fn check_entries(&mut self, packet: &Packet, before: &[NameState]) {
        for (name, before) in before.iter().enumerate() {
            if self.names[name].kinds == [ClaimKind::Load] {
                let earlier = self.deployment.rows[name].entry.clone();
                self.check_entry_is_current(name);
                let has_changed = self.deployment.rows[name].entry != earlier;
                self.check_only_holder_stores(packet, name, before, has_changed);
            }
        }
    }

    /// Once an invalidation has returned, nothing that was read before it is ever there.
    fn check_entry_is_current(&mut self, name: usize) {
        let Single { server, rows, .. } = &mut self.deployment;
        let row = &mut rows[name];
        row.entry = text(server.execute(&["GET", self.names[name].key.text()]));
        if let Some(id) = row.entry.as_deref().map(loader_of) {
            let is_current = row.read[&id] >= row.invalidated;
            assert!(is_current, "load {id} has outlasted an invalidation");
        }
    }

    fn check_only_holder_stores(
        &mut self,
        packet: &Packet,
        name: usize,
        before: &NameState,
        has_changed: bool,
    ) {
        let (now, request) = (self.deployment.server.ms(self.now), &packet.batch[0]);
        let (row, id) = (&mut self.deployment.rows[name], request.tag.id);
        let loader = row.entry.as_deref().map(loader_of).filter(|_| has_changed);
        let Op::CacheStore(_, token, _) = request.op else {
            return assert_eq!(loader, None, "{request:?} has written an entry");
        };
        let user = self.users.get_mut(&id).unwrap();
        if loader.is_none() {
            let is_overtaken = user.name == name && row.storing.contains(&id);
            let is_overtaken = is_overtaken && row.read[&id] < row.invalidated;
            return self.coverage.note_if(is_overtaken, Path::LoadOvertaken);
        }
        let mut holders = before.holders.iter().filter(|it| it.gone_at > now);
        let holds = holders.any(|it| (it.id, it.number) == (id, token));
        assert!(holds && loader == Some(id), "{id} stores without the load");
        row.storing.remove(&id);
        row.stored.insert(id);
        self.coverage.note(Path::LoadStored);
        // Its retry cannot tell this from an invalidation.
        if !packet.is_awaited {
            user.deleted_tokens.push(token);
        }
    }

    /// For a claim that has been told that its load is not needed.
    pub(super) fn check_entry_found(&mut self, id: Id, reply: &Response) {
        let Response::Entry(Some(entry)) = reply else {
            panic!("{id} is answered {reply:?}");
        };
        let value = str::from_utf8(entry.value().unwrap().unwrap()).unwrap();
        let row = &self.deployment.rows[self.users[&id].name];
        let was_stored = row.stored.contains(&loader_of(value));
        assert!(was_stored, "{id} finds what nobody stored");
        self.coverage.note(Path::LoadUnneeded);
    }
}
