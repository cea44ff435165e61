//! A long database load under a short lease, with a crash part-way.
//!
//! Three worker processes compete to load rows into SQLite under a 1 s TTL. The load takes several
//! TTLs and blocks its thread throughout. The first holder is killed, the next one takes over, and
//! the database shows that every row was loaded exactly once.
//!
//! Run it with `scripts/demo`. It uses the server at `REDIS_URL`, or else starts a private one.
//! [`work`] and [`load`] are the part to copy; the rest stages the crash.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, process, thread};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use leasehold::testing::Server;
use leasehold::{Client, ErrorKind, Lease};
use rusqlite::Connection;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio_stream::wrappers::LinesStream;
use tokio_stream::{StreamExt, StreamMap};

const TTL: Duration = Duration::from_secs(1);
const ROWS: u32 = 10_000;
const BATCH: u32 = 1_000;
const KILL_AFTER: u32 = 4_000;
const WORKERS: [&str; 3] = ["worker 1", "worker 2", "worker 3"];

// `records` has no unique index, so that a row loaded twice would show in the final check.
const SCHEMA: &str = "
    CREATE TABLE records (id INTEGER NOT NULL, token INTEGER NOT NULL);
    CREATE TABLE job (token INTEGER NOT NULL, loaded INTEGER NOT NULL);
    INSERT INTO job VALUES (0, 0);";

/// Loads a database from three competing processes, and kills the first to get the lock.
#[derive(Parser)]
struct Args {
    /// The SQLite file to create [default: a temporary one]
    #[arg(long)]
    database: Option<PathBuf>,
    /// Be one of the workers, competing for the lock of this name
    #[arg(long, value_name = "NAME", requires = "database", hide = true)]
    worker: Option<String>,
}

// One thread, which the load blocks. Renewal runs on the client's own thread, and goes on.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    match (args.database, args.worker) {
        (Some(database), Some(name)) => work(&database, &name).await,
        (Some(database), None) => demo(&database).await,
        (None, _) => demo(&tempfile::tempdir()?.path().join("load.db")).await,
    }
}

/// Takes turns at the load until it is complete.
async fn work(database: &Path, name: &str) -> Result<()> {
    let mut db = Connection::open(database)?;
    let client = Client::connect(&env::var("REDIS_URL")?).await?;
    let mutex = client.mutex(name).ttl(TTL);
    loop {
        println!("asks for the lock");
        match mutex.run(|lease| async { load(&mut db, lease) }).await {
            Ok(outcome) => return outcome,
            Err(error) if error.kind() == ErrorKind::Lost => println!("{error}"),
            Err(error) => return Err(error.into()),
        }
    }
}

/// Loads the rows that earlier holders left, a batch to a transaction.
fn load(db: &mut Connection, lease: Lease) -> Result<()> {
    let token = i64::try_from(lease.fencing_token())?;

    // Storing the token shuts out every earlier holder, so the progress read with it is final.
    let mut loaded: u32 = db
        .query_one(
            "UPDATE job SET token = max(token, ?1) RETURNING loaded",
            [token],
            |row| row.get(0),
        )
        .context("cannot store the token")?;
    println!(
        "holds the lock with token {token}: {} rows to go",
        ROWS - loaded
    );

    while loaded < ROWS {
        let batch = extract(loaded);
        // This check only saves wasted work: the process could be paused right after it.
        ensure!(lease.is_held(), "the lease is lost");

        // This one keeps the data safe, because it commits or fails together with the rows.
        let transaction = db.transaction()?;
        let accepted = transaction.execute(
            "UPDATE job SET loaded = loaded + ?1 WHERE token = ?2",
            (BATCH, token),
        )?;
        ensure!(accepted == 1, "the database refused token {token}");
        for id in batch {
            transaction
                .prepare_cached("INSERT INTO records VALUES (?1, ?2)")?
                .execute((id, token))?;
        }
        transaction.commit()?;

        loaded += BATCH;
        println!("{}", progress(loaded));
    }
    Ok(())
}

/// Stands in for a slow, blocking source of rows.
fn extract(first: u32) -> impl Iterator<Item = u32> {
    thread::sleep(TTL / 2);
    first..first + BATCH
}

fn progress(loaded: u32) -> String {
    format!("commits: {loaded} of {ROWS} rows are in")
}

async fn demo(database: &Path) -> Result<()> {
    let private_server;
    let url = match env::var("REDIS_URL") {
        Ok(url) => url,
        Err(_) => {
            private_server = Server::start()?;
            println!("Started a private server at {}.", private_server.url());
            private_server.url()
        }
    };
    // A bad URL should be one error here, not three from the workers.
    Client::connect(&url).await?;
    let db = Connection::open(database)?;
    db.execute_batch(SCHEMA)
        .with_context(|| format!("cannot set up a new database in {}", database.display()))?;

    println!("Three workers compete to load {ROWS} rows. The lock's TTL is {TTL:?}.\n");
    run_workers(&url, database).await?;
    check(&db)
}

/// Prints what the workers say as a timeline, and kills the one that commits row [`KILL_AFTER`].
async fn run_workers(url: &str, database: &Path) -> Result<()> {
    let start = Instant::now();
    let report = |worker: usize, event: &str| {
        let seconds = start.elapsed().as_secs_f64();
        println!("{seconds:6.2} s  {}  {event}", WORKERS[worker]);
    };

    let mut children = Vec::new();
    let mut events = StreamMap::new();
    for worker in 0..WORKERS.len() {
        let mut child = Command::new(env::current_exe()?)
            .args(["--worker", &format!("long-load-{}", process::id())])
            .arg("--database")
            .arg(database)
            .env("REDIS_URL", url)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let stdout = BufReader::new(child.stdout.take().context("no pipe")?);
        events.insert(worker, LinesStream::new(stdout.lines()));
        children.push(child);
    }

    let mut killed = None;
    while let Some((worker, event)) = events.next().await {
        let event = event?;
        report(worker, &event);
        if event == progress(KILL_AFTER) {
            children[worker].kill().await?;
            report(worker, "is KILLED with SIGKILL, and so releases nothing");
            killed = Some(worker);
        }
    }

    for (worker, child) in children.iter_mut().enumerate() {
        let status = child.wait().await?;
        ensure!(
            status.success() || killed == Some(worker),
            "{} failed ({status})",
            WORKERS[worker]
        );
    }
    Ok(())
}

/// Asks the database, not the workers, what was loaded.
fn check(db: &Connection) -> Result<()> {
    println!("\nThe database holds:");
    let mut spans =
        db.prepare("SELECT min(id), max(id), token FROM records GROUP BY token ORDER BY token")?;
    for span in spans.query_map([], |row| <(u32, u32, i64)>::try_from(row))? {
        let (first, last, token) = span?;
        println!("  rows {first:4} to {last:4}, written with token {token}");
    }

    let (total, distinct): (u32, u32) = db.query_one(
        "SELECT count(*), count(DISTINCT id) FROM records",
        [],
        |row| row.try_into(),
    )?;
    ensure!(
        (total, distinct) == (ROWS, ROWS),
        "expected {ROWS} different rows, but found {distinct} among {total}"
    );
    println!("Each of the {ROWS} rows was loaded exactly once.");
    Ok(())
}
