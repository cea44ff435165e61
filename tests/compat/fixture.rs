//! What one scenario runs with: a site, two builds and a name of its own.

use std::time::{Duration, Instant};

use crate::builds::{Pair, working_tree};
use crate::process::{Call, Peer};
use crate::request::{Kind, Lock, Request};
use crate::site::Site;
use crate::support::{eventually, ms};

/// Twenty polls of a waiter that hears no messages, and half the shortest pause of one that does.
const SILENCE: Duration = ms(500);

pub struct Fixture<'a> {
    pub site: &'a Site<'a>,
    pub name: String,
    pair: Pair,
}

impl<'a> Fixture<'a> {
    pub fn new(site: &'a Site<'a>, pair: Pair) -> Self {
        let name = site.new_name();
        println!(
            "{name}: first is {}, second is {}",
            pair.0.name, pair.1.name
        );
        Self { site, name, pair }
    }

    /// A new process of each build.
    pub async fn peers(&self) -> (Peer, Peer) {
        let start = |build| Peer::start(build, &self.site.settings);
        tokio::join!(start(self.pair.0), start(self.pair.1))
    }

    pub fn second_is_working_tree(&self) -> bool {
        std::ptr::eq(self.pair.1, working_tree())
    }

    /// The fixture's lock, with a TTL that does not run out.
    pub fn lock(&self, kind: Kind) -> Lock {
        self.lock_for(kind, self.site.settings.long_ttl)
    }

    pub fn lock_for(&self, kind: Kind, ttl: Duration) -> Lock {
        Lock {
            kind,
            name: self.name.clone(),
            ttl,
            min_hold: Duration::ZERO,
        }
    }

    pub fn waiters(&self) -> usize {
        self.site.waiters(&self.name)
    }

    pub async fn queued(&self, count: usize) {
        let what = format!("{count} waiters for {}", self.name);
        eventually(&what, || self.waiters() == count).await;
    }

    /// Has `peer` wait for `lock`. Where there are queues, returns once it is in line.
    pub async fn enqueue<'p>(&self, peer: &'p Peer, lock: &Lock) -> Call<'p> {
        let ahead = self.site.has_queues.then(|| self.waiters());
        let waiter = peer.send(Request::Lock(lock.clone()));
        if let Some(ahead) = ahead {
            self.queued(ahead + 1).await;
        }
        waiter
    }

    /// Waits until the site's peers send no requests, which never happens while one polls.
    pub async fn silence(&self) {
        let (mut calls, mut since) = (self.site.script_calls(), Instant::now());
        eventually("the waiter to stop asking", || {
            let (quiet_for, latest) = (since.elapsed(), self.site.script_calls());
            if latest != calls {
                (calls, since) = (latest, Instant::now());
                return false;
            }
            quiet_for >= SILENCE
        })
        .await;
    }
}
