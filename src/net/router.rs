//! The deployments whose primaries change: one [`Link`] to each, and a task that finds which they are.
//!
//! Under Sentinel, one primary owns every slot.
//!
//! 1. A request is in one place: unrouted, queued in a link, or in flight on it.
//! 2. Each link keeps its own pace, so a sick shard costs the others nothing. While it is in
//!    trouble, discovery is asked again and again.
//! 3. No reply counts from a server that is known to be deposed. Its link is dropped, and what was
//!    in flight has an unknown outcome. Every claim then asks the successor how it stands.

use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use redis::ConnectionAddr;
use tracing::Level;

use super::backlog::{QueuedRequest, STEP};
use super::channels::Subscriptions;
use super::discovery::{Discovery, SLOTS, SlotMap};
use super::endpoint::{Endpoint, ExpectedRole};
use super::inbox::Inbox;
use super::link::Link;
use super::unrouted::Unrouted;
use crate::error::Error;
use crate::protocol::{Event, Key, Keyspace, Replay, Request, RequestTag};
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
    unrouted: Unrouted,
    /// Why discovery's last attempt failed, if it did.
    discovery_error: Option<Error>,
    inbox: Inbox,
    subscriptions: Subscriptions,
    /// Differs between clients, to spread their inboxes over the nodes.
    offset: usize,
}

impl Router {
    pub(super) fn new(template: Endpoint, keyspace: Arc<Keyspace>, discovery: Discovery) -> Self {
        Self {
            inbox: Inbox::new(keyspace.inbox(), &template),
            offset: crc16::State::<crc16::XMODEM>::calculate(keyspace.inbox().as_bytes()).into(),
            subscriptions: Subscriptions::default(),
            template,
            keyspace,
            discovery,
            nodes: Vec::new(),
            owners: vec![None; SLOTS],
            slot_map: SlotMap::new(),
            unrouted: Unrouted::default(),
            discovery_error: None,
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

    /// Gives the request back if its slot has no known primary, which discovery is then asked for.
    fn route(&mut self, mut queued: QueuedRequest) -> Option<QueuedRequest> {
        let owner = match queued.request.op.key() {
            Some(key) => self.owners[usize::from(key.slot())].map(usize::from),
            None => {
                // If this node refuses, the request stays queued and moves to another.
                queued.request.is_retry |= self.nodes.len() > 1;
                self.by_health().first().copied()
            }
        };
        let Some(index) = owner else {
            self.discovery.ask(queued.request.timeout);
            return Some(queued);
        };
        self.nodes[index].queue(queued);
        None
    }

    /// Has what is not in flight routed afresh.
    fn displace_unsent(&mut self) {
        for node in &mut self.nodes {
            self.unrouted.displace(node.take_unsent());
        }
    }

    /// Takes one step, and fails the requests that should not wait for discovery's next attempt.
    fn route_displaced(&mut self, events: &mut Vec<Event>) {
        for _ in 0..STEP {
            let Some(queued) = self.unrouted.next_displaced() else {
                return;
            };
            let Some(queued) = self.route(QueuedRequest::new(queued.request)) else {
                continue;
            };
            let uncovered = || Error::unavailable("no node of the cluster serves its slot");
            let error = self.discovery_error.clone().unwrap_or_else(uncovered);
            match queued.outlasts(&error) {
                true => self.unrouted.strand(queued),
                false => events.push(queued.failure(&error, false)),
            }
        }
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
                self.unrouted.displace(node.close(&error, events));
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
        self.displace_unsent();
        events.extend(any_deposed.then_some(Event::Failover));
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
            self.displace_unsent();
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
    fn send(&mut self, request: Request) {
        // The writes of a cache entry keep their order.
        let queued = match request.op.properties().replay {
            Replay::WithReceipt => self.unrouted.follow_displaced(QueuedRequest::new(request)),
            _ => Some(QueuedRequest::new(request)),
        };
        if let Some(queued) = queued.and_then(|it| self.route(it)) {
            self.unrouted.strand(queued);
        }
    }

    fn withdraw(&mut self, tag: RequestTag) -> bool {
        self.unrouted.withdraw(tag) || self.nodes.iter_mut().any(|node| node.withdraw(tag))
    }

    fn poll(&mut self, cx: &mut Context<'_>, now: Time, events: &mut Vec<Event>) {
        // Discovery is heard first, so that a deposed primary's replies are not.
        while let Some(result) = self.discovery.poll(cx) {
            self.discovery_error = result.as_ref().err().cloned();
            if let Some(slot_map) = result.ok().filter(|it| *it != self.slot_map) {
                self.adopt(slot_map, events);
                self.prefer_healthy_nodes(false, events);
            }
            self.unrouted.retry();
        }
        loop {
            self.route_displaced(events);
            if !self.poll_links(cx, now, events) {
                break;
            }
        }
        if self.inbox.poll(cx, now, events) {
            let best = self
                .by_health()
                .first()
                .map(|&index| &self.nodes[index].endpoint);
            let slot = best
                .filter(|it| it.role == ExpectedRole::Shard)
                .map(Endpoint::own_slot);
            self.send(Request::echo(&self.keyspace, slot, self.template.timeout));
        }
        self.subscriptions.poll(cx, events);
        self.discovery.dispatch(now);
    }

    fn is_idle(&self) -> bool {
        self.nodes.iter().all(Link::is_idle) && self.unrouted.is_empty() && self.inbox.is_started()
    }

    fn poll_open(&mut self, now: Time, events: &mut Vec<Event>) -> bool {
        self.unrouted.is_empty() && self.nodes.iter_mut().all(|it| it.poll_open(now, events))
    }

    fn read_ahead(&mut self, limit: Duration) {
        self.nodes.iter_mut().for_each(|it| it.read_ahead(limit));
    }

    fn next_wake(&self) -> Time {
        if self.unrouted.has_displaced() {
            return Time::ZERO;
        }
        let links = self.nodes.iter().map(|node| node.next_wake());
        links.fold(
            self.discovery.next_wake().min(self.inbox.next_wake()),
            Time::min,
        )
    }

    fn subscribe(&mut self, key: &Key, channel: &str) -> bool {
        let owner = self.owners[usize::from(key.slot())].map(usize::from);
        owner.is_some_and(|it| (self.subscriptions).subscribe(&self.nodes[it].endpoint, channel))
    }

    fn unsubscribe(&mut self, channel: &str) {
        self.subscriptions.unsubscribe(channel);
    }
}
