//! A product catalogue that counts its database queries, with and without the cache.
//!
//! `/uncached` always asks the database. `/cached` asks through a `Cache` that every instance shares.
//! `/stats` gives this instance's queries, in all and by the second in which they began.
//!
//! ```text
//! cargo run --example catalog --features cache -- --ttl 20 &
//! ask() { curl --no-progress-meter -Z --parallel-immediate --parallel-max 200 "127.0.0.1:3000/$1" >/dev/null; }
//! stats() { curl -X DELETE 127.0.0.1:3000/stats; }     # prints them, and starts again
//!
//! # Breakdown: 200 requests for one product.
//! ask 'uncached/1?n=[1-200]'; stats                     # 200 queries
//! ask 'cached/1?n=[1-200]'; stats                       # 1
//!
//! # Penetration: 200 requests for a product that does not exist.
//! ask 'uncached/0?n=[1-200]'; stats                     # 200
//! ask 'cached/0?n=[1-200]'; stats                       # 1
//!
//! # Avalanche: 200 products that were loaded together, and stay in demand. Their reloads are spread
//! # over the last half of the TTL. Start it with `--jitter 0` to see them all come at once.
//! ask 'cached/[101-300]'; for _ in $(seq 21); do sleep 1; ask 'cached/[101-300]'; done; stats
//! ```

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use clap::Parser;
use leasehold::{Cache, CacheError, Client};
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tracing::{info, warn};

/// Stands in for the joins and the network of a real database.
const QUERY_TIME: Duration = Duration::from_millis(100);

const SCHEMA: &str = "
    CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER);
    WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 1000)
    INSERT INTO products SELECT id, 'Teapot no. ' || id, 1000 + id FROM ids;";

/// Runs one instance of the catalogue, whose products are numbered 1 to 1000.
#[derive(Parser)]
struct Args {
    /// The address to serve on
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The seconds for which a product is cached
    #[arg(long, default_value_t = 60)]
    ttl: u64,
    /// The most that is taken off a TTL, as a fraction of it
    #[arg(long, default_value_t = 0.5)]
    jitter: f64,
    /// The server that keeps the cache
    #[arg(
        long,
        env = "REDIS_URL",
        hide_env_values = true,
        default_value = "redis://127.0.0.1"
    )]
    redis_url: String,
}

#[derive(Serialize, Deserialize)]
struct Product {
    name: String,
    cents: u32,
}

struct Catalog {
    products: Cache<Product>,
    db: Database,
}

type Answer = Result<Json<Product>, StatusCode>;

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_ansi(false).init();

    let client = Client::builder(&args.redis_url).prefix("catalog:");
    let products = (client.connect().await?.cache("products"))
        .ttl(Duration::from_secs(args.ttl))
        .jitter(args.jitter)
        .load_timeout(Duration::from_secs(10));
    // Settings are checked by each call, so this one finds a bad flag before a customer does.
    products.get("1").await?;

    let db = Database::open()?;
    let app = Router::new()
        .route("/uncached/{id}", get(uncached))
        .route("/cached/{id}", get(cached))
        .route("/stats", get(stats).delete(reset_stats))
        .with_state(Arc::new(Catalog { products, db }));
    let listener = TcpListener::bind(args.listen).await?;
    info!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

async fn uncached(State(catalog): State<Arc<Catalog>>, Path(id): Path<u32>) -> Answer {
    let found = catalog.db.find(id).await;
    respond(found.map_err(|error| CacheError::Load(error.into())))
}

async fn cached(State(catalog): State<Arc<Catalog>>, Path(id): Path<u32>) -> Answer {
    let Catalog { products, db } = &*catalog;
    respond(products.get_or_load(&id.to_string(), || db.find(id)).await)
}

fn respond(found: Result<Option<Product>, CacheError<rusqlite::Error>>) -> Answer {
    match found.inspect_err(|error| warn!("a request failed: {error}")) {
        Ok(product) => product.map(Json).ok_or(StatusCode::NOT_FOUND),
        Err(CacheError::Load(_)) => Err(StatusCode::INTERNAL_SERVER_ERROR),
        Err(_) => Err(StatusCode::SERVICE_UNAVAILABLE),
    }
}

async fn stats(State(catalog): State<Arc<Catalog>>) -> Json<Stats> {
    Json(catalog.db.stats.lock().await.clone())
}

async fn reset_stats(State(catalog): State<Arc<Catalog>>) -> Json<Stats> {
    Json(std::mem::take(&mut *catalog.db.stats.lock().await))
}

#[derive(Clone, Default, Serialize)]
struct Stats {
    queries: u64,
    /// By the seconds since the first of them.
    by_second: BTreeMap<u64, u64>,
    #[serde(skip)]
    first: Option<Instant>,
}

struct Database {
    connection: Mutex<Connection>,
    stats: Mutex<Stats>,
}

impl Database {
    fn open() -> rusqlite::Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self {
            connection: Mutex::new(connection),
            stats: Mutex::default(),
        })
    }

    async fn find(&self, id: u32) -> rusqlite::Result<Option<Product>> {
        self.count_query().await;
        tokio::time::sleep(QUERY_TIME).await;
        let sql = "SELECT name, cents FROM products WHERE id = ?1";
        let row = (self.connection.lock().await).query_one(sql, [id], |row| row.try_into());
        Ok(row.optional()?.map(|(name, cents)| Product { name, cents }))
    }

    async fn count_query(&self) {
        let mut stats = self.stats.lock().await;
        let second = stats.first.get_or_insert_with(Instant::now).elapsed();
        *stats.by_second.entry(second.as_secs()).or_default() += 1;
        stats.queries += 1;
    }
}
