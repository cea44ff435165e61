//! Sentinel, Cluster, TLS, ACL rules and `min_replicas`, on real servers.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod cluster;
mod proxies;
mod replicas;
mod reused_nodes;
mod reused_sentinels;
mod routing_proxy;
mod sentinel;
mod stories;
mod tls;
