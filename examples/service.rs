//! A web shop that runs as any number of instances.
//!
//! It sells stock under a lock per item, runs one background job on whichever instance is leader,
//! shows its locks' metrics to Prometheus, and shuts down gracefully on Ctrl-C or SIGTERM. A SQLite
//! file stands in for the shared database.
//!
//! ```text
//! cargo run --features metrics --example service -- shop.db --listen 127.0.0.1:3001 &
//! cargo run --features metrics --example service -- shop.db --listen 127.0.0.1:3002 &
//! curl -X POST 127.0.0.1:3001/buy/teapot
//! curl 127.0.0.1:3001/metrics
//! ```

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use clap::Parser;
use leasehold::{Client, ErrorKind, Lease};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use rusqlite::{Connection, OptionalExtension};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

/// How long a buyer waits in line for an item.
const PATIENCE: Duration = Duration::from_secs(20);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

// Each table that a lock protects keeps the highest token that it has seen.
const SCHEMA: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, units INTEGER, token INTEGER);
    CREATE TABLE IF NOT EXISTS reports (units INTEGER, token INTEGER);
    INSERT OR IGNORE INTO stock VALUES ('teapot', 20, 0), ('kettle', 20, 0);
    COMMIT;";

/// Runs one instance of the shop.
#[derive(Parser)]
struct Args {
    /// The SQLite file that all instances share
    database: PathBuf,
    /// The address to serve on
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The server that keeps the locks
    #[arg(
        long,
        env = "REDIS_URL",
        hide_env_values = true,
        default_value = "redis://127.0.0.1"
    )]
    redis_url: String,
}

/// The service's state. All clones of a `Client` share its connections and its thread.
#[derive(Clone)]
struct Shop {
    locks: Client,
    db: Database,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_ansi(false).init();
    let metrics = record_metrics()?;

    let shop = Shop {
        // Lazy, so that the service can start while Redis is down.
        locks: Client::builder(&args.redis_url)
            .prefix("shop:")
            .connect_lazy()?,
        db: Database::open(&args.database)?,
    };
    let app = Router::new()
        .route("/buy/{item}", post(buy))
        .route("/health", get(health))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(shop.clone());

    let stop = stop_on_signal()?;
    let listener = TcpListener::bind(args.listen).await?;
    info!("listening on {}", listener.local_addr()?);

    // Stopping drops the `lead` future. That releases the leader's lock, or leaves the line for it.
    let (served, _) = tokio::join!(
        axum::serve(listener, app).with_graceful_shutdown(stop.clone().cancelled_owned()),
        stop.run_until_cancelled(lead(&shop)),
    );
    // Last, because it ends every lease, and purchases under way needed theirs.
    shop.locks.shutdown().await;
    Ok(served?)
}

async fn buy(State(shop): State<Shop>, Path(item): Path<String>) -> Result<Response, Failure> {
    let mutex = shop.locks.mutex(format!("item:{item}"));
    let guard = mutex.lock_timeout(PATIENCE).await?;
    Ok(guard.run(|lease| sell(&shop.db, item, lease)).await??)
}

/// Reads the stock, takes payment and writes the stock back: a race, but for the lock.
async fn sell(db: &Database, item: String, lease: Lease) -> Result<Response> {
    let token = i64::try_from(lease.fencing_token())?;

    // Storing the token with the read stops an earlier holder from writing after it.
    let read = "UPDATE stock SET token = max(token, ?2) WHERE item = ?1 RETURNING units";
    let left = match db.query(read, (item.clone(), token)).await? {
        None => return Ok((StatusCode::NOT_FOUND, "no such item\n").into_response()),
        Some(0) => return Ok((StatusCode::GONE, "sold out\n").into_response()),
        Some(units) => units - 1,
    };

    authorize_payment().await;

    let write = "UPDATE stock SET units = ?3 WHERE item = ?1 AND token = ?2 RETURNING units";
    Ok(match db.query(write, (item, token, left)).await? {
        Some(left) => format!("sold, {left} left\n").into_response(),
        None => (StatusCode::CONFLICT, "overtaken by another buyer\n").into_response(),
    })
}

/// Stands in for a call to another service, which no database transaction could cover.
async fn authorize_payment() {
    sleep(Duration::from_millis(20)).await;
}

async fn health(State(shop): State<Shop>) -> Result<&'static str, Failure> {
    shop.locks.ping().await?;
    Ok("ok\n")
}

/// Runs the job whenever this instance is leader, which is whenever it holds the lock.
async fn lead(shop: &Shop) {
    let leader = shop.locks.mutex("leader");
    loop {
        match leader.run(|lease| report_stock(&shop.db, lease)).await {
            Ok(Err(error)) => warn!("the job failed: {error:#}"),
            Err(error) => warn!("not leading: {error}"),
        }
        sleep(REPORT_INTERVAL).await;
    }
}

/// The background job: records the total stock at every interval.
async fn report_stock(db: &Database, lease: Lease) -> Result<Infallible> {
    let token = i64::try_from(lease.fencing_token())?;
    info!("leading with token {token}");
    let report = "
        INSERT INTO reports SELECT (SELECT sum(units) FROM stock), ?1
        WHERE NOT EXISTS (SELECT * FROM reports WHERE token > ?1)
        RETURNING units";
    loop {
        let accepted = db.query(report, [token]).await?.is_some();
        ensure!(accepted, "the database refused token {token}");
        sleep(REPORT_INTERVAL).await;
    }
}

/// With its `metrics` feature, leasehold reports to whichever recorder is installed.
fn record_metrics() -> Result<PrometheusHandle> {
    let seconds = [0.001, 0.01, 0.1, 1.0, 3.0, 10.0, 60.0];
    let metrics = PrometheusBuilder::new()
        .set_buckets(&seconds)?
        .install_recorder()?;
    // The recorder keeps every sample until it is scraped or tidied.
    let to_tidy = metrics.clone();
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(5)).await;
            to_tidy.run_upkeep();
        }
    });
    Ok(metrics)
}

fn stop_on_signal() -> Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        info!("shutting down");
        trigger.cancel();
    });
    Ok(stop)
}

/// A failed request. The error's kind picks the status; its text is for the log.
struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        warn!("a request failed: {:#}", self.0);
        match self.0.downcast_ref().map(leasehold::Error::kind) {
            Some(ErrorKind::InvalidInput) => StatusCode::BAD_REQUEST,
            Some(ErrorKind::Timeout | ErrorKind::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
            // This includes `Lost`, after which the sale may or may not have been written.
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
        .into_response()
    }
}

#[derive(Clone)]
struct Database(Arc<Mutex<Connection>>);

impl Database {
    fn open(path: &std::path::Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// Runs a statement that returns at most one number, off the runtime's threads.
    async fn query(
        &self,
        sql: &'static str,
        params: impl rusqlite::Params + Send + 'static,
    ) -> Result<Option<i64>> {
        let connection = Arc::clone(&self.0);
        tokio::task::spawn_blocking(move || {
            let connection = connection.lock().map_err(|error| anyhow!("{error}"))?;
            Ok(connection
                .query_one(sql, params, |row| row.get(0))
                .optional()?)
        })
        .await?
    }
}
