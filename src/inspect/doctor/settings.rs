//! Judges what a server says of itself.

use redis::InfoDict;

use super::{Exam, Note};
use crate::transport::{Duty, is_too_old};

const UPGRADE: &str = "use Redis or Valkey 6.2 or later";

pub(super) fn version(product: Option<String>, version: Option<String>) -> Note {
    let product = product.as_deref().unwrap_or("redis");
    match version {
        Some(version) if is_too_old(&version) => {
            Note::failed(format!("{product} {version} is too old"), UPGRADE)
        }
        Some(version) => Note::ok(format!("{product} {version}")),
        None => Note::warning("the server does not tell its version", UPGRADE),
    }
}

fn unknown(exam: &Exam<'_>) -> Note {
    let remedy = exam.grant("+info") + ", or check it as another user";
    Note::warning("cannot be checked without INFO", remedy)
}

pub(super) fn eviction(exam: &Exam<'_>, info: Option<&InfoDict>) -> Note {
    let Some(policy) = info.and_then(|info| info.get::<String>("maxmemory_policy")) else {
        return unknown(exam);
    };
    let remedy = "run CONFIG SET maxmemory-policy noeviction, and put it in the configuration file";
    match (policy.as_str(), info.and_then(|info| info.get("maxmemory"))) {
        ("noeviction", _) => Note::ok("the policy is noeviction"),
        (_, Some(0u64)) => Note::warning(
            format!("{policy} can delete held locks as soon as a maxmemory is set"),
            remedy,
        ),
        _ => Note::failed(format!("{policy} can delete held locks"), remedy),
    }
}

pub(super) fn replication(exam: &Exam<'_>, is_replica: bool, info: Option<&InfoDict>) -> Note {
    if is_replica && exam.server.duty != Duty::Replica {
        let remedy = match exam.roster.fails_over() {
            true => "wait for the failover to end",
            false => "point the URL at the primary",
        };
        return Note::failed("the server is a replica", remedy);
    }
    let Some(info) = info else {
        return unknown(exam);
    };
    if exam.server.duty == Duty::Replica {
        return match info.get::<String>("master_link_status").as_deref() {
            Some("up") => Note::ok("it follows its primary"),
            _ => Note::warning(
                "it does not follow a primary",
                "see its log, and check its masteruser and masterauth",
            ),
        };
    }
    let is_online = |index: &u32| {
        let replica = info.get::<String>(&format!("slave{index}"));
        replica.is_some_and(|replica| replica.contains("state=online"))
    };
    // The number comes from the server, and each replica has a line.
    let connected = info.get("connected_slaves").unwrap_or(0);
    let online = (0..connected.min(info.len() as u32)).filter(is_online);
    replicas(exam, online.count() as u32)
}

fn replicas(exam: &Exam<'_>, online: u32) -> Note {
    let needed = exam.server.min_replicas();
    let state = format!("replicas online: {online}, min_replicas: {needed}");
    if online < needed {
        let remedy = "bring the replicas back, or lower min_replicas";
        Note::failed(format!("no grant can be confirmed ({state})"), remedy)
    } else if online == 0 && exam.roster.fails_over() {
        Note::warning("no replica could take over", "add a replica")
    } else if online == 0 {
        Note::ok("a primary with no replicas")
    } else if exam.roster.is_quorum() {
        let remedy = "never promote the replica of a quorum's server";
        Note::warning("a promoted replica could vote for a second holder", remedy)
    } else if needed < online {
        let remedy = format!("set min_replicas to {online}, or check fencing tokens");
        Note::warning(format!("a failover can lose a lock ({state})"), remedy)
    } else {
        Note::ok(format!("every replica confirms each grant ({state})"))
    }
}
