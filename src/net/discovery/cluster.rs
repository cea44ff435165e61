//! Finds a cluster's primaries.
//!
//! The first node to answer is believed. If it is behind, a `MOVED` or a silence leads to another
//! question, which starts at another node.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{ConnectionAddr, Value};
use tokio::time::{sleep, timeout};

use super::{Discovery, RefreshSignal, SLOTS, SlotMap, SlotMapSender, best_error};
use crate::error::Error;
use crate::net::endpoint::Endpoint;

/// How long a node has to answer before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(50);
/// Keeps the list of nodes fresh for the day when those in the URL are gone.
const REFRESH: Duration = Duration::from_secs(60);

/// One node's answer.
pub(in crate::net) struct ClusterSlots {
    pub(in crate::net) slot_map: SlotMap,
    /// Replicas too.
    pub(in crate::net) members: Vec<ConnectionAddr>,
}

pub(in crate::net) fn discovery(seeds: Vec<Endpoint>) -> Discovery {
    Discovery::new(|refresh, results| follow(seeds, refresh, results))
}

async fn follow(seeds: Vec<Endpoint>, mut refresh: RefreshSignal, results: SlotMapSender) {
    let mut nodes = seeds.clone();
    for round in 0.. {
        refresh.mark_unchanged();
        let mut order = nodes.clone();
        order.rotate_left(round % nodes.len());
        let answer = ask_any(order).await;
        let _ = results.send(answer.map(|ClusterSlots { slot_map, members }| {
            nodes.truncate(seeds.len());
            for member in members {
                if nodes.iter().all(|node| *node.address() != member) {
                    nodes.push(seeds[0].at(member));
                }
            }
            slot_map
        }));
        let _ = timeout(REFRESH, refresh.changed()).await;
    }
}

pub(in crate::net) async fn ask_any(nodes: Vec<Endpoint>) -> Result<ClusterSlots, Error> {
    let mut nodes = nodes.into_iter().peekable();
    let (mut asked, mut errors) = (FuturesUnordered::new(), Vec::new());
    loop {
        asked.extend(nodes.next().map(ask));
        tokio::select! {
            answer = asked.next() => match answer {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(error)) => errors.push(error),
                None => return Err(best_error(errors)),
            },
            () = sleep(HEAD_START), if nodes.peek().is_some() => {}
        }
    }
}

async fn ask(node: Endpoint) -> Result<ClusterSlots, Error> {
    let asking = async {
        let mut connection = node.log_in(redis::AsyncConnectionConfig::new()).await?;
        let mut question = redis::cmd("CLUSTER");
        let reply = question.arg("SLOTS").query_async(&mut connection.commands);
        reply.await.map_err(|error| node.explain(&error))
    };
    let ranges: Vec<Value> = node.in_time(asking).await?;
    let answer = read(&ranges, &node).ok_or_else(Error::malformed_reply)?;
    if answer.slot_map.is_empty() {
        let cause = format!("{} knows of no node that serves a slot", node.address());
        return Err(Error::unavailable(cause));
    }
    Ok(answer)
}

/// Reads `CLUSTER SLOTS`: each range is its first and last slot, its primary, then its replicas.
fn read(ranges: &[Value], asked: &Endpoint) -> Option<ClusterSlots> {
    let address = |node: &Value| {
        let [host, Value::Int(port), ..] = node.as_sequence()? else {
            return None;
        };
        let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
        Some(asked.neighbour(&host.unwrap_or_default(), u16::try_from(*port).ok()?))
    };
    let slot = |number: i64| usize::try_from(number).ok().filter(|&slot| slot < SLOTS);
    let (mut slot_map, mut members) = (SlotMap::new(), Vec::new());
    for range in ranges {
        let [Value::Int(first), Value::Int(last), nodes @ ..] = range.as_sequence()? else {
            return None;
        };
        slot_map.push((slot(*first)?..=slot(*last)?, address(nodes.first()?)?));
        members.extend(nodes.iter().filter_map(address));
    }
    slot_map.sort_by_key(|(slots, _)| *slots.start());
    Some(ClusterSlots { slot_map, members })
}
