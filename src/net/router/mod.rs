//! The deployments whose primaries change: one [`Link`] to each, and a scout that says which they are.
//!
//! Under Sentinel, one primary owns every slot.
//!
//! 1. A request is in one place: unrouted, queued in a link, or in flight on it.
//! 2. Each link keeps its own pace, so a sick shard costs the others nothing. While it is in
//!    trouble, the scout is asked again and again.
//! 3. No reply counts from a server that is known to be deposed. Its link is dropped, and what was
//!    in flight has an unknown outcome. Every claim then asks the successor how it stands.

#[cfg(feature = "cluster")]
mod cluster;
mod discovery;
#[cfg(feature = "sentinel")]
mod sentinel;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Context;

use redis::ConnectionAddr;
use tracing::Level;

use self::discovery::{Discovery, SlotMap};
use super::inbox::Inbox;
use super::link::{Link, Redirected};
use super::{Endpoint, Event, Outcome, Request, RequestTag, Transport};
use crate::Error;
use crate::logger;
use crate::protocol::{Key, Keyspace};
use crate::time::Time;

#[cfg(feature = "cluster")]
pub(super) use self::cluster::ask_any;
#[cfg(feature = "sentinel")]
pub(super) use self::{discovery::best_error, sentinel::read as read_view};

const SLOTS: usize = 16_384;

struct Primary {
    endpoint: Endpoint,
    link: Link,
}

pub(super) struct Router {
    /// How to connect to a primary, but for its address.
    template: Endpoint,
    keyspace: Arc<Keyspace>,
    discovery: Discovery,
    nodes: Vec<Primary>,
    /// For each slot, its primary's index in `nodes`.
    owners: Vec<Option<u16>>,
    /// What `owners` was made from, unless a redirection has changed it since.
    slot_map: SlotMap,
    /// Requests whose slot has no known primary.
    unrouted: BTreeMap<RequestTag, Request>,
    inbox: Inbox,
    /// Differs between clients, to spread their inboxes over the nodes.
    favourite: usize,
}

impl Router {
    fn new(template: Endpoint, keyspace: Arc<Keyspace>, discovery: Discovery) -> Self {
        Self {
            inbox: Inbox::new(keyspace.inbox()),
            favourite: crc16::State::<crc16::XMODEM>::calculate(keyspace.inbox().as_bytes()).into(),
            template,
            keyspace,
            discovery,
            nodes: Vec::new(),
            owners: vec![None; SLOTS],
            slot_map: SlotMap::new(),
            unrouted: BTreeMap::new(),
        }
    }

    /// The nodes' indexes, for work that any can do: the healthy first.
    fn by_health(&self) -> Vec<usize> {
        let count = self.nodes.len();
        let mut order: Vec<_> = (0..count).map(|n| (n + self.favourite) % count).collect();
        order.sort_by_key(|&index| self.nodes[index].link.is_unhealthy());
        order
    }

    fn node_at(&mut self, address: &ConnectionAddr) -> usize {
        let known = (self.nodes.iter()).position(|node| node.endpoint.address() == address);
        known.unwrap_or_else(|| {
            let endpoint = self.template.at(address.clone());
            let link = Link::new(endpoint.clone(), self.keyspace.clone());
            self.nodes.push(Primary { endpoint, link });
            self.nodes.len() - 1
        })
    }

    /// Routes what is not in flight afresh.
    fn reroute(&mut self) {
        let mut requests: Vec<_> = std::mem::take(&mut self.unrouted).into_values().collect();
        for node in &mut self.nodes {
            node.link.recall(|_| true, &mut requests);
        }
        requests.into_iter().for_each(|request| self.send(request));
    }

    fn adopt(&mut self, slot_map: SlotMap, events: &mut Vec<Event>) {
        let mut was_owner = vec![false; self.nodes.len()];
        for &index in self.owners.iter().flatten() {
            was_owner[usize::from(index)] = true;
        }
        let mut any_deposed = false;
        for (node, was_owner) in std::mem::take(&mut self.nodes).into_iter().zip(was_owner) {
            let address = node.endpoint.address();
            let is_owner = slot_map.iter().any(|(_, primary)| primary == address);
            // A node that is importing its first slot owns none yet.
            if is_owner || !was_owner && !node.link.is_idle() {
                self.nodes.push(node);
            } else if was_owner {
                let server = address.to_string();
                logger::log(Level::INFO, move || {
                    tracing::info!(server, "no longer a primary")
                });
                let error = Error::unavailable(format!("{address} is no longer a primary"));
                let queued = node.link.leave(&error, events).into_iter();
                (self.unrouted).extend(queued.map(|request| (request.tag, request)));
                any_deposed = true;
            }
        }
        self.owners.fill(None);
        for (slots, primary) in &slot_map {
            let owner = u16::try_from(self.node_at(primary)).ok();
            if let Some(owners) = self.owners.get_mut(slots.clone()) {
                owners.fill(owner);
            }
        }
        self.slot_map = slot_map;
        self.reroute();
        events.extend(any_deposed.then_some(Event::Relocated));
    }

