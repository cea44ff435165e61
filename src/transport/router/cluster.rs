//! Finds a cluster's primaries.
//!
//! The first node to answer is believed. If it is behind, a `MOVED` or a silence leads to another
//! question, which starts at another node.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{ConnectionAddr, Value};
use tokio::time::{sleep, timeout};

use super::scout::{Findings, Layout, Scout, Summons, most_telling};
use super::{Router, SLOTS};
use crate::Error;
use crate::protocol::{Fault, Space};
use crate::transport::Endpoint;
use crate::transport::endpoint::Role;

/// How long a node has to answer before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(50);
/// Keeps the list of nodes fresh for the day when those in the URL are gone.
const REFRESH: Duration = Duration::from_secs(60);

/// One node's answer.
pub(in crate::transport) struct Survey {
    pub(in crate::transport) layout: Layout,
    /// Replicas too.
    pub(in crate::transport) members: Vec<ConnectionAddr>,
}

impl Router {
    pub(in crate::transport) fn cluster(seeds: Vec<Endpoint>, space: Arc<Space>) -> Self {
        let template = seeds[0].clone().with_role(Role::Shard);
        let scout = Scout::new(|summons, findings| scout(seeds, summons, findings));
        Self::new(template, space, scout)
    }
}

async fn scout(seeds: Vec<Endpoint>, mut summons: Summons, findings: Findings) {
    let mut nodes = seeds.clone();
    for round in 0.. {
        summons.mark_unchanged();
        let mut order = nodes.clone();
        order.rotate_left(round % nodes.len());
        let survey = ask_any(order).await;
        let _ = findings.send(survey.map(|Survey { layout, members }| {
            nodes.truncate(seeds.len());
            for member in members {
                if nodes.iter().all(|node| *node.address() != member) {
                    nodes.push(seeds[0].at(member));
                }
            }
            layout
        }));
        let _ = timeout(REFRESH, summons.changed()).await;
    }
}

pub(in crate::transport) async fn ask_any(nodes: Vec<Endpoint>) -> Result<Survey, Error> {
    let mut nodes = nodes.into_iter().peekable();
    let (mut asked, mut errors) = (FuturesUnordered::new(), Vec::new());
    loop {
        asked.extend(nodes.next().map(ask));
        tokio::select! {
            answer = asked.next() => match answer {
                Some(Ok(survey)) => return Ok(survey),
                Some(Err(error)) => errors.push(error),
                None => return Err(most_telling(errors)),
            },
            () = sleep(HEAD_START), if nodes.peek().is_some() => {}
        }
    }
}

async fn ask(node: Endpoint) -> Result<Survey, Error> {
    let asking = async {
        let mut connection = node.log_in(redis::AsyncConnectionConfig::new()).await?;
        let mut question = redis::cmd("CLUSTER");
        let reply = question.arg("SLOTS").query_async(&mut connection.commands);
        reply.await.map_err(|error| node.explain(&error))
    };
    let ranges: Vec<Value> = node.in_time(asking).await?;
    let survey = read(&ranges, &node).ok_or_else(|| Fault::nonsense().error)?;
    if survey.layout.is_empty() {
        let cause = format!("{} knows of no node that serves a slot", node.address());
        return Err(Error::unavailable(cause));
    }
    Ok(survey)
}

/// Reads `CLUSTER SLOTS`: each range is its first and last slot, its primary, then its replicas.
fn read(ranges: &[Value], asked: &Endpoint) -> Option<Survey> {
    let address = |node: &Value| {
        let [host, Value::Int(port), ..] = node.as_sequence()? else {
            return None;
        };
        let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
        Some(asked.neighbour(&host.unwrap_or_default(), u16::try_from(*port).ok()?))
    };
    let slot = |number: i64| usize::try_from(number).ok().filter(|&slot| slot < SLOTS);
    let (mut layout, mut members) = (Layout::new(), Vec::new());
    for range in ranges {
        let [Value::Int(first), Value::Int(last), nodes @ ..] = range.as_sequence()? else {
            return None;
        };
        layout.push((slot(*first)?..=slot(*last)?, address(nodes.first()?)?));
        members.extend(nodes.iter().filter_map(address));
    }
    layout.sort_by_key(|(slots, _)| *slots.start());
    Some(Survey { layout, members })
}
