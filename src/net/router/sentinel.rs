//! Finds the primary that the sentinels name.
//!
//! A deposed primary confirms renewals until a sentinel demotes it, about 10 s later, and nothing in
//! its replies gives it away. So the sentinels are followed all the time, not only after an error.
//!
//! 1. Every sentinel is asked, each second and whenever it announces a promotion.
//! 2. The highest configuration epoch wins, so one sentinel that knows of a failover is enough.
//! 3. A lower epoch than before takes a majority. Sentinels that were set up anew start from zero,
//!    but a lone one may just have been cut off.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionAddr, RedisConnectionInfo};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::Level;

use super::discovery::{Discovery, Findings, Summons, best_error};
use super::{Router, SLOTS};
use crate::net::endpoint::ExpectedRole;
use crate::net::{Endpoint, spawn};
use crate::protocol::{Keyspace, RequestError};
use crate::{Error, ErrorKind, logger};

/// Bounds how long a lost announcement goes unnoticed.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long the client goes without any sentinel's answer before it warns.
const LONELY_AFTER: Duration = HEARTBEAT.saturating_mul(3);
/// The sentinel that leads a failover says the first at once, and the second only at its end.
const ANNOUNCEMENTS: [&str; 2] = ["+promoted-slave", "+switch-master"];

/// What one sentinel believes.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::net) struct SentinelView {
    pub(in crate::net) epoch: u64,
    pub(in crate::net) primary: ConnectionAddr,
}

type Report = Result<SentinelView, Error>;

impl Router {
    /// The `endpoints` have the sentinels' addresses and the primary's login.
    pub(in crate::net) fn sentinel(
        endpoints: Vec<Endpoint>,
        service: String,
        login: &RedisConnectionInfo,
        keyspace: Arc<Keyspace>,
    ) -> Self {
        let template = endpoints[0].clone().with_role(ExpectedRole::Primary);
        // With RESP3, one connection can both listen and ask.
        let login = login.clone().set_protocol(redis::ProtocolVersion::RESP3);
        let login = login.set_skip_set_lib_name();
        let sentinels = endpoints.into_iter().map(|at| at.with_login(login.clone()));
        let sentinels = sentinels.collect();
        let discovery =
            Discovery::new(|summons, findings| discovery(sentinels, service, summons, findings));
        Self::new(template, keyspace, discovery)
    }
}

async fn discovery(
    sentinels: Vec<Endpoint>,
    service: String,
    summons: Summons,
    findings: Findings,
) {
    let (sender, mut reports) = mpsc::unbounded_channel();
    // The first to answer may be behind, so the others get a moment. A frozen one gets no more.
    let mut grace_ends = Some(Instant::now() + sentinels[0].timeout.min(HEARTBEAT * 2) / 4);
    let mut latest: Vec<Option<Report>> = vec![None; sentinels.len()];
    let watch = |(index, sentinel)| {
        let sender = sender.clone();
        let report = move |report| _ = sender.send((index, report));
        spawn(watch(sentinel, service.clone(), summons.clone(), report))
    };
    let _watchers: Vec<_> = sentinels.into_iter().enumerate().map(watch).collect();
    let (mut believed, mut warn_at) = (None, None);
    loop {
        let report = match grace_ends {
            Some(end) => timeout_at(end, reports.recv()).await.ok().flatten(),
            None => reports.recv().await,
        };
        if let Some((_, Ok(_))) = report {
            warn_at = Some(Instant::now() + LONELY_AFTER);
        }
        match report {
            Some((index, report)) => latest[index] = Some(report),
            None => grace_ends = None,
        }
        let views: Vec<_> = latest.iter().flatten().flatten().collect();
        if views.is_empty() && warn_at.take_if(|at| Instant::now() >= *at).is_some() {
            let error = best_error(latest.iter().flatten().filter_map(|it| it.clone().err()));
            logger::log(Level::WARN, move || {
                tracing::warn!(%error, "no sentinel answers, so a failover would go unnoticed");
            });
        }
        let is_majority = views.len() * 2 > latest.len();
        let all_reported = latest.iter().all(Option::is_some);
        if grace_ends.is_some() && !is_majority && !all_reported {
            continue;
        }
        grace_ends = None;
        believed = choose(believed, &views, is_majority);
        if let Some(SentinelView { primary, .. }) = &believed {
            let _ = findings.send(Ok(vec![(0..=SLOTS - 1, primary.clone())]));
        } else if all_reported {
            let errors = latest.iter_mut().filter_map(|report| report.take()?.err());
            let error = best_error(errors).leading_to("no sentinel named the primary");
            let _ = findings.send(Err(error));
        }
    }
}

