//! Examines every server of a deployment, side by side.

mod rights;
mod settings;

use std::collections::HashMap;

use futures_util::future::{join, join_all};
use redis::{InfoDict, Value};

use super::{Check, Finding, Verdict};
use crate::error::{Error, ErrorKind};
use crate::net::{AdminConnection, Node, NodeRole, Topology};
use crate::protocol::{Keyspace, Probes};

/// A [`Finding`], before it is said of which check of which server.
struct CheckResult {
    verdict: Verdict,
    detail: String,
    remedy: Option<String>,
}

impl CheckResult {
    fn ok(detail: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Ok,
            detail: detail.into(),
            remedy: None,
        }
    }

    fn warning(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Warning,
            detail: detail.into(),
            remedy: Some(remedy.into()),
        }
    }

    fn failed(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Failed,
            ..Self::warning(detail, remedy)
        }
    }

    fn of(error: &Error) -> Self {
        Self::failed(error.cause_text(), error.remedy())
    }
}

/// The examination of one server.
struct ServerCheck<'a> {
    topology: &'a Topology,
    keyspace: &'a Keyspace,
    server: &'a Node,
    findings: Vec<Finding>,
}

pub(super) async fn check_servers(topology: &Topology, keyspace: &Keyspace) -> Vec<Finding> {
    let checks = |server| ServerCheck::new(topology, keyspace, server);
    let listed = &topology.listed;
    let (data_servers, sentinels) = join(topology.data_servers(), async {
        let sentinels = listed.iter().filter(|it| it.role == NodeRole::Sentinel);
        join_all(sentinels.map(|it| checks(it).run()))
            .await
            .concat()
    })
    .await;
    let rest = match &data_servers {
        Ok(servers) => {
            let exams = servers
                .iter()
                .map(|it| ServerCheck::new(topology, keyspace, it).run());
            join_all(exams).await.concat()
        }
        Err(error) => {
            let addresses: Vec<_> = listed.iter().map(Node::address).collect();
            let (server, note) = (addresses.join(","), CheckResult::of(error));
            vec![finding(server, Check::Connection, note)]
        }
    };
    [sentinels, rest].concat()
}

fn finding(server: String, check: Check, note: CheckResult) -> Finding {
    Finding {
        server,
        check,
        verdict: note.verdict,
        detail: note.detail,
        remedy: note.remedy,
    }
}

impl<'a> ServerCheck<'a> {
    fn new(topology: &'a Topology, keyspace: &'a Keyspace, server: &'a Node) -> Self {
        Self {
            topology,
            keyspace,
            server,
            findings: Vec::new(),
        }
    }

    async fn run(mut self) -> Vec<Finding> {
        if let Err(error) = self.check_all().await {
            self.findings.retain(|it| it.check != Check::Connection);
            self.note(Check::Connection, CheckResult::of(&error));
        }
        self.findings
    }

    fn note(&mut self, check: Check, note: CheckResult) {
        (self.findings).push(finding(self.server.address(), check, note));
    }

    /// Fails when the connection does.
    async fn check_all(&mut self) -> Result<(), Error> {
        let (server, admin) = (self.server, &mut self.server.connect().await?);
        let (role, slot) = match server.role {
            NodeRole::Sentinel => return self.check_sentinel(admin).await,
            NodeRole::Primary(slot) => ("primary", Some(slot)),
            NodeRole::Replica => ("replica", None),
        };
        // The lack of this one right is reported with the others.
        if let Err(error) = admin.ask::<String>(redis::cmd("PING")).await
            && !rights::is_refusal(&error)
        {
            return Err(error);
        }
        let detail = format!("the {role} answers the user {}", server.user());
        self.note(Check::Connection, CheckResult::ok(detail));

        // Unlike `INFO`, this needs no right.
        let hello = admin.ask::<HashMap<String, Value>>(redis::cmd("HELLO").arg(2).clone());
        let hello = optional(hello.await)?.unwrap_or_default();
        let field = |name| redis::from_redis_value_ref::<String>(hello.get(name)?).ok();
        if field("mode").as_deref() == Some("sentinel") {
            let remedy = "use a redis+sentinel:// URL";
            return Err(Error::invalid("the server is a sentinel", remedy));
        }
        let info = optional(admin.ask::<InfoDict>(redis::cmd("INFO")).await)?;
        let version = field("version").or_else(|| info.as_ref()?.get("redis_version"));
        self.note(Check::Version, settings::version(field("server"), version));

        let is_replica = field("role").map_or(slot.is_none(), |role| role == "replica");
        let probes = Probes::new(
            self.keyspace,
            slot.filter(|_| !is_replica),
            uuid::Uuid::new_v4(),
        );
        let rights = rights::commands(self, admin, &probes).await?;
        let can_run = rights.verdict != Verdict::Failed;
        self.note(Check::Rights, rights);
        if can_run {
            let channels = rights::channels(self, admin, &probes).await;
            self.note(Check::Channels, channels);
        }
        if can_run && slot.is_some() {
            let written = admin.ask::<Value>(probes.write()).await;
            let note =
                written.map_or_else(|it| CheckResult::of(&it), |_| CheckResult::ok("accepted"));
            self.note(Check::Writes, note);
        }
        let eviction = settings::eviction(self, info.as_ref());
        let replication = settings::replication(self, is_replica, info.as_ref());
        self.note(Check::Eviction, eviction);
        self.note(Check::Replication, replication);
        Ok(())
    }

    async fn check_sentinel(&mut self, admin: &mut AdminConnection) -> Result<(), Error> {
        let service = self.topology.service().unwrap_or_default();
        let question = |what| redis::cmd("SENTINEL").arg(what).arg(service).clone();
        admin.ask::<Value>(question("MASTER")).await?;
        let detail = format!("the sentinel monitors {service:?}");
        self.note(Check::Connection, CheckResult::ok(detail));
        let note = match admin.ask::<Value>(question("CKQUORUM")).await {
            Ok(_) => CheckResult::ok("enough sentinels are up for a failover"),
            Err(error) if rights::is_refusal(&error) => CheckResult::warning(
                "cannot ask whether enough sentinels are up for a failover",
                "give the sentinels' user +sentinel|ckquorum",
            ),
            Err(error) => CheckResult::warning(
                error.cause_text(),
                "start the sentinels that are down, or no failover can happen",
            ),
        };
        self.note(Check::Replication, note);
        Ok(())
    }

    /// The remedy for missing rights.
    fn grant(&self, rules: &str) -> String {
        format!("run ACL SETUSER {} {rules}", self.server.user())
    }
}

/// `None` if the server would not say.
fn optional<T>(reply: Result<T, Error>) -> Result<Option<T>, Error> {
    match reply {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        reply => Ok(reply.ok()),
    }
}
