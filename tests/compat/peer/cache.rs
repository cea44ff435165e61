//! One cache, with loaders that a test can hold up.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;

use leasehold::{Cache, CacheError, Client, Error};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::request::Row;

/// Where a slow loader waits. A peer runs one at a time.
#[derive(Default)]
struct Gate {
    reached: Notify,
    opened: Notify,
}

impl Gate {
    async fn pass(&self) {
        self.reached.notify_one();
        self.opened.notified().await;
    }
}

pub struct Rows {
    cache: Cache<String>,
    gate: Arc<Gate>,
}

impl Rows {
    pub fn new(client: &Client) -> Self {
        Self {
            cache: client.cache("rows"),
            gate: Arc::default(),
        }
    }

    pub async fn get(&self, key: &str) -> Result<Option<String>, Error> {
        self.cache.get(key).await
    }

    pub async fn insert(&self, row: Row) -> Result<(), Error> {
        let value = row.value.as_ref().expect("a value to insert");
        self.cache_for(&row).insert(&row.key, value).await
    }

    pub async fn invalidate(&self, key: &str) -> Result<(), Error> {
        self.cache.invalidate(key).await
    }

    pub async fn load(&self, row: Row, is_slow: bool) -> Result<Value, Error> {
        let loaded = Cell::new(false);
        let loader = || async {
            loaded.set(true);
            if is_slow {
                self.gate.pass().await;
            }
            Ok(row.value.clone())
        };
        let value = self.cache_for(&row).get_or_load(&row.key, loader).await;
        Ok(json!({ "value": value.map_err(cause)?, "loaded": loaded.get() }))
    }

    pub async fn refresh(&self, row: Row) -> Result<Option<String>, Error> {
        let (cache, gate) = (self.cache_for(&row), Arc::clone(&self.gate));
        let Row { key, value, .. } = row;
        let loader = || async move {
            gate.pass().await;
            Ok(value)
        };
        cache.get_or_refresh(&key, loader).await.map_err(cause)
    }

    pub async fn await_load(&self) {
        self.gate.reached.notified().await;
    }

    pub fn finish_load(&self) {
        self.gate.opened.notify_one();
    }

    fn cache_for(&self, row: &Row) -> Cache<String> {
        let cache = self.cache.clone().stale_for(row.stale_for);
        cache.ttl(row.fresh_for).absent_ttl(row.fresh_for)
    }
}

fn cause(error: CacheError<Infallible>) -> Error {
    match error {
        CacheError::Cache(error) => error,
        other => panic!("no loader fails, but got {other:?}"),
    }
}
