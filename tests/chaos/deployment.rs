//! The servers of a run, and the faults that do not move a lock from one to another.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::thread::sleep;

use anyhow::{Context, Result};
use leasehold::testing::{Cluster, History, Proxy, Quorum, Sentinel, Server, revoke};
use redis::{FromRedisValue, InfoDict};

use crate::nat::Nat;
use crate::round::{ServerFault, Timed};
use crate::settings::Layout;
use crate::{TTL, upheaval, wait_until};

pub enum Deployment {
    Single(Server),
    Sentinel(Sentinel),
    Cluster(Cluster),
    Quorum(Quorum),
}

impl Deployment {
    pub fn start(layout: Layout) -> Result<Self> {
        let started = match layout {
            Layout::Single => Self::Single(Server::start()?),
            Layout::Sentinel => Self::Sentinel(Sentinel::start()?),
            Layout::Cluster => Self::Cluster(Cluster::start()?),
            Layout::Quorum => Self::Quorum(Quorum::start()?),
        };
        upheaval::allow_failover(&started, false)?;
        Ok(started)
    }

    /// Those that hold data.
    pub fn servers(&self) -> &[Server] {
        match self {
            Self::Single(server) => std::slice::from_ref(server),
            Self::Sentinel(sentinel) => sentinel.servers(),
            Self::Cluster(cluster) => cluster.servers(),
            Self::Quorum(quorum) => quorum.servers(),
        }
    }

    pub fn servers_mut(&mut self) -> &mut [Server] {
        match self {
            Self::Single(server) => std::slice::from_mut(server),
            Self::Sentinel(sentinel) => sentinel.servers_mut(),
            Self::Cluster(cluster) => cluster.servers_mut(),
            Self::Quorum(quorum) => quorum.servers_mut(),
        }
    }

    /// All that a client may connect to.
    pub fn everyone(&self) -> impl Iterator<Item = &Server> {
        let sentinels = match self {
            Self::Sentinel(sentinel) => sentinel.sentinels(),
            _ => &[],
        };
        self.servers().iter().chain(sentinels)
    }

    /// For a deployment that gives out its servers' addresses.
    pub fn nat(&self) -> Result<Option<Nat>> {
        let is_needed = matches!(self, Self::Sentinel(_) | Self::Cluster(_));
        let start = || Nat::start(self.everyone().map(Server::addr));
        is_needed.then(start).transpose()
    }

    /// A URL for one worker, and its proxies: one for each of [`everyone`](Self::everyone).
    pub fn link(&self, nat: Option<&Nat>) -> Result<(String, Vec<Proxy>)> {
        let proxies = match nat {
            Some(nat) => nat.links()?,
            None => (self.everyone().map(|server| Proxy::start(server.addr())))
                .collect::<Result<_, _>>()?,
        };
        let hosts = |proxies: &[Proxy]| {
            let hosts: Vec<_> = proxies.iter().map(|it| it.addr().to_string()).collect();
            hosts.join(",")
        };
        let url = match self {
            Self::Single(_) => format!("redis://{}", hosts(&proxies)),
            Self::Sentinel(sentinel) => {
                let sentinels = hosts(&proxies[self.servers().len()..]);
                format!("redis+sentinel://{sentinels}/{}", service(sentinel))
            }
            Self::Cluster(_) => format!("redis+cluster://{}", hosts(&proxies)),
            Self::Quorum(_) => format!("redis+quorum://{}", hosts(&proxies)),
        };
        Ok((url, proxies))
    }

    /// The indexes of the servers that grant `name`.
    pub fn keepers(&self, name: &str) -> Result<Vec<usize>> {
        Ok(match self {
            Self::Sentinel(sentinel) => vec![sentinel.primary()?],
            Self::Cluster(cluster) => vec![cluster.primary_of(name)?],
            Self::Single(_) | Self::Quorum(_) => (0..self.servers().len()).collect(),
        })
    }

    /// Waits until every server does its part again.
    pub fn settle(&self) -> Result<()> {
        match self {
            Self::Single(_) => Ok(()),
            Self::Sentinel(sentinel) => Ok(sentinel.settle()?),
            Self::Cluster(cluster) => Ok(cluster.settle()?),
            Self::Quorum(quorum) => quorum.servers().iter().try_for_each(|server| {
                // `max_ttl` is rounded up to whole seconds, and the uptime may be one too high.
                let votes =
                    || Ok(u64::from(info(server, "uptime_in_seconds")?) >= TTL.as_secs() + 2);
                wait_until("a server votes again", || {
                    votes().map(|votes: bool| votes.then_some(()))
                })
            }),
        }
    }

