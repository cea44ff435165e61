//! The benchmark's worker for distkit and rslock.

#[path = "../../../locks/worker/mod.rs"]
mod worker;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use distkit::lock::{LockError, LockGuardState, LockOptions};
use distkit::{DistkitError, DistkitRedisKey};
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::cluster::ClusterClient;
use redis::io::tcp::TcpSettings;
use redis::{IntoConnectionInfo, TlsCertificates};
use rslock::LockManager;

use worker::{LockClient, Open, serve};

fn main() -> Result<()> {
    worker::run(async |open| {
        open.expect("mutex")?;
        match open.library.as_str() {
            "distkit-default" => serve(Distkit::connect(&open, false).await?).await,
            "distkit-tuned" => serve(Distkit::connect(&open, true).await?).await,
            "rslock-default" => serve(Rslock::connect(&open, false)?).await,
            "rslock-tuned" => serve(Rslock::connect(&open, true)?).await,
            other => bail!("unknown library `{other}`"),
        }
    })
}

fn redis_client(open: &Open, url: &str, tuned: bool) -> Result<redis::Client> {
    let info = url.into_connection_info()?;
    let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(tuned));
    if open.certificate.is_none() {
        return Ok(redis::Client::open(info)?);
    }
    let certificates = TlsCertificates {
        client_tls: None,
        root_cert: open.certificate.clone(),
    };
    Ok(redis::Client::build_with_tls(info, certificates)?)
}

struct Distkit {
    connection: ConnectionManager,
    ttl: Option<Duration>,
    tuned: bool,
}

impl Distkit {
    async fn connect(open: &Open, tuned: bool) -> Result<Self> {
        let mut config = ConnectionManagerConfig::new();
        if tuned {
            // Under load, the default of 500 ms fails requests that would have succeeded.
            config = config.set_response_timeout(None);
        }
        let client = redis_client(open, &open.url, tuned)?;
        Ok(Self {
            connection: ConnectionManager::new_with_config(client, config).await?,
            ttl: open.ttl,
            tuned,
        })
    }
}

impl LockClient for Distkit {
    type Lock = Arc<distkit::lock::Mutex>;
    type Guard = distkit::lock::MutexGuard;

    fn handle(&self, name: String) -> Result<Self::Lock> {
        let mut options = LockOptions::new(DistkitRedisKey::new(name)?, self.connection.clone());
        options.ttl = self.ttl.unwrap_or(options.ttl);
        if self.tuned {
            options.retry_interval = Duration::from_millis(1);
        }
        Ok(distkit::lock::Mutex::new(options))
    }

    async fn lock(&self, lock: &Self::Lock) -> Result<Self::Guard> {
        // `lock` waits for a timer tick even before its first attempt; `try_lock` does not.
        if self.tuned {
            match lock.try_lock().await {
                Err(DistkitError::LockError(LockError::AcquireFail)) => {}
                outcome => return Ok(outcome?),
            }
        }
        Ok(lock.lock().await?)
    }

    async fn release(&self, guard: Self::Guard) -> Result<()> {
        let state = guard.release().await?;
        ensure!(state == LockGuardState::Released, "the lock was lost");
        Ok(())
    }

    fn is_lost(guard: &Self::Guard) -> bool {
        guard.get_state() == LockGuardState::Lost
    }
}

struct Rslock {
    manager: LockManager,
    ttl: Duration,
}

impl Rslock {
    fn connect(open: &Open, tuned: bool) -> Result<Self> {
        let urls = |hosts: &str| Vec::from_iter(hosts.split(',').map(|h| format!("redis://{h}")));
        let mut manager = match open.url.split_once("://") {
            Some(("redis+cluster", hosts)) => {
                let tcp = TcpSettings::default().set_nodelay(tuned);
                let client = ClusterClient::builder(urls(hosts)).tcp_settings(tcp);
                LockManager::from_cluster_client(client.build()?)
            }
            Some(("redis+quorum", hosts)) => {
                let clients = urls(hosts)
                    .into_iter()
                    .map(|url| redis_client(open, &url, tuned));
                LockManager::from_clients(clients.collect::<Result<_>>()?)
            }
            _ => LockManager::from_clients(vec![redis_client(open, &open.url, tuned)?]),
        };
        if tuned {
            // It sleeps a random whole number of ms below the delay: 1 ms on average.
            manager.set_retry(u32::MAX, Duration::from_millis(3));
        }
        let ttl = open.ttl.unwrap_or(Duration::from_secs(30));
        Ok(Self { manager, ttl })
    }
}

impl LockClient for Rslock {
    type Lock = String;
    type Guard = rslock::LockGuard;

    fn handle(&self, name: String) -> Result<Self::Lock> {
        Ok(name)
    }

    async fn lock(&self, name: &Self::Lock) -> Result<Self::Guard> {
        Ok(self.manager.acquire(name.as_bytes(), self.ttl).await?)
    }

    async fn release(&self, guard: Self::Guard) -> Result<()> {
        guard.release().await;
        Ok(())
    }

    /// Its guards are not renewed and carry no loss signal.
    fn is_lost(_: &Self::Guard) -> bool {
        false
    }
}
