//! Every server of a deployment, for the rare work that is not about one key.
//!
//! That work has connections of its own for as long as it lasts, so it never stands in the way of
//! a renewal.

use std::collections::HashMap;

use futures_util::future::join_all;
use redis::aio::PubSub;
use redis::{AsyncConnectionConfig, Cmd, ConnectionAddr, FromRedisValue, Value};

use super::endpoint::Connection;
use super::url::Deployment;
use super::{ConnectOptions, Endpoint};
use crate::Error;
use crate::protocol::RequestError;

pub(crate) struct Topology {
    deployment: Deployment,
    /// Those in the URL.
    listed: Vec<Endpoint>,
    sentinel_login: redis::RedisConnectionInfo,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NodeRole {
    /// With a slot that it owns.
    Primary(u16),
    Replica,
    Sentinel,
}

#[derive(Clone)]
pub(crate) struct Node {
    endpoint: Endpoint,
    pub(crate) role: NodeRole,
}

/// A connection to one server. Each exchange has the request timeout.
pub(crate) struct AdminConnection {
    endpoint: Endpoint,
    connection: Connection,
}

impl Topology {
    #[cfg_attr(not(feature = "sentinel"), allow(unused_variables))]
    pub(super) fn new(
        deployment: &Deployment,
        listed: &[Endpoint],
        options: &ConnectOptions,
    ) -> Self {
        Self {
            deployment: deployment.clone(),
            listed: listed.to_vec(),
            #[cfg(feature = "sentinel")]
            sentinel_login: options.sentinel_login.clone().set_skip_set_lib_name(),
            #[cfg(not(feature = "sentinel"))]
            sentinel_login: Default::default(),
        }
    }

    pub(crate) fn is_quorum(&self) -> bool {
        self.deployment == Deployment::Quorum
    }

    /// Whether a replica takes over by itself from a primary that fails.
    pub(crate) fn fails_over(&self) -> bool {
        !matches!(self.deployment, Deployment::Single | Deployment::Quorum)
    }

    /// The name that the sentinels know the primary by.
    pub(crate) fn service(&self) -> Option<&str> {
        match &self.deployment {
            Deployment::Sentinel { service } => Some(service),
            _ => None,
        }
    }

    /// The servers in the URL.
    pub(crate) fn listed(&self) -> Vec<Node> {
        let server = |endpoint: &Endpoint| match self.service() {
            Some(_) => Node {
                endpoint: endpoint.clone().with_login(self.sentinel_login.clone()),
                role: NodeRole::Sentinel,
            },
            None => Node {
                endpoint: endpoint.clone(),
                role: NodeRole::Primary(0),
            },
        };
        self.listed.iter().map(server).collect()
    }

    /// The primaries and, where the deployment names them, the replicas.
    pub(crate) async fn data_servers(&self) -> Result<Vec<Node>, Error> {
        let found: Option<Vec<(ConnectionAddr, NodeRole)>> = match &self.deployment {
            #[cfg(feature = "cluster")]
            Deployment::Cluster => {
                let answer = super::router::ask_any(self.listed.clone()).await?;
                let primaries = (answer.slot_map.into_iter())
                    .map(|(slots, address)| (address, NodeRole::Primary(*slots.start() as u16)));
                let others = answer.members.into_iter().map(|it| (it, NodeRole::Replica));
                Some(primaries.chain(others).collect())
            }
            #[cfg(feature = "sentinel")]
            Deployment::Sentinel { service } => {
                let sentinels = self.listed();
                let views = join_all(sentinels.iter().map(|it| it.view_of(service))).await;
                let newest = views.iter().flatten().max_by_key(|(epoch, _)| epoch);
                match newest.cloned() {
                    Some((_, servers)) => Some(servers),
                    None => {
                        let errors = views.into_iter().filter_map(Result::err);
                        let error = super::router::best_error(errors);
                        return Err(error.leading_to("no sentinel named the primary"));
                    }
                }
            }
            _ => None,
        };
        let Some(found) = found else {
            return Ok(self.listed());
        };
        let mut servers: Vec<Node> = Vec::new();
        for (address, role) in found {
            if servers.iter().all(|it| *it.endpoint.address() != address) {
                let endpoint = self.listed[0].at(address);
                servers.push(Node { endpoint, role });
            }
        }
        Ok(servers)
    }
}

impl Node {
    pub(crate) fn address(&self) -> String {
        self.endpoint.address().to_string()
    }