    pub fn label(&self, index: usize) -> String {
        match self {
            Self::Single(_) => "server".into(),
            _ => format!("server {}", index + 1),
        }
    }

    /// Strikes the primary of `names[0]`, or a quorum's `minority`.
    ///
    /// Nothing that befalls a minority excuses an overlap, not even a restart without data. Deleting
    /// a key does, since the server goes on voting, and the holder may have had just a majority.
    pub fn strike(
        &mut self,
        history: &History,
        names: &[&str],
        minority: &[usize],
        timed: Timed<ServerFault>,
    ) -> Result<()> {
        let keepers = self.keepers(names[0])?;
        let is_quorum = matches!(self, Self::Quorum(_));
        let victims = match timed.fault {
            ServerFault::DeleteKey => &keepers,
            _ if is_quorum => minority,
            _ => &keepers,
        };
        let (what, removed) = match timed.fault {
            ServerFault::FlushScripts => ("scripts flushed", &[][..]),
            ServerFault::CutClients => ("clients cut", &[][..]),
            ServerFault::DeleteKey => ("key deleted", &names[..1]),
            ServerFault::Freeze => ("frozen", &[][..]),
            ServerFault::Restart => ("restarted", &[][..]),
            ServerFault::RestartEmpty => {
                ("restarted empty", if is_quorum { &[][..] } else { names })
            }
        };
        sleep(timed.after);
        let mut marks = Vec::new();
        for who in victims.iter().map(|&index| self.label(index)) {
            marks.extend(removed.is_empty().then(|| history.fault(&who, what)));
            marks.extend(removed.iter().map(|name| history.removal(&who, what, name)));
        }
        let servers = self.servers_mut();
        let mut each = |act: &dyn Fn(&mut Server) -> Result<()>| {
            victims
                .iter()
                .try_for_each(|&index| act(&mut servers[index]))
        };
        match timed.fault {
            ServerFault::FlushScripts => each(&|server| ask(server, &["SCRIPT", "FLUSH"])),
            ServerFault::CutClients => each(&|server| {
                let cut = |id: &String| ask(server, &["CLIENT", "KILL", "ID", id]);
                clients(server)?.iter().try_for_each(cut)
            }),
            ServerFault::DeleteKey => each(&|server| match revoke(&server.url(), names[0]) {
                // The lock happened to be free.
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                outcome => Ok(outcome?),
            }),
            ServerFault::Freeze => {
                each(&|server| Ok(server.freeze()?))?;
                sleep(timed.lasts);
                each(&|server| Ok(server.thaw()?))
            }
            ServerFault::Restart => {
                each(&|server| Ok(server.kill()?))?;
                sleep(timed.lasts / 2);
                each(&|server| Ok(server.restart()?))
            }
            ServerFault::RestartEmpty => each(&|server| Ok(server.restart_empty()?)),
        }
    }
}

pub fn service(sentinel: &Sentinel) -> String {
    let url = sentinel.url();
    url.rsplit('/').next().unwrap_or_default().to_owned()
}

pub fn ask<T: FromRedisValue>(server: &Server, command: &[&str]) -> Result<T> {
    let query = || {
        let mut connection = redis::Client::open(server.url())?.get_connection()?;
        redis::cmd(command[0])
            .arg(&command[1..])
            .query(&mut connection)
    };
    query().with_context(|| format!("{command:?} on {}", server.addr()))
}

pub fn info(server: &Server, field: &str) -> Result<u32> {
    let info: InfoDict = ask(server, &["INFO", "server"])?;
    info.get(field)
        .with_context(|| format!("INFO has no {field}"))
}

/// The ids of the workers' connections: all but this one and those between the servers.
pub fn clients(server: &Server) -> Result<Vec<String>> {
    let list: String = ask(server, &["CLIENT", "LIST"])?;
    let of_a_worker = |line: &str| {
        let fields: HashMap<_, _> = line
            .split(' ')
            .filter_map(|field| field.split_once('='))
            .collect();
        let is_internal = fields["flags"].contains(['S', 'M'])
            || fields["name"].starts_with("sentinel-")
            || ["client", "restore"]
                .iter()
                .any(|command| fields["cmd"].starts_with(command));
        (!is_internal).then(|| fields["id"].to_owned())
    };
    Ok(list.lines().filter_map(of_a_worker).collect())
}
