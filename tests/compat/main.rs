//! The working tree beside each release, as processes that share real servers. Run it with
//! `scripts/test-compat`. To add a release, add its commit to `releases.rs`.
//!
//! The program in `peer/` is compiled against each version. A story drives peers of two builds, and
//! the tests play the stories on a deployment.

#[path = "../support/mod.rs"]
mod support;

mod builds;
mod process;
mod rally;
mod releases;
#[path = "peer/request.rs"]
mod request;
mod rules;
mod scene;
mod site;
mod stories;
mod tours;

mod acl;
mod cluster;
mod quorum;
mod single;
