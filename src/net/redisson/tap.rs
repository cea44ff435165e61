//! One connection, to one server, for the channels of Redisson's locks.

use std::collections::HashSet;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, PushInfo, PushKind};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::net::endpoint::ExpectedRole;
use crate::net::inbox::{HEARTBEAT, pause_after};
use crate::net::{Endpoint, Task, spawn};
use crate::protocol::RequestError;

/// Something happened on a channel: a message came, or the subscription began or ended.
pub(super) struct Heard {
    pub(super) channel: String,
    pub(super) server: String,
    pub(super) is_subscribed: bool,
}

/// A channel, and whether to be subscribed to it.
type Wish = (String, bool);

pub(super) struct Tap {
    wishes: UnboundedSender<Wish>,
    task: Task,
}

impl Tap {
    /// After any trouble it reports its subscriptions as ended, pauses, and ends itself.
    pub(super) fn open(server: Endpoint, heard: UnboundedSender<Heard>) -> Self {
        let (wishes, mut inbound) = mpsc::unbounded_channel();
        let task = spawn(async move {
            let mut line = Line {
                server,
                heard,
                channels: HashSet::new(),
            };
            let Err(error) = line.serve(&mut inbound).await;
            (line.server).note_failure("cannot hear Redisson's releases, so waiters poll", &error);
            drop(inbound);
            for channel in std::mem::take(&mut line.channels) {
                line.report(channel, false);
            }
            sleep(pause_after(&error)).await;
        });
        Self { wishes, task }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    pub(super) fn subscribe(&self, channel: String) {
        let _ = self.wishes.send((channel, true));
    }

    pub(super) fn unsubscribe(&self, channel: String) {
        let _ = self.wishes.send((channel, false));
    }
}

struct Line {
    server: Endpoint,
    heard: UnboundedSender<Heard>,
    channels: HashSet<String>,
}

impl Line {
    async fn serve(
        &mut self,
        wishes: &mut UnboundedReceiver<Wish>,
    ) -> Result<std::convert::Infallible, Error> {
        let (push_sender, mut pushes) = mpsc::unbounded_channel::<PushInfo>();
        // Only RESP3 brings sharded messages through the `redis` crate.
        let config = AsyncConnectionConfig::new().set_push_sender(push_sender);
        let server = self.server.clone().with_resp3();
        let mut connection = server.in_time(server.log_in(config)).await?;
        let commands = &mut connection.commands;
        let lost = || Error::unavailable("the subscription ended");
        loop {
            let next = async {
                tokio::select! {
                    // The echo of an unsubscription must be gone before the next subscription.
                    biased;
                    push = pushes.recv() => Err(push),
                    Some(wish) = wishes.recv() => Ok(wish),
                }
            };
            match timeout(HEARTBEAT, next).await {
                Ok(Ok(wish)) => self.fulfil(wish, commands).await?,
                Ok(Err(Some(PushInfo { kind, data }))) => {
                    let channel = data.first().map(redis::from_redis_value_ref::<String>);
                    let ours = channel
                        .and_then(Result::ok)
                        .filter(|it| self.channels.contains(it));
                    match (kind, ours) {
                        (PushKind::Message | PushKind::SMessage, Some(it)) => self.report(it, true),
                        // The server does this unasked when the channel's slot moves.
                        (PushKind::SUnsubscribe, Some(_)) | (PushKind::Disconnection, _) => {
                            return Err(lost());
                        }
                        _ => {}
                    }
                }
                Ok(Err(None)) => return Err(lost()),
                Err(_) => self.run(commands, "PING", "").await?,
            }
        }
    }

    async fn fulfil(
        &mut self,
        (channel, subscribe): Wish,
        commands: &mut MultiplexedConnection,
    ) -> Result<(), Error> {
        if self.channels.contains(&channel) == subscribe {
            return Ok(());
        }
        let verb = if subscribe {
            "SUBSCRIBE"
        } else {
            "UNSUBSCRIBE"
        };
        self.run(commands, verb, &channel).await?;
        // Redisson uses the sharded channel on a cluster that has them, unless it is told not to.
        if self.server.role == ExpectedRole::Shard {
            match self.run(commands, &format!("S{verb}"), &channel).await {
                Err(error) if error.kind() == crate::ErrorKind::Unsupported => {}
                other => other?,
            }
        }
        if subscribe {
            self.channels.insert(channel.clone());
            self.report(channel, true);
        } else {
            self.channels.remove(&channel);
        }
        Ok(())
    }

    /// One channel a command, since the `redis` crate expects one confirmation.
    async fn run(
        &self,
        commands: &mut MultiplexedConnection,
        verb: &str,
        argument: &str,
    ) -> Result<(), Error> {
        let request = async {
            let reply = redis::cmd(verb).arg(argument).exec_async(commands).await;
            reply.map_err(|error| RequestError::from_redis(&error, None).error)
        };
        self.server.in_time(request).await
    }

    fn report(&self, channel: String, is_subscribed: bool) {
        let server = self.server.address().to_string();
        let _ = self.heard.send(Heard {
            channel,
            server,
            is_subscribed,
        });
    }
}
