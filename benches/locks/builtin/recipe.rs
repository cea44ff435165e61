//! The bare `SET NX PX` recipe.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, Script};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::worker::{LockClient, Open};

static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new("return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0")
});

static RENEW: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "return redis.call('GET', KEYS[1]) == ARGV[1] \
         and redis.call('PEXPIRE', KEYS[1], ARGV[2]) or 0",
    )
});

/// The floor: one request to lock, one to release, and one script per lock to renew.
pub struct Recipe {
    pub connection: MultiplexedConnection,
    ttl_ms: u64,
    pub poll: Duration,
}

pub struct RecipeGuard {
    key: Arc<str>,
    owner: String,
    /// Ends when a renewal fails.
    renewing: Option<JoinHandle<()>>,
}

impl Recipe {
    pub async fn connect(open: &Open, poll: Duration) -> Result<Self> {
        let info = open.url.as_str().into_connection_info()?;
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let connection = redis::Client::open(info)?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        let ttl = open.ttl.unwrap_or(Duration::from_secs(30));
        Ok(Self {
            connection,
            ttl_ms: ttl.as_millis().try_into()?,
            poll,
        })
    }

    pub async fn try_lock(&self, key: &Arc<str>) -> Result<Option<RecipeGuard>> {
        let owner = format!("{:032x}", fastrand::u128(..));
        let mut set = redis::cmd("SET");
        set.arg((&**key, &owner, "NX", "PX", self.ttl_ms));
        let is_set: bool = set.query_async(&mut self.connection.clone()).await?;
        Ok(is_set.then(|| RecipeGuard {
            key: key.clone(),
            owner,
            renewing: None,
        }))
    }
}

impl LockClient for Recipe {
    type Lock = Arc<str>;
    type Guard = RecipeGuard;

    fn handle(&self, name: String) -> Result<Self::Lock> {
        Ok(name.into())
    }

    async fn lock(&self, key: &Self::Lock) -> Result<Self::Guard> {
        loop {
            match self.try_lock(key).await? {
                Some(guard) => return Ok(guard),
                None => sleep(self.poll).await,
            }
        }
    }

    async fn release(&self, guard: Self::Guard) -> Result<()> {
        let mut release = RELEASE.key(&*guard.key);
        release.arg(&guard.owner);
        let deleted: bool = release.invoke_async(&mut self.connection.clone()).await?;
        ensure!(deleted, "the lock was lost before its release");
        Ok(())
    }

    fn keep(&self, guard: &mut Self::Guard) {
        let mut renew = RENEW.key(&*guard.key);
        renew.arg(&guard.owner).arg(self.ttl_ms);
        let mut connection = self.connection.clone();
        let period = Duration::from_millis(self.ttl_ms / 3);
        guard.renewing = Some(tokio::spawn(async move {
            sleep(period).await;
            while let Ok(true) = renew.invoke_async(&mut connection).await {
                sleep(period).await;
            }
        }));
    }

    fn is_lost(guard: &Self::Guard) -> bool {
        guard.renewing.as_ref().is_some_and(JoinHandle::is_finished)
    }
}
