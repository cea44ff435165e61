//! leasehold's cache, and the loop that people write in its place.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use leasehold::{Cache, Client};
use redis::AsyncTypedCommands;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::recipe::Recipe;
use crate::worker::LockClient;

/// Longer than any run.
const ENTRY_TTL: Duration = Duration::from_secs(3600);

/// About 200 bytes of JSON.
#[derive(Serialize, Deserialize)]
struct Product {
    key: String,
    description: String,
    cents: u64,
    tags: Vec<String>,
}

/// Stands in for a database, and counts its queries.
pub struct Database {
    query_time: Duration,
    queries: AtomicU64,
}

impl Database {
    pub fn new(query_ms: u32) -> Self {
        Self {
            query_time: Duration::from_millis(query_ms.into()),
            queries: AtomicU64::new(0),
        }
    }

    async fn find(&self, key: &str) -> Product {
        self.queries.fetch_add(1, Relaxed);
        sleep(self.query_time).await;
        Product {
            key: key.to_owned(),
            description: "A brass padlock. ".repeat(6),
            cents: 1999,
            tags: ["hardware", "outdoor", "security"].map(String::from).into(),
        }
    }
}

/// Either way of getting a product through Redis.
trait Lookup: Send + Sync + 'static {
    fn get(&self, key: &str) -> impl Future<Output = Result<Option<Product>>> + Send;

    fn database(&self) -> &Database;
}

impl<L: Lookup> LockClient for L {
    type Lock = String;
    type Guard = ();

    fn handle(&self, key: String) -> Result<String> {
        Ok(key)
    }

    async fn lock(&self, key: &String) -> Result<()> {
        let product = self.get(key).await?;
        ensure!(
            product.is_some_and(|product| product.key == *key),
            "WRONG VALUE for {key}"
        );
        Ok(())
    }

    async fn release(&self, (): ()) -> Result<()> {
        Ok(())
    }

    fn is_lost((): &()) -> bool {
        false
    }

    fn loads(&self) -> u64 {
        self.database().queries.load(Relaxed)
    }
}

pub struct Cached(Cache<Product>, Database);

impl Cached {
    pub fn new(client: &Client, database: Database) -> Self {
        Self(client.cache("products").ttl(ENTRY_TTL), database)
    }
}

impl Lookup for Cached {
    async fn get(&self, key: &str) -> Result<Option<Product>> {
        let load = || async { Ok::<_, Infallible>(Some(self.1.find(key).await)) };
        Ok(self.0.get_or_load(key, load).await?)
    }

    fn database(&self) -> &Database {
        &self.1
    }
}

/// A hit is a bare `GET` with decoding. A miss locks, checks again and loads, or else retries.
pub struct HandWritten(pub Recipe, pub Database);

impl HandWritten {
    async fn read(&self, key: &str) -> Result<Option<Product>> {
        let json = self.0.connection.clone().get(key).await?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }

    async fn load(&self, key: &str) -> Result<Product> {
        let product = self.1.find(key).await;
        let json = serde_json::to_string(&product)?;
        let mut connection = self.0.connection.clone();
        connection.set_ex(key, json, ENTRY_TTL.as_secs()).await?;
        Ok(product)
    }
}

impl Lookup for HandWritten {
    async fn get(&self, key: &str) -> Result<Option<Product>> {
        loop {
            if let Some(product) = self.read(key).await? {
                return Ok(Some(product));
            }
            if let Some(guard) = self.0.try_lock(&format!("{key}:lock").into()).await? {
                let product = match self.read(key).await? {
                    Some(product) => product,
                    None => self.load(key).await?,
                };
                self.0.release(guard).await?;
                return Ok(Some(product));
            }
            sleep(self.0.poll).await;
        }
    }

    fn database(&self) -> &Database {
        &self.1
    }
}
