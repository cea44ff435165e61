//! Sentinel, Cluster, TLS, ACL rules and `min_replicas`, on real servers.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod cluster;
mod replicas;
mod sentinel;
mod stories;
mod tls;
