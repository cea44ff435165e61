//! The deployments whose primaries change: one [`Link`] to each, and a task that finds which they are.
//!
//! Under Sentinel, one primary owns every slot.
//!
//! 1. A request is in one place: unrouted, queued in a link, or in flight on it.
//! 2. Each link keeps its own pace, so a sick shard costs the others nothing. While it is in
//!    trouble, discovery is asked again and again.
//! 3. No reply counts from a server that is known to be deposed. Its link is dropped, and what was
//!    in flight has an unknown outcome. Every claim then asks the successor how it stands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Context;

use redis::ConnectionAddr;
use tracing::Level;

use super::backlog::QueuedRequest;
use super::channels::Subscriptions;
use super::discovery::{Discovery, SLOTS, SlotMap};
use super::endpoint::Endpoint;
use super::inbox::Inbox;
use super::link::Link;
use crate::error::Error;
use crate::protocol::{Event, Key, Keyspace, Outcome, Request, RequestTag};
use crate::runtime::{Transport, log};
use crate::time::Time;

pub(super) struct Router {
    /// How to connect to a primary, but for its address.
    template: Endpoint,
    keyspace: Arc<Keyspace>,
    discovery: Discovery,
    nodes: Vec<Link>,
    /// For each slot, its primary's index in `nodes`.
    owners: Vec<Option<u16>>,
    /// What `owners` was made from, unless a redirection has changed it since.
    slot_map: SlotMap,
    /// Requests whose slot has no known primary.
    unrouted: BTreeMap<RequestTag, Request>,
    inbox: Inbox,
    subscriptions: Subscriptions,
    /// Differs between clients, to spread their inboxes over the nodes.
    offset: usize,
}

