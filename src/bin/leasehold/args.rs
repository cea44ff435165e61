//! The command line.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::exit;
use crate::server::ServerOptions;
use crate::text::{self, parse_time};

/// Runs a command under a lock on Redis, and shows who holds what.
#[derive(Parser)]
#[command(name = "leasehold", version)]
pub struct Args {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub server: ServerOptions,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command while holding a lock
    #[command(after_help = RUN_NOTES)]
    Run(RunArgs),
    /// Show who holds a lock and who waits for it
    Status {
        /// The lock's name
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the locks that are held or waited for
    List {
        /// Which names, with *, ? and [a-z] as in Redis
        #[arg(default_value = "*")]
        pattern: String,
        #[command(flatten)]
        format: Format,
    },
    /// Take one grant from its holder, and serve the next waiter
    Break {
        /// The lock's name
        name: String,
        /// The grant's token, as `status` shows it
        #[arg(long, value_name = "N")]
        token: u64,
    },
    /// Check that every server is fit to keep locks
    Doctor {
        #[command(flatten)]
        format: Format,
    },
    /// Print the script that installs the fence in a database
    Sql {
        /// Which database. mysql also serves MariaDB
        database: DatabaseKind,
    },
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub enum DatabaseKind {
    #[value(alias = "postgresql")]
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
}

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

const RUN_NOTES: &str = "\
A TIME is like 500ms, 30s or 1h30m. A bare number is seconds.

The command gets LEASEHOLD_NAME and LEASEHOLD_FENCING_TOKEN. If the lock is lost, its process group
gets SIGTERM, then SIGKILL.

The exit status is the command's, or else:
  75        the lock is busy, or the wait timed out
  69        the server is unreachable, or refuses
  74        the lock was lost
  2         bad usage
  71        the operating system refused something
  126, 127  the command cannot be run, or is not found";

#[derive(clap::Args)]
pub struct RunArgs {
    /// The lock's name
    pub name: String,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,

    /// Give up after waiting this long [default: wait for ever]
    #[arg(short, long, visible_alias = "timeout", value_name = "TIME", value_parser = parse_time)]
    pub wait: Option<Duration>,
    /// Give up at once if the lock is busy
    #[arg(short, long, visible_alias = "nonblock", conflicts_with = "wait")]
    pub no_wait: bool,
    /// The exit status for giving up
    #[arg(short = 'E', long, value_name = "N", default_value_t = exit::BUSY)]
    pub conflict_exit_code: u8,

    /// Hold a read-write lock as a reader, beside other readers
    #[arg(short, long, group = "kind")]
    pub shared: bool,
    /// Hold a read-write lock as its writer
    #[arg(short = 'x', long, group = "kind")]
    pub exclusive: bool,
    /// Hold one permit of a semaphore that has N
    #[arg(long, value_name = "N", group = "kind", value_parser = clap::value_parser!(u32).range(1..))]
    pub permits: Option<u32>,

    /// How long the lock outlives a holder that dies
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "10s")]
    pub ttl: Duration,
    /// How long before the lock expires the job is told to stop [default: a tenth of the TTL]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    grace: Option<Duration>,
    /// Stop the job this long after the grant
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub max_hold: Option<Duration>,
    /// Keep the lock this long after the grant, even if the job ends sooner
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub min_hold: Option<Duration>,
    /// Text that `status` shows beside the host and pid
    #[arg(long, value_name = "TEXT", env = "LEASEHOLD_LABEL")]
    pub label: Option<String>,
}

impl RunArgs {
    pub fn grace(&self) -> Duration {
        self.grace.unwrap_or(self.ttl / 10)
    }

    /// How long to wait, if there is a limit.
    pub fn timeout(&self) -> Option<Duration> {
        self.wait.or(self.no_wait.then_some(Duration::ZERO))
    }
}

impl Args {
    /// Reads this process's arguments, or exits with help or a usage error.
    pub fn read() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            // The message quotes the argument, which may be a URL in the wrong place.
            let mut message = error.to_string();
            for argument in std::env::args_os() {
                if let Some((_, rest)) = argument.to_string_lossy().split_once("://")
                    && (rest.contains('@') || rest.contains("pass="))
                {
                    message = message.replace(rest, "***");
                }
            }
            message.lines().for_each(text::to_stderr);
            std::process::exit(exit::USAGE.into())
        })
    }
}
