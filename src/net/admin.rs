//! The rare work on one server that is not about one key, such as a scan or a check.
//!
//! It has connections of its own for as long as it lasts, so it never stands in the way of a renewal.

use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Value};
use tokio::sync::mpsc;

use super::endpoint::{Connection, Endpoint};
use super::socket::Activity;
use super::subscriber::{Notification, Subscriber};
use crate::error::Error;
use crate::protocol::RequestError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NodeRole {
    /// With a slot that it owns.
    Primary(u16),
    Replica,
    Sentinel,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(super) endpoint: Endpoint,
    pub(crate) role: NodeRole,
}

/// Each exchange has the request timeout.
pub(crate) struct AdminConnection(Endpoint, Connection);

impl Node {
    pub(crate) fn address(&self) -> String {
        self.endpoint.address().to_string()
    }

    pub(crate) fn user(&self) -> &str {
        self.endpoint.login.username().unwrap_or("default")
    }

    pub(crate) fn min_replicas(&self) -> u32 {
        self.endpoint.min_replicas
    }

    pub(crate) async fn connect(&self) -> Result<AdminConnection, Error> {
        let opening = self.endpoint.log_in(AsyncConnectionConfig::new());
        let connection = self.endpoint.in_time(opening).await?;
        Ok(AdminConnection(self.endpoint.clone(), connection))
    }

    /// Like [`connect`](Self::connect), with the checks of a connection for locks.
    pub(crate) async fn connect_checked(&self) -> Result<AdminConnection, Error> {
        let connection = self.endpoint.connect(Activity::new()).await?;
        Ok(AdminConnection(self.endpoint.clone(), connection))
    }

    /// Refuses a proxy that spreads keys over several servers. It writes nothing.
    pub(crate) async fn check_placement(&self) -> Result<(), Error> {
        self.endpoint.check_placement().await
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
        match pipeline.is_empty() {
            true => Ok(Vec::new()),
            false => self.0.exchange(&mut self.1, &pipeline).await,
        }
    }

    pub(crate) async fn ask<T: FromRedisValue>(&mut self, command: Cmd) -> Result<T, Error> {
        match self.send([command]).await?.pop().unwrap_or(Value::Nil) {
            Value::ServerError(error) => Err(RequestError::from_server(&error).error),
            reply => redis::from_redis_value(reply).map_err(|_| Error::malformed_reply()),
        }
    }

    /// Subscribes on another connection, sends `publish`, and waits for the message.
    pub(crate) async fn echo(&mut self, channel: &str, publish: Cmd) -> Result<(), Error> {
        let ((sender, mut heard), endpoint) = (mpsc::unbounded_channel(), self.0.clone());
        let notify = move |notification| _ = sender.send(notification);
        let _subscriber = Subscriber::start(vec![endpoint.clone()], &[channel], None, notify);
        let mut next = async || match heard.recv().await {
            Some(Notification::Down(error)) => Err(error),
            _ => Ok(()),
        };
        next().await?;
        self.ask::<Value>(publish).await?;
        endpoint.in_time(next()).await
    }
}
