//! Examines every server of a deployment, side by side.

mod rights;
mod settings;

use std::collections::HashMap;

use futures_util::future::{join, join_all};
use redis::{InfoDict, Value};

use super::{Check, Finding, Verdict};
use crate::protocol::{Probes, Space};
use crate::transport::{Duty, Roster, Server, Visit};
use crate::{Error, ErrorKind};

/// A [`Finding`], before it is said of which check of which server.
struct Note {
    verdict: Verdict,
    detail: String,
    remedy: Option<String>,
}

impl Note {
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
struct Exam<'a> {
    roster: &'a Roster,
    space: &'a Space,
    server: &'a Server,
    findings: Vec<Finding>,
}

pub(super) async fn examine_all(roster: &Roster, space: &Space) -> Vec<Finding> {
    let exam = |server| Exam::new(roster, space, server);
    let listed = roster.listed();
    let (data_servers, sentinels) = join(roster.data_servers(), async {
        let sentinels = listed.iter().filter(|it| it.duty == Duty::Sentinel);
        join_all(sentinels.map(|it| exam(it).run())).await.concat()
    })
    .await;
    let rest = match &data_servers {
        Ok(servers) => {
            let exams = servers.iter().map(|it| Exam::new(roster, space, it).run());
            join_all(exams).await.concat()
        }
        Err(error) => {
            let addresses: Vec<_> = listed.iter().map(Server::address).collect();
            let (server, note) = (addresses.join(","), Note::of(error));
            vec![finding(server, Check::Connection, note)]
        }
    };
    [sentinels, rest].concat()
}

fn finding(server: String, check: Check, note: Note) -> Finding {
    Finding {
        server,
        check,
        verdict: note.verdict,
        detail: note.detail,
        remedy: note.remedy,
    }
}

impl<'a> Exam<'a> {
    fn new(roster: &'a Roster, space: &'a Space, server: &'a Server) -> Self {
        Self {
            roster,
            space,
            server,
            findings: Vec::new(),
        }
    }

    async fn run(mut self) -> Vec<Finding> {
        if let Err(error) = self.check_all().await {
            self.findings.retain(|it| it.check != Check::Connection);
            self.note(Check::Connection, Note::of(&error));
        }
        self.findings
    }

    fn note(&mut self, check: Check, note: Note) {
        (self.findings).push(finding(self.server.address(), check, note));
    }

    /// Fails when the connection does.
    async fn check_all(&mut self) -> Result<(), Error> {
        let (server, visit) = (self.server, &mut self.server.visit().await?);
        let (role, slot) = match server.duty {
            Duty::Sentinel => return self.check_sentinel(visit).await,
            Duty::Primary(slot) => ("primary", Some(slot)),
            Duty::Replica => ("replica", None),
        };
        // The lack of this one right is reported with the others.
        if let Err(error) = visit.ask::<String>(redis::cmd("PING")).await
            && !rights::is_refusal(&error)
        {
            return Err(error);
        }
        let detail = format!("the {role} answers the user {}", server.user());
        self.note(Check::Connection, Note::ok(detail));

        // Unlike `INFO`, this needs no right.
        let hello = visit.ask::<HashMap<String, Value>>(redis::cmd("HELLO").arg(2).clone());
        let hello = optional(hello.await)?.unwrap_or_default();
        let field = |name| redis::from_redis_value_ref::<String>(hello.get(name)?).ok();
        if field("mode").as_deref() == Some("sentinel") {
            let remedy = "use a redis+sentinel:// URL";
            return Err(Error::invalid("the server is a sentinel", remedy));
        }
        let info = optional(visit.ask::<InfoDict>(redis::cmd("INFO")).await)?;
        let version = field("version").or_else(|| info.as_ref()?.get("redis_version"));
        self.note(Check::Version, settings::version(field("server"), version));

        let is_replica = field("role").map_or(slot.is_none(), |role| role == "replica");
        let probes = Probes::new(self.space, slot.filter(|_| !is_replica));
        let rights = rights::commands(self, visit, &probes).await?;
        let can_run = rights.verdict != Verdict::Failed;
        self.note(Check::Rights, rights);
        if can_run {
            let channels = rights::channels(self, visit, &probes).await;
            self.note(Check::Channels, channels);
        }
        if can_run && slot.is_some() {
            let written = visit.ask::<Value>(probes.write()).await;
            let note = written.map_or_else(|it| Note::of(&it), |_| Note::ok("accepted"));
            self.note(Check::Writes, note);
        }
        let eviction = settings::eviction(self, info.as_ref());
        let replication = settings::replication(self, is_replica, info.as_ref());
        self.note(Check::Eviction, eviction);
        self.note(Check::Replication, replication);
        Ok(())
    }

    async fn check_sentinel(&mut self, visit: &mut Visit) -> Result<(), Error> {
        let service = self.roster.service().unwrap_or_default();
        let question = |what| redis::cmd("SENTINEL").arg(what).arg(service).clone();
        visit.ask::<Value>(question("MASTER")).await?;
        let detail = format!("the sentinel monitors {service:?}");
        self.note(Check::Connection, Note::ok(detail));
        let note = match visit.ask::<Value>(question("CKQUORUM")).await {
            Ok(_) => Note::ok("enough sentinels are up for a failover"),
            Err(error) if rights::is_refusal(&error) => Note::warning(
                "cannot ask whether enough sentinels are up for a failover",
                "give the sentinels' user +sentinel|ckquorum",
            ),
            Err(error) => Note::warning(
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
