//! What a new command connection establishes before it carries a request: that the server is
//! serving, has the commands for locks, belongs to the deployment, and has every key in one place.
//!
//! All of that usually takes one round trip.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use redis::{AsyncConnectionConfig, Cmd, ConnectionAddr, InfoDict, Value};
use tracing::Level;

use super::endpoint::{Connection, Endpoint, ExpectedRole};
use super::socket::Activity;
use crate::error::{Error, ErrorKind};
use crate::protocol::{Keyspace, Placement, PlacementProbe, RequestError, Sighting};
use crate::protocol::{ability_probes, check_abilities};
use crate::runtime::log;

/// How much a greeting asks of a server that may hang up on what it does not know.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    Named,
    Unnamed,
    /// Only pings, and commands that a proxy can route.
    KeysOnly,
}

impl Endpoint {
    /// Connects, logs in, and waits for the server to show that it can be used.
    pub(super) async fn connect(&self, activity: Activity) -> Result<Connection, Error> {
        self.in_time(async {
            let greeting = async {
                let connection = self.open_to_greet(activity).await?;
                self.greet(connection, Manner::Named).await
            };
            match greeting.await {
                Err(error) if error.is_hang_up() => self.greet_proxy(error).await,
                result => result,
            }
        })
        .await
    }

    async fn open_to_greet(&self, activity: Activity) -> Result<Connection, Error> {
        self.log_in_once(AsyncConnectionConfig::new(), activity)
            .await
    }

    async fn greet(&self, mut connection: Connection, manner: Manner) -> Result<Connection, Error> {
        let info = |section| redis::cmd("INFO").arg(section).clone();
        let about = match self.role {
            ExpectedRole::Any | ExpectedRole::Primary => hello(),
            ExpectedRole::Shard => redis::cmd("CLUSTER").arg("SLOTS").clone(),
        };
        let mut commands = vec![redis::cmd("PING"), info("server"), info("memory"), about];
        if manner == Manner::KeysOnly {
            // Their replies will say nothing.
            commands.fill(redis::cmd("PING"));
        }
        commands.extend(self.ability_probes().into_iter().flatten());
        let abilities = 4..commands.len();
        let keyspace = self.keyspace_to_probe();
        if let Some(probe) = keyspace.map(new_probe) {
            commands.push(probe.mark());
            commands.extend(probe.looks().chain([probe.unmark()]));
        }
        let asked = commands.len();
        commands.extend(
            self.set_name(self.purpose)
                .filter(|_| manner == Manner::Named),
        );
        let replies = self.send(&mut connection, commands).await?;
        let Some([pong, server, memory, about, ..]) = replies.get(..asked) else {
            return Err(Error::malformed_reply());
        };
        let probed = &replies[abilities.end..asked];
        let sighting = Sighting::with_marker(probed);
        match pong {
            _ if self.role == ExpectedRole::Primary && is_replica(about) => {
                let cause = format!("{} is a replica", self.address());
                return Err(Error::unavailable(cause));
            }
            Value::SimpleString(_) => check_abilities(&replies[abilities])?,
            Value::ServerError(error) => {
                // A proxy may refuse whatever has no key to route by.
                sighting.map_or(Ok(()), |it| self.refuse_scattered(&it))?;
                return Err(RequestError::from_server(error).error);
            }
            _ => return Err(Error::malformed_reply()),
        }
        self.warn_of_eviction(memory);
        let run_id = info_field(server, "run_id").map(Arc::<str>::from);
        connection.run_id = match server {
            Value::ServerError(error) if error.code() == "NOPERM" => Some("".into()),
            _ => run_id.clone(),
        };
        connection.process = run_id.clone();
        if let Some(keyspace) = keyspace {
            let sighting = self.confirm(&mut connection, keyspace, sighting?).await?;
            if sighting.is_writable && is_replica(about) {
                return Err(self.writable_replica());
            }
            // A proxy that answers for itself may have a route for names that the probe has not tried.
            let is_proxy = role_in(about).is_none();
            connection.may_batch = !is_proxy && sighting.placement != Placement::Unknown;
            connection.per_slot = sighting.placement == Placement::PerSlot;
            // A server that tells of itself but has no run id is not Redis, and may have a Lua for
            // each of its threads.
            if !matches!(server, Value::BulkString(_)) {
                connection.process = sighting.process.map(Arc::from);
            }
        }
        self.check_remembered_address(&connection)?;
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &self.cluster {
            cluster.admit(self.address(), about)?;
        }
        #[cfg(feature = "sentinel")]
        if let Some(primary) = &self.primary {
            let (process, within) = (connection.process.clone(), self.timeout / 2);
            primary
                .admit(self.address(), process, run_id.is_some(), within)
                .await?;
        }
        Ok(connection)
    }

    /// An address that DNS has not confirmed may have passed to another server. A cluster's node
    /// shows by other means that it belongs.
    fn check_remembered_address(&self, connection: &Connection) -> Result<(), Error> {
        let ConnectionAddr::Tcp(host, port) = self.address() else {
            return Ok(());
        };
        let (process, was_looked_up) = (connection.process.as_ref(), connection.was_looked_up);
        let is_known = self
            .resolver
            .recognises((host, *port), process, was_looked_up);
        if is_known || was_looked_up || self.role == ExpectedRole::Shard {
            return Ok(());
        }
        let cause = format!(
            "{host} cannot be looked up, and its last address is not known to have the same server"
        );
        Err(Error::new(ErrorKind::Unavailable, cause, "check DNS"))
    }

    fn ability_probes(&self) -> Option<[Cmd; 2]> {
        let keyspace = self.keyspace.as_deref().filter(|_| !self.is_in_memory())?;
        Some(ability_probes(keyspace, self.own_slot()))
    }