    pub(crate) fn user(&self) -> &str {
        self.endpoint.user().unwrap_or("default")
    }

    pub(crate) fn min_replicas(&self) -> u32 {
        self.endpoint.min_replicas
    }

    pub(crate) async fn connect(&self) -> Result<AdminConnection, Error> {
        let endpoint = self.endpoint.clone();
        let opening = endpoint.log_in(AsyncConnectionConfig::new());
        let connection = endpoint.in_time(opening).await?;
        Ok(AdminConnection {
            endpoint,
            connection,
        })
    }

    /// Subscribes, sends `publish` on another connection, and waits for the message.
    pub(crate) async fn echo(
        &self,
        admin: &mut AdminConnection,
        channel: &str,
        publish: Cmd,
    ) -> Result<(), Error> {
        let mut subscriber: PubSub = self.endpoint.subscribe(channel).await?;
        admin.ask::<Value>(publish).await?;
        let hearing = async {
            let message = futures_util::StreamExt::next(&mut subscriber.on_message()).await;
            message.ok_or_else(|| Error::unavailable("the subscription was closed"))
        };
        self.endpoint.in_time(hearing).await.map(drop)
    }

    /// A sentinel's configuration epoch, with the primary and the replicas that it knows.
    #[cfg(feature = "sentinel")]
    async fn view_of(
        &self,
        service: &str,
    ) -> Result<(u64, Vec<(ConnectionAddr, NodeRole)>), Error> {
        let mut admin = self.connect().await?;
        let question = |what| redis::cmd("SENTINEL").arg(what).arg(service).clone();
        let replies = admin.send(["MASTER", "GET-MASTER-ADDR-BY-NAME"].map(question));
        let view = super::router::read_view(&replies.await?, &self.endpoint)?;
        let mut servers = vec![(view.primary, NodeRole::Primary(0))];
        let replicas = admin.ask::<Vec<HashMap<String, String>>>(question("REPLICAS"));
        // A user who may not ask this can still take locks.
        servers.extend(replicas.await.iter().flatten().filter_map(|replica| {
            let (host, port) = (replica.get("ip")?, replica.get("port")?.parse().ok()?);
            Some((ConnectionAddr::Tcp(host.clone(), port), NodeRole::Replica))
        }));
        Ok((view.epoch, servers))
    }
}

impl AdminConnection {
    /// Gives a reply for each command, which may be the server's error.
    pub(crate) async fn send(
        &mut self,
        commands: impl IntoIterator<Item = Cmd>,
    ) -> Result<Vec<Value>, Error> {
        let mut pipeline = redis::pipe();
        for command in commands {
            pipeline.add_command(command);
        }
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        let (endpoint, commands) = (&self.endpoint, &mut self.connection.commands);
        let exchange = async {
            let replies = commands.send_packed_commands(&pipeline, 0, pipeline.len());
            replies.await.map_err(|error| endpoint.explain(&error))
        };
        endpoint.in_time(exchange).await
    }

    pub(crate) async fn ask<T: FromRedisValue>(&mut self, command: Cmd) -> Result<T, Error> {
        match self.send([command]).await?.pop().unwrap_or(Value::Nil) {
            Value::ServerError(error) => Err(RequestError::from_server(&error).error),
            reply => redis::from_redis_value(reply).map_err(|_| RequestError::malformed().error),
        }
    }
}
