//! How a connection says who it is: its credentials, at the start and whenever they change, and its
//! name in `CLIENT LIST`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisError, RedisResult, Value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Level;

use super::auth::Login;
use super::endpoint::{Connection, Endpoint, ExpectedRole};
use super::lent_socket::LentSocket;
use super::socket::{Activity, Socket};
use crate::error::{Error, ErrorKind};
use crate::runtime::log;

/// A name has only printable ASCII, and no space.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// No server's answer to a login is longer.
const MAX_LINE_BYTES: usize = 4096;
/// How often an open connection offers new credentials that its server has refused.
const OFFER_AGAIN: Duration = Duration::from_secs(1);
const WRITE_A_PASSWORD: &str = "write a password as redis://user:password@host, or with no user as \
    redis://:password@host; for sentinels, set sentinel_password";

/// Why an attempt to log in has failed.
enum LoginFailure {
    /// Other credentials might do.
    Refused(Error),
    Other(Error),
}

impl Endpoint {
    /// Connects and logs in, with no limit on the time. It logs in again when the credentials change.
    pub(super) async fn log_in(&self, config: AsyncConnectionConfig) -> Result<Connection, Error> {
        let mut connection = self.log_in_once(config, Activity::new()).await?;
        if let Some(used) = connection.login.take() {
            let commands = connection.commands.clone();
            let staying = self.clone().stay_logged_in(used, move |auth| {
                let mut commands = commands.clone();
                async move { auth.query_async(&mut commands).await }
            });
            (connection.tasks).push(AbortOnDropHandle::new(tokio::spawn(staying)));
        }
        Ok(connection)
    }

    /// Gives a connection that sends nothing unasked.
    pub(super) async fn log_in_once(
        &self,
        config: AsyncConnectionConfig,
        activity: Activity,
    ) -> Result<Connection, Error> {
        let (config, activity) = (&config.set_response_timeout(None), &activity);
        let attempt = |info: RedisConnectionInfo| async move {
            let stream = self
                .open(activity.clone())
                .await
                .map_err(LoginFailure::Other)?;
            let socket = LentSocket::new(stream.socket);
            let opening =
                MultiplexedConnection::new_with_config(&info, socket.clone(), config.clone());
            let (commands, driver) = opening.await.map_err(|it| self.login_failure(&it, &info))?;
            Ok((commands, driver.boxed(), socket, stream.was_looked_up))
        };
        let ((commands, driver, socket, was_looked_up), login) =
            self.with_credentials(attempt).await?;
        Ok(Connection {
            commands,
            run_id: None,
            process: None,
            was_looked_up,
            per_slot: self.role == ExpectedRole::Shard,
            may_batch: true,
            activity: activity.clone(),
            socket,
            login,
            tasks: vec![AbortOnDropHandle::new(tokio::spawn(driver))],
        })
    }

    /// A connection for subscriptions in RESP2, and the changing credentials that it has, if any. It
    /// can send no other command, so the login and the name go first, on the bare socket.
    pub(super) async fn log_in_to_listen(&self) -> Result<(PubSub, Option<Arc<Login>>), Error> {
        self.with_credentials(|info| async move {
            let stream = self
                .open(Activity::new())
                .await
                .map_err(LoginFailure::Other)?;
            let opening = open_pubsub(stream.socket, auth(&info), self.set_name("listen"));
            opening.await.map_err(|it| self.login_failure(&it, &info))
        })
        .await
    }

    /// Waits until there are newer credentials than these, which may be never.
    pub(super) async fn login_after(&self, used: Option<&Arc<Login>>) -> Arc<Login> {
        match &self.keyring {
            Some(keyring) => keyring.other_than(used).await,
            None => std::future::pending().await,
        }
    }

    /// The command that names a connection. A server may refuse it, which is of no consequence.
    pub(super) fn set_name(&self, purpose: &str) -> Option<Cmd> {
        let client = utf8_percent_encode(self.client_name.as_deref()?, ESCAPED);
        let name = format!("leasehold:{purpose}:{client}");
        Some(redis::cmd("CLIENT").arg("SETNAME").arg(name).clone())
    }

    pub(super) fn user(&self) -> String {
        let newest = self.keyring.as_ref().and_then(|it| it.newest());
        let info = self.info_with(newest.as_deref());
        info.username().unwrap_or("default").to_owned()
    }