    /// Fails the unrouted requests that should not wait for the scout's next attempt.
    fn report(&mut self, error: &Error, events: &mut Vec<Event>) {
        self.unrouted.retain(|tag, request| {
            let stays = request.is_retry && error.is_transient();
            if !stays {
                let (error, may_have_run) = (error.clone(), false);
                let outcome = Outcome::Failed {
                    error,
                    may_have_run,
                };
                events.push(Event::Outcome(tag.id, outcome));
            }
            stays
        });
    }

    fn follow(&mut self, redirected: Redirected) {
        let index = self.node_at(&redirected.to);
        self.slot_map.clear();
        if let Some(slot) = redirected.moved_slot() {
            self.owners[usize::from(slot)] = u16::try_from(index).ok();
            // Slots seldom move alone.
            self.discovery.ask(redirected.timeout());
        }
        self.nodes[index].link.take_over(redirected);
    }

    /// Keeps the work that any node can do away from the sick ones.
    fn favour_the_healthy(&mut self, reconnected: bool, events: &mut Vec<Event>) {
        let order = self.by_health();
        let Some(best) = order.first().map(|&index| &self.nodes[index]) else {
            return;
        };
        let is_listed = |endpoint: &Endpoint| {
            (self.nodes.iter()).any(|node| node.endpoint.address() == endpoint.address())
        };
        let listed = self.inbox.endpoints();
        let is_current = listed.first().map(Endpoint::address) == Some(best.endpoint.address())
            && listed.iter().all(is_listed);
        if reconnected || !is_current {
            let endpoints = order.iter().map(|&i| self.nodes[i].endpoint.clone());
            self.inbox.listen_at(endpoints.collect(), events);
        }
        if !is_current {
            let mut keyless = Vec::new();
            for node in &mut self.nodes {
                (node.link).recall(|request| request.op.key().is_none(), &mut keyless);
            }
            keyless.into_iter().for_each(|request| self.send(request));
        }
    }

    /// Polls each link once, and says whether the routes may have changed.
    fn poll_links(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) -> bool {
        let (mut detours, mut reconnected, mut health_changed) = (Vec::new(), false, false);
        for Primary { link, .. } in &mut self.nodes {
            let (generation, was_unhealthy) = (link.generation(), link.is_unhealthy());
            link.poll(cx, events);
            // Whatever ended a command connection has probably silenced the subscriber too.
            reconnected |= link.generation() > generation.max(1);
            health_changed |= link.is_unhealthy() != was_unhealthy;
            if let Some(timeout) = link.take_complaint() {
                self.discovery.ask(timeout);
            }
            detours.append(link.detours());
        }
        let rerouted = health_changed || !detours.is_empty();
        detours
            .into_iter()
            .for_each(|redirected| self.follow(redirected));
        if reconnected || health_changed {
            self.favour_the_healthy(reconnected, events);
        }
        rerouted
    }
}

impl Transport for Router {
    fn send(&mut self, mut request: Request) {
        let owner = match request.op.key() {
            Some(key) => self.owners[usize::from(key.slot())].map(usize::from),
            None => {
                // If this node refuses, the request stays queued and moves to another.
                request.is_retry |= self.nodes.len() > 1;
                self.by_health().first().copied()
            }
        };
        match owner {
            Some(index) => self.nodes[index].link.send(request),
            None => {
                self.discovery.ask(request.timeout);
                self.unrouted.insert(request.tag, request);
            }
        }
    }

    fn withdraw(&mut self, tag: RequestTag) -> bool {
        self.unrouted.remove(&tag).is_some()
            || self.nodes.iter_mut().any(|node| node.link.withdraw(tag))
    }

    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        // The scout is heard first, so that a deposed primary's replies are not.
        while let Some(finding) = self.discovery.poll(cx) {
            let error = match finding {
                Ok(slot_map) => {
                    if slot_map != self.slot_map {
                        self.adopt(slot_map, events);
                        self.favour_the_healthy(false, events);
                    }
                    None
                }
                Err(error) => Some(error),
            };
            if let Some(timeout) = self.unrouted.values().map(|r| r.timeout).min() {
                let uncovered = || Error::unavailable("no node of the cluster serves its slot");
                self.report(&error.unwrap_or_else(uncovered), events);
                self.discovery.ask(timeout);
            }
        }
        while self.poll_links(cx, events) {}
        self.inbox.poll(cx, events);
        self.discovery.dispatch();
    }

    fn next_wake(&self) -> Time {
        let links = self.nodes.iter().map(|node| node.link.next_wake());
        links.fold(self.discovery.next_wake(), Time::min)
    }

    fn primary_of(&self, key: &Key) -> Option<&Endpoint> {
        let owner = self.owners[usize::from(key.slot())]?;
        Some(&self.nodes[usize::from(owner)].endpoint)
    }
}