fn choose(
    believed: Option<SentinelView>,
    views: &[&SentinelView],
    is_majority: bool,
) -> Option<SentinelView> {
    let rank = |view: &&SentinelView| (view.epoch, Some(*view) == believed.as_ref());
    match (views.iter().copied().max_by_key(rank), &believed) {
        (Some(best), Some(old)) if best.epoch <= old.epoch && !is_majority => believed,
        (Some(best), _) => Some(best.clone()),
        (None, _) => believed,
    }
}

async fn watch(sentinel: Endpoint, service: String, mut summons: Summons, report: impl Fn(Report)) {
    loop {
        let Err(error) = converse(&sentinel, &service, &mut summons, &report).await;
        sentinel.note_failure("cannot ask a sentinel", &error);
        report(Err(error));
        let _ = timeout(HEARTBEAT, summons.changed()).await;
    }
}

/// Reports one sentinel's view for as long as a connection to it lasts.
async fn converse(
    sentinel: &Endpoint,
    service: &str,
    summons: &mut Summons,
    report: &impl Fn(Report),
) -> Result<Infallible, Error> {
    let news = Arc::new(Notify::new());
    let heard = news.clone();
    let config = redis::AsyncConnectionConfig::new().set_push_sender(move |_| {
        heard.notify_one();
        Ok::<(), Infallible>(())
    });
    let opening = async {
        let mut connection = sentinel.log_in(config).await?;
        for channel in ANNOUNCEMENTS {
            // A user who may not subscribe still has the heartbeat.
            let _ = connection.commands.subscribe(channel).await;
        }
        Ok(connection)
    };
    let mut connection = sentinel.in_time(opening).await?;

    // In this order, the address is at least as new as the epoch. The first reply has an address
    // too, but during a failover it is still the old one.
    let mut question = redis::pipe();
    for what in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
        question.cmd("SENTINEL").arg(what).arg(service);
    }
    loop {
        let asking = async {
            let replies = connection.commands.send_packed_commands(&question, 0, 2);
            replies.await.map_err(|error| sentinel.explain(&error))
        };
        report(Ok(read(&sentinel.in_time(asking).await?, sentinel)?));
        tokio::select! {
            () = news.notified() => {}
            _ = summons.changed() => {}
            () = sleep(HEARTBEAT) => {}
        }
    }
}

pub(in crate::net) fn read(replies: &[redis::Value], sentinel: &Endpoint) -> Report {
    for reply in replies {
        if let redis::Value::ServerError(error) = reply {
            let error = RequestError::from_server(error).error;
            return Err(match error.kind() {
                ErrorKind::Unsupported => {
                    let cause = format!("{} is not a sentinel", sentinel.address());
                    Error::invalid(cause, "list the sentinels in the URL, not the primary")
                }
                _ => error,
            });
        }
    }
    let view = || {
        let state: HashMap<String, String> = redis::from_redis_value_ref(replies.first()?).ok()?;
        let (host, port): (String, u16) = redis::from_redis_value_ref(replies.get(1)?).ok()?;
        Some(SentinelView {
            epoch: state.get("config-epoch")?.parse().ok()?,
            primary: ConnectionAddr::Tcp(host, port),
        })
    };
    view().ok_or_else(|| RequestError::malformed().error)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(epoch: u64, port: u16) -> SentinelView {
        let primary = ConnectionAddr::Tcp("host".into(), port);
        SentinelView { epoch, primary }
    }

    #[test]
    fn one_sentinel_that_knows_of_a_failover_outweighs_the_rest() {
        let (old, new) = (view(1, 1), view(2, 2));
        let chosen = choose(Some(old.clone()), &[&old, &new, &old], true);
        assert_eq!(chosen, Some(new));
    }

    #[test]
    fn only_a_majority_leads_back_to_an_earlier_epoch() {
        let (old, new) = (view(0, 1), view(2, 2));
        assert_eq!(choose(Some(new.clone()), &[], false), Some(new.clone()));
        assert_eq!(choose(Some(new.clone()), &[&old], false), Some(new.clone()));
        assert_eq!(choose(Some(new), &[&old, &old], true), Some(old));
    }

    #[test]
    fn a_tie_changes_nothing() {
        let (ours, other) = (view(0, 1), view(0, 2));
        assert_eq!(
            choose(Some(ours.clone()), &[&ours, &other], true),
            Some(ours)
        );
    }
}