    /// A cluster's node checks for itself that it has every key of a script.
    fn keyspace_to_probe(&self) -> Option<&Keyspace> {
        (self.keyspace.as_deref()).filter(|_| self.role != ExpectedRole::Shard)
    }

    /// Looks again where the `first` look has not shown the keys to be together, and refuses a
    /// server whose keys are not.
    async fn confirm(
        &self,
        over: &mut Connection,
        keyspace: &Keyspace,
        first: Sighting,
    ) -> Result<Sighting, Error> {
        let sighting = match first.placement {
            Placement::Together | Placement::PerSlot => first,
            // A proxy with several connections to one server can reorder a pipeline.
            Placement::Scattered => self.probe_in_steps(over, keyspace).await?,
            // The marker may be the key that is forbidden.
            Placement::Unknown => self.probe_read_only(over, keyspace).await?,
        };
        self.refuse_scattered(&sighting).map(|()| sighting)
    }

    async fn probe_in_steps(
        &self,
        over: &mut Connection,
        keyspace: &Keyspace,
    ) -> Result<Sighting, Error> {
        let probe = new_probe(keyspace);
        let mut replies = self.send(over, [probe.mark()]).await?;
        replies.extend(self.send(over, probe.looks()).await?);
        replies.extend(self.send(over, [probe.unmark()]).await?);
        Sighting::with_marker(&replies)
    }

    async fn probe_read_only(
        &self,
        over: &mut Connection,
        keyspace: &Keyspace,
    ) -> Result<Sighting, Error> {
        let probe = PlacementProbe::read_only(keyspace);
        Sighting::read_only(&self.send(over, probe.looks()).await?)
    }

    /// Refuses a server whose keys are scattered, on a connection of its own that writes nothing
    /// and sends only commands with keys.
    pub(super) async fn check_placement(&self) -> Result<(), Error> {
        let Some(keyspace) = self.keyspace_to_probe() else {
            return Ok(());
        };
        let checking = async {
            let mut connection = self.log_in(AsyncConnectionConfig::new()).await?;
            self.probe_read_only(&mut connection, keyspace).await
        };
        // Whatever else is wrong shows on the caller's own connection.
        (self.in_time(checking).await).map_or(Ok(()), |it| self.refuse_scattered(&it))
    }

    fn refuse_scattered(&self, sighting: &Sighting) -> Result<(), Error> {
        if sighting.placement != Placement::Scattered {
            return Ok(());
        }
        let cause = format!(
            "{} is a proxy that spreads keys over several servers and runs a script where its \
             first key is, so a lock could have two holders",
            self.address()
        );
        let remedy = "connect to one server, or to a cluster with a redis+cluster:// URL";
        Err(Error::new(ErrorKind::Unsupported, cause, remedy))
    }

    fn writable_replica(&self) -> Error {
        let cause = format!(
            "{} is a replica that takes writes, so its primary would not know of a lock",
            self.address()
        );
        Error::new(
            ErrorKind::Unsupported,
            cause,
            "point the URL at the primary",
        )
    }

    /// twemproxy hangs up on a command that it does not know, which looks like an outage. A server that
    /// runs scripts, and then hangs up on a greeting again, is taken for such a proxy.
    async fn greet_proxy(&self, error: Error) -> Result<Connection, Error> {
        let Some(keyspace) = self.keyspace_to_probe() else {
            return Err(error);
        };
        let probing = async {
            let mut connection = self.open_to_greet(Activity::new()).await?;
            let sighting = self.probe_in_steps(&mut connection, keyspace).await?;
            Ok::<_, Error>((connection, sighting))
        };
        let (connection, sighting) = probing.await.map_err(|_| error)?;
        self.refuse_scattered(&sighting)?;
        match self.greet(connection, Manner::Unnamed).await {
            // Under Sentinel, a server must be able to say that it is no replica.
            Err(error) if error.is_hang_up() && self.role == ExpectedRole::Any => {
                let connection = self.open_to_greet(Activity::new()).await?;
                self.greet(connection, Manner::KeysOnly).await
            }
            result => result,
        }
    }

    async fn send(
        &self,
        over: &mut Connection,
        commands: impl IntoIterator<Item = Cmd>,
    ) -> Result<Vec<Value>, Error> {
        let mut pipeline = redis::pipe();
        for command in commands {
            pipeline.add_command(command);
        }
        self.exchange(over, &pipeline).await
    }

    fn warn_of_eviction(&self, memory: &Value) {
        if let Some(policy) = info_field(memory, "maxmemory_policy")
            && policy != "noeviction"
            && info_field(memory, "maxmemory").is_some_and(|limit| limit != "0")
            && !self.notes.warned_of_eviction.swap(true, Ordering::Relaxed)
        {
            let server = self.address().to_string();
            log(Level::WARN, move || {
                tracing::warn!(
                    server,
                    policy,
                    "the server's eviction policy can delete held locks; set maxmemory-policy to noeviction"
                );
            });
        }
    }
}

fn new_probe(keyspace: &Keyspace) -> PlacementProbe {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    PlacementProbe::with_marker(keyspace, high ^ low)
}

/// It gives the role, and unlike `ROLE` and `INFO` it needs no right.
pub(super) fn hello() -> Cmd {
    redis::cmd("HELLO")
}

fn info_field(section: &Value, field: &str) -> Option<String> {
    let info: InfoDict = redis::from_redis_value_ref(section).ok()?;
    info.get(field)
}

fn role_in(hello: &Value) -> Option<String> {
    let fields: HashMap<String, Value> = redis::from_redis_value_ref(hello).ok()?;
    redis::from_redis_value_ref(fields.get("role")?).ok()
}

pub(super) fn is_replica(hello: &Value) -> bool {
    role_in(hello).is_some_and(|role| role == "replica")
}