impl Router {
    pub(super) fn new(template: Endpoint, keyspace: Arc<Keyspace>, discovery: Discovery) -> Self {
        Self {
            inbox: Inbox::new(keyspace.inbox()),
            offset: crc16::State::<crc16::XMODEM>::calculate(keyspace.inbox().as_bytes()).into(),
            subscriptions: Subscriptions::default(),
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
        let mut order: Vec<_> = (0..count).map(|n| (n + self.offset) % count).collect();
        order.sort_by_key(|&index| self.nodes[index].is_unhealthy);
        order
    }

    fn node_at(&mut self, address: &ConnectionAddr) -> usize {
        let known = (self.nodes.iter()).position(|node| node.endpoint.address() == address);
        known.unwrap_or_else(|| {
            let endpoint = self.template.at(address.clone());
            self.nodes.push(Link::new(endpoint, self.keyspace.clone()));
            self.nodes.len() - 1
        })
    }

    /// Routes what is not in flight afresh.
    fn reroute(&mut self) {
        let mut requests: Vec<_> = std::mem::take(&mut self.unrouted).into_values().collect();
        for node in &mut self.nodes {
            node.take_unsent(|_| true, &mut requests);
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
            if is_owner || !was_owner && !node.is_idle() {
                self.nodes.push(node);
            } else if was_owner {
                let server = address.to_string();
                log(Level::INFO, move || {
                    tracing::info!(server, "no longer a primary")
                });
                let error = Error::unavailable(format!("{address} is no longer a primary"));
                let queued = node.close(&error, events).into_iter();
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
        events.extend(any_deposed.then_some(Event::Failover));
    }

    /// Fails the unrouted requests that should not wait for discovery's next attempt.
    fn fail_unrouted(&mut self, error: &Error, events: &mut Vec<Event>) {
        self.unrouted.retain(|tag, request| {
            let stays = request.is_retry && error.is_transient();
            if !stays {
                let outcome = Outcome::failed(error.clone(), false);
                events.push(Event::Outcome(tag.id, outcome));
            }
            stays
        });
    }

    fn follow(&mut self, to: &ConnectionAddr, queued: QueuedRequest) {
        let index = self.node_at(to);
        self.slot_map.clear();
        // Unless it was an `ASK`, the slot has changed hands for good. Slots seldom move alone.
        if let Some(key) = queued.request.op.key().filter(|_| !queued.asking) {
            self.owners[usize::from(key.slot())] = u16::try_from(index).ok();
            self.discovery.ask(queued.request.timeout);
        }
        self.nodes[index].queue(queued);
    }

    /// Keeps the work that any node can do away from the sick ones.
    fn prefer_healthy_nodes(&mut self, reconnected: bool, events: &mut Vec<Event>) {
        let order = self.by_health();
        let Some(best) = order.first().map(|&index| &self.nodes[index]) else {
            return;
        };
        let is_listed = |endpoint: &Endpoint| {
            (self.nodes.iter()).any(|node| node.endpoint.address() == endpoint.address())
        };
        let listed = &self.inbox.endpoints;
        let is_current = listed.first().map(Endpoint::address) == Some(best.endpoint.address())
            && listed.iter().all(is_listed);
        if reconnected || !is_current {
            let endpoints = order.iter().map(|&i| self.nodes[i].endpoint.clone());
            self.inbox.listen_at(endpoints.collect(), events);
        }
        if !is_current {
            let mut keyless = Vec::new();
            for node in &mut self.nodes {
                node.take_unsent(|request| request.op.key().is_none(), &mut keyless);
            }
            keyless.into_iter().for_each(|request| self.send(request));
        }
    }

    /// Polls each link once, and says whether the routes may have changed.
    fn poll_links(&mut self, cx: &mut Context<'_>, now: Time, events: &mut Vec<Event>) -> bool {
        let (mut redirects, mut reconnected, mut health_changed) = (Vec::new(), false, false);
        for link in &mut self.nodes {
            let (generation, was_unhealthy) = (link.generation, link.is_unhealthy);
            link.poll(cx, now, events);
            // Whatever ended a command connection has probably silenced the subscriber too.
            reconnected |= link.generation > generation.max(1);
            health_changed |= link.is_unhealthy != was_unhealthy;
            if let Some(timeout) = link.rediscovery_timeout.take() {
                self.discovery.ask(timeout);
            }
            redirects.append(&mut link.redirects);
        }
        let rerouted = health_changed || !redirects.is_empty();
        for (to, queued) in redirects {
            self.follow(&to, queued);
        }
        if reconnected || health_changed {
            self.prefer_healthy_nodes(reconnected, events);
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
            Some(index) => self.nodes[index].send(request),
            None => {
                self.discovery.ask(request.timeout);
                self.unrouted.insert(request.tag, request);
            }
        }
    }

    fn withdraw(&mut self, tag: RequestTag) -> bool {
        self.unrouted.remove(&tag).is_some() || self.nodes.iter_mut().any(|node| node.withdraw(tag))
    }

    fn poll(&mut self, cx: &mut Context<'_>, now: Time, events: &mut Vec<Event>) {
        // Discovery is heard first, so that a deposed primary's replies are not.
        while let Some(result) = self.discovery.poll(cx) {
            let error = match result {
                Ok(slot_map) => {
                    if slot_map != self.slot_map {
                        self.adopt(slot_map, events);
                        self.prefer_healthy_nodes(false, events);
                    }
                    None
                }
                Err(error) => Some(error),
            };
            if let Some(timeout) = self.unrouted.values().map(|r| r.timeout).min() {
                let uncovered = || Error::unavailable("no node of the cluster serves its slot");
                self.fail_unrouted(&error.unwrap_or_else(uncovered), events);
                self.discovery.ask(timeout);
            }
        }
        while self.poll_links(cx, now, events) {}
        self.inbox.poll(cx, events);
        self.subscriptions.poll(cx, events);
        self.discovery.dispatch(now);
    }

    fn next_wake(&self) -> Time {
        let links = self.nodes.iter().map(|node| node.next_wake());
        links.fold(self.discovery.next_wake(), Time::min)
    }

    fn subscribe(&mut self, key: &Key, channel: &str) -> bool {
        let owner = self.owners[usize::from(key.slot())].map(usize::from);
        owner.is_some_and(|it| (self.subscriptions).subscribe(&self.nodes[it].endpoint, channel))
    }

    fn unsubscribe(&mut self, channel: &str) {
        self.subscriptions.unsubscribe(channel);
    }
}
