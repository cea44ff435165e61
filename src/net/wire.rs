//! A greeted connection as a lane uses it: commands go into one buffer, and replies come in order.
//!
//! It has no task of its own, so whoever polls the lane does the writing and the reading.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use redis::{Cmd, RedisResult, Value};
use tokio::io::{AsyncReadExt, AsyncWrite, WriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::{Connection, Endpoint};
use super::socket::{Activity, Socket};

/// A buffer that a large value has grown beyond this is not kept.
const KEPT_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 16 << 10;

type Relogin = (Cmd, oneshot::Sender<Value>);

/// Who the next replies are for.
enum Owed {
    /// A write with this many commands.
    Write(usize),
    Relogin(oneshot::Sender<Value>),
}

pub(super) struct Wire {
    /// As those of the [`Connection`].
    pub(super) process: Option<Arc<str>>,
    pub(super) may_batch: bool,
    pub(super) activity: Activity,
    writer: WriteHalf<Box<dyn Socket>>,
    output: Vec<u8>,
    /// How much of the `output` the socket has taken.
    written: usize,
    input: BoxStream<'static, RedisResult<Value>>,
    owed: VecDeque<Owed>,
    /// The replies so far to the oldest write.
    replies: Vec<Value>,
    /// What has been read ahead, or why the connection has failed.
    ready: Option<RedisResult<Vec<Value>>>,
    /// The logins to send when the credentials change, and the task that makes them.
    relogins: Option<(mpsc::UnboundedReceiver<Relogin>, AbortOnDropHandle<()>)>,
}

impl Wire {
    /// Takes the socket of a connection that is owed no reply.
    pub(super) fn new(connection: Connection, endpoint: &Endpoint) -> Self {
        let (reader, writer) = tokio::io::split(connection.socket.take_back());
        // The parser reads no more at a time than its longest item has taken, so it gets a long one first.
        let primer = Cmd::new().arg(vec![0_u8; READ_BYTES]).get_packed_command();
        let state = (Default::default(), io::Cursor::new(primer).chain(reader));
        let input = stream::unfold(state, async |(mut decoder, mut reader)| {
            let value = redis::parse_redis_value_async(&mut decoder, &mut reader).await;
            Some((value, (decoder, reader)))
        });
        let relogins = connection.login.map(|used| {
            let (commands, relogins) = mpsc::unbounded_channel();
            let staying = endpoint.clone().stay_logged_in(used, move |auth| {
                let (answer_to, answer) = oneshot::channel::<Value>();
                let _ = commands.send((auth, answer_to));
                async { answer.await.map_err(io::Error::other)?.extract_error() }
            });
            (relogins, AbortOnDropHandle::new(tokio::spawn(staying)))
        });
        Self {
            process: connection.process,
            may_batch: connection.may_batch,
            activity: connection.activity,
            writer,
            output: Vec::new(),
            written: 0,
            input: input.skip(1).boxed(),
            owed: VecDeque::new(),
            replies: Vec::new(),
            ready: None,
            relogins,
        }
    }

    /// Where commands are added.
    pub(super) fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub(super) fn add(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.output);
    }

    /// Makes one write of the last `count` commands that were added.
    pub(super) fn end_write(&mut self, count: usize) {
        self.owed.push_back(Owed::Write(count));
    }

    /// Gives the socket what it will take. A failure shows in place of the next replies.
    pub(super) fn send(&mut self, cx: &mut Context<'_>) {
        if !self.output.is_empty()
            && let Poll::Ready(Err(error)) = self.poll_send(cx)
        {
            self.output.clear();
            self.ready.get_or_insert(Err(error.into()));
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.written > self.output.len() / 2 && self.written < self.output.len() {
            self.output.drain(..std::mem::take(&mut self.written));
        }
        while self.written < self.output.len() {
            let unsent = &self.output[self.written..];
            match ready!(Pin::new(&mut self.writer).poll_write(cx, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        ready!(Pin::new(&mut self.writer).poll_flush(cx))?;
        self.output.clear();
        self.output.shrink_to(KEPT_BYTES);
        self.written = 0;
        Poll::Ready(Ok(()))
    }

    /// Whether only a reply can give it more to do.
    pub(super) fn is_settled(&self) -> bool {
        self.output.is_empty() && self.ready.is_none()
    }

    /// The replies to the oldest write. Also while none is owed, an error means that it has closed.
    pub(super) fn poll_replies(&mut self, cx: &mut Context<'_>) -> Poll<RedisResult<Vec<Value>>> {
        while let Some((relogins, _)) = &mut self.relogins
            && let Poll::Ready(Some((auth, answer_to))) = relogins.poll_recv(cx)
        {
            self.add(&auth);
            self.owed.push_back(Owed::Relogin(answer_to));
        }
        match self.take_ready() {
            Poll::Pending => self.poll_read(cx),
            ready => ready,
        }
    }

    /// As [`Self::poll_replies`], but without a look at the socket.
    pub(super) fn take_ready(&mut self) -> Poll<RedisResult<Vec<Value>>> {
        self.ready.take().map_or(Poll::Pending, Poll::Ready)
    }

    /// Blocks for up to `limit`, and reads the replies to the oldest write if they come.
    pub(super) fn read_ahead(&mut self, limit: Duration) {
        if self.is_settled()
            && let Some(_blocking) = self.activity.clone().read_blocking(limit)
            && let Poll::Ready(replies) = self.poll_read(&mut Context::from_waker(Waker::noop()))
        {
            self.ready = Some(replies);
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<RedisResult<Vec<Value>>> {
        loop {
            let value = ready!(self.input.poll_next_unpin(cx)).expect("the stream has no end")?;
            match (value, self.owed.front()) {
                (Value::Push { .. }, _) | (_, None) => continue,
                (value, Some(&Owed::Write(count))) => {
                    self.replies.push(value);
                    if self.replies.len() == count {
                        self.owed.pop_front();
                        return Poll::Ready(Ok(std::mem::take(&mut self.replies)));
                    }
                }
                (value, Some(Owed::Relogin(_))) => {
                    if let Some(Owed::Relogin(answer_to)) = self.owed.pop_front() {
                        let _ = answer_to.send(value);
                    }
                }
            }
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::future::poll_fn;

    use super::*;
    use crate::net::ConnectOptions;
    use crate::net::url::Target;
    use crate::testing::Server;

    const PATIENCE: Duration = Duration::from_secs(8);

    /// A wire that has sent one command.
    async fn having_sent(server: &Server, command: &Cmd) -> Wire {
        let options = ConnectOptions {
            timeout: PATIENCE,
            ..ConnectOptions::default()
        };
        let endpoint = Endpoint::new(&Target::parse(&server.url()).unwrap(), &options).unwrap();
        let mut wire = Wire::new(endpoint.connect(Activity::new()).await.unwrap(), &endpoint);
        wire.add(command);
        wire.end_write(1);
        poll_fn(|cx| wire.poll_send(cx)).await.unwrap();
        wire
    }

    #[tokio::test]
    async fn a_reply_is_read_ahead_with_no_turn_of_the_runtime() {
        let server = Server::start().unwrap();
        let mut wire = having_sent(&server, redis::cmd("INCR").arg("count")).await;

        wire.read_ahead(PATIENCE);

        assert!(matches!(wire.take_ready(), Poll::Ready(Ok(it)) if it == [Value::Int(1)]));
    }

    #[tokio::test]
    async fn a_reply_that_is_late_or_large_is_left_whole_for_the_next_poll() {
        let (server, large) = (Server::start().unwrap(), vec![7; 1 << 20]);
        let late = redis::cmd("BLPOP").arg("empty").arg(1).clone();
        for (command, limit, reply) in [
            (late, Duration::from_millis(1), Value::Nil),
            (
                redis::cmd("ECHO").arg(&large).clone(),
                PATIENCE,
                Value::BulkString(large),
            ),
        ] {
            let mut wire = having_sent(&server, &command).await;

            wire.read_ahead(limit);

            assert!(wire.take_ready().is_pending());
            assert!(poll_fn(|cx| wire.poll_replies(cx)).await.unwrap() == [reply]);
        }
    }
}
