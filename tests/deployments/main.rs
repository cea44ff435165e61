//! Sentinel, Cluster, TLS and `min_replicas`, on real servers.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod replicas;
mod sentinel;
mod stories;
mod tls;
