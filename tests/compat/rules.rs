//! A release's ACL rules: putting them in force, and reading what they denied.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use leasehold::testing::Server;
use redis::Value;

use crate::builds::Build;
use crate::site::{Site, query};
use crate::support::acl_rule_in;

/// The password in the documented rules.
pub const PASSWORD: &str = "secret";

/// A release's own `docs/deployments.md`.
pub struct Rules(String);

impl Rules {
    pub fn of(release: &Build) -> Self {
        let page = fs::read_to_string(release.tree.join("docs/deployments.md"));
        Self(page.expect("read the release's docs/deployments.md"))
    }

    pub fn create_user(&self, servers: &[Server], user: &str, uses: &[&str]) {
        for server in servers {
            query::<()>(server, &acl_rule_in(&self.0, user, uses));
        }
    }

    /// Has the site's peers log in with the base rule, and the page's line for each of `uses`.
    pub fn restrict<'a>(&self, mut site: Site<'a>, uses: &[&str]) -> Site<'a> {
        self.create_user(site.servers, "app", uses);
        site.settings.url = (site.settings.url).replace("://", &format!("://app:{PASSWORD}@"));
        site
    }
}

/// A line of `ACL LOG`, without its times and counts.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denial {
    user: String,
    /// Whether it was in a script.
    context: String,
    /// The command, key or channel.
    pub object: String,
}

pub type Denials = BTreeSet<Denial>;

pub fn denials<'a>(servers: impl IntoIterator<Item = &'a Server>) -> Denials {
    // Without a count, the server gives only the last ten.
    let log = |server| query::<Vec<HashMap<String, Value>>>(server, &["ACL", "LOG", "128"]);
    let denial = |entry: HashMap<String, Value>| {
        let field = |name| redis::from_redis_value_ref(&entry[name]).expect("text");
        Denial {
            user: field("username"),
            context: field("context"),
            object: field("object"),
        }
    };
    servers.into_iter().flat_map(log).map(denial).collect()
}