    /// Makes an `attempt` with each of the known credentials, and if all are refused, with new ones.
    async fn with_credentials<T, Fut>(
        &self,
        attempt: impl Fn(RedisConnectionInfo) -> Fut,
    ) -> Result<(T, Option<Arc<Login>>), Error>
    where
        Fut: Future<Output = Result<T, LoginFailure>>,
    {
        let Some(keyring) = &self.keyring else {
            return match attempt(self.info_with(None)).await {
                Ok(opened) => Ok((opened, None)),
                Err(LoginFailure::Refused(error) | LoginFailure::Other(error)) => Err(error),
            };
        };
        // So that the caller hears of the provider, and not of a server that did not answer.
        let patience = self.timeout / 4 * 3;
        let (by, mut logins) = (Instant::now() + patience, keyring.known(patience).await?);
        let (mut tried, known) = (0, logins.len());
        loop {
            let login = logins[tried].clone();
            let refusal = match attempt(self.info_with(Some(&login))).await {
                Ok(opened) => {
                    login.note_success();
                    return Ok((opened, Some(login)));
                }
                Err(LoginFailure::Refused(error)) => error,
                Err(LoginFailure::Other(error)) => return Err(error),
            };
            tried += 1;
            if tried == known {
                let new = keyring.replace(&logins[0], by).await;
                logins
                    .extend(new.map_err(|it| it.leading_to("the server refused the credentials"))?);
            }
            if tried == logins.len() {
                let remedy = "check what the credentials provider or the password file gives";
                return Err(Error::new(
                    ErrorKind::PermissionDenied,
                    refusal.cause_text(),
                    remedy,
                ));
            }
        }
    }

    /// Logs an open connection in again whenever the credentials change. A refusal leaves it as it was.
    pub(super) async fn stay_logged_in<Fut: Future<Output = RedisResult<Value>>>(
        self,
        mut used: Arc<Login>,
        send: impl Fn(Cmd) -> Fut,
    ) {
        let mut has_warned = false;
        loop {
            let new = self.login_after(Some(&used)).await;
            let info = self.info_with(Some(&new));
            let Some(auth) = auth(&info) else { continue };
            let Err(error) = send(auth).await else {
                new.note_success();
                (used, has_warned) = (new, false);
                continue;
            };
            if let LoginFailure::Refused(error) = self.login_failure(&error, &info) {
                self.keyring.iter().for_each(|it| it.want_others());
                if !std::mem::replace(&mut has_warned, true) {
                    let (server, error) =
                        (self.address().to_string(), error.cause_text().to_owned());
                    log(Level::WARN, move || {
                        tracing::warn!(
                            server,
                            error,
                            "new credentials were refused; keeping the old"
                        );
                    });
                }
            }
            let _ = timeout(OFFER_AGAIN, self.login_after(Some(&new))).await;
        }
    }

    /// A user with no password logs in with an empty one. The `redis` crate would skip the login,
    /// and so run as the default user.
    fn info_with(&self, login: Option<&Login>) -> RedisConnectionInfo {
        let info = self.login.clone();
        match login {
            Some(login) if login.user.is_empty() => info.set_password(&login.password),
            Some(login) => info.set_username(&login.user).set_password(&login.password),
            None if self.lacks_password() => info.set_password(""),
            None => info,
        }
    }

    fn lacks_password(&self) -> bool {
        self.keyring.is_none() && self.login.username().is_some() && self.login.password().is_none()
    }

    fn login_failure(&self, error: &RedisError, info: &RedisConnectionInfo) -> LoginFailure {
        let error = self.explain_without(error, info.password());
        if self.lacks_password() && error.cause_text().contains("WRONGPASS") {
            // It is not quoted, since people put passwords there.
            let cause = "a user name was given with no password, and the server refused it";
            return LoginFailure::Other(Error::new(
                ErrorKind::PermissionDenied,
                cause,
                WRITE_A_PASSWORD,
            ));
        }
        // Each service has words of its own for a token that has expired.
        match matches!(
            error.kind(),
            ErrorKind::PermissionDenied | ErrorKind::Refused
        ) && !error.is_outage()
        {
            true => LoginFailure::Refused(error),
            false => LoginFailure::Other(error),
        }
    }
}

fn auth(info: &RedisConnectionInfo) -> Option<Cmd> {
    Some(
        redis::cmd("AUTH")
            .arg(info.username())
            .arg(info.password()?)
            .clone(),
    )
}

async fn open_pubsub(
    mut socket: Box<dyn Socket>,
    auth: Option<Cmd>,
    set_name: Option<Cmd>,
) -> RedisResult<PubSub> {
    let packed = Vec::from_iter(
        auth.iter()
            .chain(&set_name)
            .flat_map(Cmd::get_packed_command),
    );
    socket.write_all(&packed).await?;
    socket.flush().await?;
    if auth.is_some() {
        read_line(&mut socket).await?.extract_error()?;
    }
    if set_name.is_some() {
        read_line(&mut socket).await?;
    }
    PubSub::new(
        &RedisConnectionInfo::default().set_skip_set_lib_name(),
        socket,
    )
    .await
}

/// Reads a reply of one line, and not a byte more.
async fn read_line(socket: &mut impl Socket) -> RedisResult<Value> {
    let mut line = Vec::new();
    while !line.ends_with(b"\n") && line.len() < MAX_LINE_BYTES {
        line.push(socket.read_u8().await?);
    }
    redis::parse_redis_value(&line)
}
