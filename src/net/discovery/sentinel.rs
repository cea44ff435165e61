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
use std::time::Duration;

use redis::{Cmd, ConnectionAddr, Value};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tracing::Level;

use super::{Discovery, SLOTS, best_error};
use crate::error::{Error, ErrorKind};
use crate::net::admin::{Node, NodeRole};
use crate::net::endpoint::Endpoint;
use crate::net::subscriber::{Notification, PeriodicQuery, Subscriber};
use crate::protocol::RequestError;
use crate::runtime::log;

/// Bounds how long a lost announcement goes unnoticed.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long the client goes without any sentinel's answer before it warns.
const WARN_AFTER: Duration = INTERVAL.saturating_mul(3);
/// The sentinel that leads a failover says the first at once, and the second only at its end.
const ANNOUNCEMENTS: [&str; 2] = ["+promoted-slave", "+switch-master"];

/// What one sentinel believes.
#[derive(Clone, Debug, PartialEq)]
struct SentinelView {
    epoch: u64,
    primary: ConnectionAddr,
}

pub(in crate::net) struct Sentinels {
    sentinels: Vec<(Endpoint, Subscriber)>,
    service: String,
    reports: mpsc::UnboundedReceiver<(usize, Result<SentinelView, Error>)>,
    latest: Vec<Option<Result<SentinelView, Error>>>,
    believed: Option<SentinelView>,
    /// The first to answer may be behind, so the others get a moment. A frozen one gets no more.
    grace_ends: Option<Instant>,
    warn_at: Option<Instant>,
}

impl Sentinels {
    pub(in crate::net) fn discovery(endpoints: Vec<Endpoint>, service: String) -> Discovery {
        Discovery::new(|mut refresh, results| async move {
            let mut this = Self::follow(endpoints, &service);
            loop {
                tokio::select! {
                    primary = this.next() => {
                        let _ = results.send(primary.map(|it| vec![(0..=SLOTS - 1, it)]));
                    }
                    Ok(()) = refresh.changed() => {
                        this.sentinels.iter().for_each(|it| it.1.ask_now());
                    }
                }
            }
        })
    }

    pub(in crate::net) fn follow(endpoints: Vec<Endpoint>, service: &str) -> Self {
        let (sender, reports) = mpsc::unbounded_channel();
        let follow = |(index, endpoint): (usize, &Endpoint)| {
            // In this order, the address is at least as new as the epoch. The first reply has an
            // address too, but during a failover it is still the old one.
            let mut commands = redis::pipe();
            for what in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
                commands.add_command(command(what, service));
            }
            let (views, errors) = (sender.clone(), sender.clone());
            let address = endpoint.address().clone();
            let query = PeriodicQuery {
                commands,
                interval: INTERVAL,
                on_replies: Box::new(move |it| {
                    read(it, &address).map(|it| _ = views.send((index, Ok(it))))
                }),
            };
            let at = vec![endpoint.clone().with_resp3()];
            let subscriber = Subscriber::start(at, &ANNOUNCEMENTS, Some(query), move |it| {
                if let Notification::Down(error) = it {
                    let _ = errors.send((index, Err(error)));
                }
            });
            (endpoint.clone(), subscriber)
        };
        Self {
            sentinels: endpoints.iter().enumerate().map(follow).collect(),
            service: service.to_owned(),
            reports,
            latest: vec![None; endpoints.len()],
            believed: None,
            grace_ends: Some(Instant::now() + endpoints[0].timeout.min(INTERVAL * 2) / 4),
            warn_at: None,
        }
    }

    /// The primary, as of the next report. Dropping the future loses nothing.
    async fn next(&mut self) -> Result<ConnectionAddr, Error> {
        loop {
            let report = match self.grace_ends {
                Some(end) => timeout_at(end, self.reports.recv()).await.ok().flatten(),
                None => self.reports.recv().await,
            };
            if let Some((_, Ok(_))) = report {
                self.warn_at = Some(Instant::now() + WARN_AFTER);
            }
            match report {
                Some((index, report)) => self.latest[index] = Some(report),
                None => self.grace_ends = None,
            }
            let views: Vec<_> = self.latest.iter().flatten().flatten().collect();
            let errors = (self.latest.iter().flatten()).filter_map(|it| it.clone().err());
            if views.is_empty() && self.warn_at.take_if(|at| Instant::now() >= *at).is_some() {
                let error = best_error(errors.clone());
                log(Level::WARN, move || {
                    tracing::warn!(%error, "no sentinel answers, so a failover would go unnoticed");
                });
            }
            let is_majority = views.len() * 2 > self.latest.len();
            let all_reported = self.latest.iter().all(Option::is_some);
            if self.grace_ends.is_some() && !is_majority && !all_reported {
                continue;
            }
            self.grace_ends = None;
            self.believed = choose(self.believed.take(), &views, is_majority);
            if let Some(view) = &self.believed {
                return Ok(view.primary.clone());
            } else if all_reported {
                let error = best_error(errors).leading_to("no sentinel named the primary");
                self.latest.fill(None);
                return Err(error);
            }
        }
    }

    /// The primary, for a caller that asks only once and so cannot be corrected by a slow sentinel.
    pub(in crate::net) async fn after_all_reports(&mut self) -> Result<ConnectionAddr, Error> {
        let mut primary = self.next().await?;
        while self.latest.iter().any(Option::is_none) {
            primary = self.next().await?;
        }
        Ok(primary)
    }

    /// The replicas, according to a sentinel that has named the primary.
    pub(in crate::net) async fn replicas(&self) -> Option<Vec<ConnectionAddr>> {
        let agrees = |it: &Option<Result<_, _>>| it.iter().flatten().eq(&self.believed);
        let (endpoint, _) = &self.sentinels[self.latest.iter().position(agrees)?];
        let (endpoint, role) = (endpoint.clone(), NodeRole::Sentinel);
        let mut admin = Node { endpoint, role }.connect().await.ok()?;
        let replicas =
            admin.ask::<Vec<HashMap<String, String>>>(command("REPLICAS", &self.service));
        let address = |it: &HashMap<String, String>| {
            let port = it.get("port")?.parse().ok()?;
            Some(ConnectionAddr::Tcp(it.get("ip")?.clone(), port))
        };
        Some(replicas.await.ok()?.iter().filter_map(address).collect())
    }
}

fn command(what: &str, service: &str) -> Cmd {
    redis::cmd("SENTINEL").arg(what).arg(service).clone()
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

fn read(replies: &[Value], sentinel: &ConnectionAddr) -> Result<SentinelView, Error> {
    for reply in replies {
        if let Value::ServerError(error) = reply {
            let error = RequestError::from_server(error).error;
            return Err(match error.kind() {
                ErrorKind::Unsupported => {
                    let cause = format!("{sentinel} is not a sentinel");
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
    view().ok_or_else(Error::malformed_reply)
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
