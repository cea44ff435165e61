//! Carries requests to the servers and brings back what they say.
//!
//! It knows no kind of lock and no phase of a claim: only the properties of each request.

// Parts of a link, an endpoint and an inbox serve only the deployments that these features add.
#![cfg_attr(
    not(all(feature = "cluster", feature = "sentinel")),
    allow(dead_code, unused_imports)
)]

mod admin;
mod auth;
mod backlog;
mod blocking_read;
mod channels;
mod delivery;
mod dialer;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod discovery;
mod endpoint;
mod file;
mod greeting;
mod inbox;
#[cfg(feature = "cluster")]
mod known_cluster;
#[cfg(feature = "sentinel")]
mod known_primary;
mod lent_socket;
mod link;
mod login;
mod lookup;
mod open;
mod pubsub;
mod replication;
mod reserve;
mod resolver;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod router;
mod single;
mod socket;
mod subscriber;
mod tcp;
#[cfg(feature = "tls")]
mod tls;
mod topology;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod unrouted;
mod url;
mod wire;

pub(crate) use admin::{AdminConnection, Node, NodeRole};
pub(crate) use auth::{CredentialSource, Provider, check_password_file};
pub(crate) use endpoint::ConnectOptions;
#[cfg(feature = "tls")]
pub(crate) use tls::PemSource;
pub(crate) use topology::Topology;
pub(crate) use url::check_url;
