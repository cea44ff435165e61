//! Carries requests to the servers and brings back what they say.
//!
//! A transport is polled by the watchdog's task, so nothing in it needs a lock. It knows nothing of
//! a claim's life: it never gives up on a request because of time, and never repeats one that may
//! have run.

// Parts of a link, an endpoint and an inbox serve only the deployments that these features add.
#![cfg_attr(
    not(all(feature = "cluster", feature = "sentinel")),
    allow(dead_code, unused_imports)
)]

mod backlog;
mod dialer;
mod endpoint;
mod inbox;
mod link;
mod quorum;
mod redisson;
mod replication;
mod resolver;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod router;
mod single;
#[cfg(feature = "tls")]
mod tls;
mod topology;
mod url;

use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use scopeguard::ScopeGuard;
use tokio::task::JoinHandle;

use self::url::{Deployment, Target};
use crate::Error;
use crate::protocol::{Id, Key, Keyspace, Message, Op, Response};
use crate::time::Time;

pub(crate) use endpoint::{Endpoint, is_too_old};
pub(crate) use topology::{AdminConnection, Node, NodeRole, Topology};

/// Identifies a request. Among those of one [lane](backlog), the earliest `due` goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestTag {
    pub(crate) due: Time,
    pub(crate) id: Id,
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) tag: RequestTag,
    pub(crate) op: Op,
    /// How long a connection may stay silent before another is tried.
    pub(crate) timeout: Duration,
    /// A first attempt fails when the server cannot be reached, so that its sender learns why. A
    /// retry waits for the next connection.
    pub(crate) is_retry: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    /// The request ran no earlier than `sent`.
    Answered {
        reply: Response,
        sent: Time,
    },
    Failed {
        error: Error,
        may_have_run: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    /// Comes exactly once for each request that is not withdrawn.
    Outcome(Id, Outcome),
    Message(Message),
    /// Whether messages can arrive from now on. Either way, some may have been missed.
    Listening(bool),
    /// A primary has been replaced, and its successor may lack what it had confirmed.
    Relocated,
}

/// The way to one deployment.
pub(crate) trait Transport: Send {
    /// Queues a request for the next [`poll`](Self::poll). An id has one request out at a time.
    fn send(&mut self, request: Request);

    /// Takes a request back, if it has not been sent.
    fn withdraw(&mut self, tag: RequestTag) -> bool;

    /// Sends what is queued and collects what has happened.
    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>);

    /// When to poll again even if nothing wakes the task.
    fn next_wake(&self) -> Time;

    /// The one server that has this key, if there is one and it is known.
    fn primary_of(&self, _key: &Key) -> Option<&Endpoint> {
        None
    }

    /// The longest that a key may be given to live.
    fn longest_lease(&self) -> Duration {
        Duration::MAX
    }

    /// Whether it has finished what it does after a request's outcome, as far as is worth waiting.
    fn is_flushed(&self) -> bool {
        true
    }
}

/// A task that is stopped when this is dropped.
type Task = ScopeGuard<JoinHandle<()>, fn(JoinHandle<()>)>;

fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Task {
    scopeguard::guard(tokio::spawn(work), |task| task.abort())
}

/// What a client's builder says about reaching the servers.
#[derive(Clone, Default)]
pub(crate) struct ConnectOptions {
    pub(crate) url: String,
    /// Bounds opening a connection.
    pub(crate) timeout: Duration,
    /// How long a server of a quorum must have been up to vote.
    pub(crate) max_ttl: Duration,
    pub(crate) min_replicas: u32,
    #[cfg(feature = "sentinel")]
    pub(crate) sentinel_login: redis::RedisConnectionInfo,
    #[cfg(feature = "tls")]
    pub(crate) certificates: tls::Certificates,
}

/// Makes the transport for a URL. Nothing connects until the first request.
pub(crate) fn open(
    options: &ConnectOptions,
    keyspace: Arc<Keyspace>,
) -> Result<(Box<dyn Transport>, Topology), Error> {
    let target = Target::parse(&options.url)?;
    let endpoints = Endpoint::all(&target, options)?;
    let topology = Topology::new(&target.deployment, &endpoints, options);
    let transport = deployment(target, endpoints, options, keyspace)?;
    Ok((Box::new(redisson::Eavesdropper::new(transport)), topology))
}

fn deployment(
    target: Target,
    mut endpoints: Vec<Endpoint>,
    options: &ConnectOptions,
    keyspace: Arc<Keyspace>,
) -> Result<Box<dyn Transport>, Error> {
    match target.deployment {
        Deployment::Single => Ok(Box::new(single::Single::new(endpoints.remove(0), keyspace))),
        #[cfg(feature = "sentinel")]
        Deployment::Sentinel { service } => {
            let login = &options.sentinel_login;
            Ok(Box::new(router::Router::sentinel(
                endpoints, service, login, keyspace,
            )))
        }
        #[cfg(not(feature = "sentinel"))]
        Deployment::Sentinel { .. } => Err(url::needs_feature("sentinel")),
        #[cfg(feature = "cluster")]
        Deployment::Cluster => Ok(Box::new(router::Router::cluster(endpoints, keyspace))),
        #[cfg(not(feature = "cluster"))]
        Deployment::Cluster => Err(url::needs_feature("cluster")),
        Deployment::Quorum => Ok(Box::new(quorum::Quorum::new(
            endpoints, options, &keyspace,
        )?)),
    }
}
