//! A database for one test, on a server that all the tests share.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use leasehold::sql::{MYSQL, POSTGRES};
use tokio::task::JoinHandle;

use crate::databases::{MySql, PgBouncer, Postgres};
use crate::session::{Outcome, STALE, Session};
use crate::support::{ms, promptly, secs};

/// A test that takes this long waits for a lock that will never go.
pub const LIMIT: Duration = secs(90);

pub static POSTGRES_SERVER: LazyLock<Postgres> =
    LazyLock::new(|| Postgres::start_with(&["--fsync=off", "--max_connections=400"]));

pub static MYSQL_SERVER: LazyLock<MySql> = LazyLock::new(|| {
    MySql::start_with(&[
        "--innodb-flush-log-at-trx-commit=0",
        "--sync-binlog=0",
        "--max-connections=400",
    ])
});

/// It starts with the table `items (id)`, and without the fence.
pub struct Db {
    pub name: String,
    route: Route,
}

enum Route {
    Postgres,
    PgBouncer(PgBouncer),
    MySql,
}

impl Db {
    pub async fn postgres() -> Self {
        Self::create(Route::Postgres, &POSTGRES_SERVER.url("admin")).await
    }

    pub async fn pgbouncer() -> Self {
        let route = Route::PgBouncer(PgBouncer::start(&POSTGRES_SERVER, 20));
        Self::create(route, &POSTGRES_SERVER.url("admin")).await
    }

    pub async fn mysql() -> Self {
        Self::create(Route::MySql, &MYSQL_SERVER.url("admin")).await
    }

    async fn create(route: Route, admin_url: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("db{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let db = Self { name, route };
        let (name, mut admin) = (&db.name, Session::open(admin_url).await);
        admin.run(&format!("CREATE DATABASE {name}")).await;
        let rights = match db.is_mysql() {
            true => format!("GRANT ALL ON {name}.* TO loader, stranger"),
            false => format!(
                "GRANT CREATE ON DATABASE {name} TO loader, stranger;
                 GRANT CREATE ON SCHEMA public TO loader, stranger"
            ),
        };
        let table =
            "CREATE TABLE items (id INT PRIMARY KEY); GRANT ALL ON items TO loader, stranger";
        let mut admin = db.session("admin").await;
        admin.run(&format!("{rights}; {table}")).await;
        db
    }

    /// Another database on the same server.
    pub async fn sibling(&self) -> Self {
        match self.route {
            Route::Postgres => Self::postgres().await,
            Route::PgBouncer(_) => Self::pgbouncer().await,
            Route::MySql => Self::mysql().await,
        }
    }

    pub fn is_mysql(&self) -> bool {
        matches!(self.route, Route::MySql)
    }

    /// The one that applies to this database.
    pub fn pick<T>(&self, postgres: T, mysql: T) -> T {
        if self.is_mysql() { mysql } else { postgres }
    }

    pub fn script(&self) -> &'static str {
        self.pick(POSTGRES, MYSQL)
    }

    pub fn url(&self, user: &str) -> String {
        let url = match &self.route {
            Route::Postgres => POSTGRES_SERVER.url(user),
            Route::PgBouncer(pooler) => pooler.url(user),
            Route::MySql => MYSQL_SERVER.url(user),
        };
        format!("{}{}", url.strip_suffix("app").unwrap(), self.name)
    }

    pub async fn session(&self, user: &str) -> Session {
        Session::open(&self.url(user)).await
    }

    pub async fn loader(&self) -> Session {
        self.session("loader").await
    }

    /// Installs the fence as `loader`, lets `stranger` use it, and gives a session of `loader`.
    pub async fn install(&self) -> Session {
        self.install_script(self.script()).await
    }

    /// The same, but a raise spares transactions for `seconds`, so that a test can act meanwhile.
    pub async fn install_with_moment(&self, seconds: u32) -> Session {
        let (usual, longer) = self.pick(
            ("'100ms'", format!("'{seconds}s'")),
            ("100000 MICROSECOND", format!("{seconds} SECOND")),
        );
        assert_eq!(self.script().matches(usual).count(), 1);
        let script = self.script().replace(usual, &longer);
        self.install_script(&script).await
    }

    async fn install_script(&self, script: &str) -> Session {
        let mut loader = self.loader().await;
        loader.run(script).await;
        if !self.is_mysql() {
            let tables = "leasehold_fences, leasehold_checkpoints";
            let grant = format!("GRANT SELECT, INSERT, UPDATE ON {tables} TO stranger");
            loader.run(&grant).await;
        }
        loader
    }

    /// A session of `loader` in a checked transaction that has written the item.
    pub async fn writer(&self, name: &str, token: i64, item: i32) -> Session {
        let mut session = self.loader().await;
        session.write(name, token, item).await;
        session
    }

    pub async fn spawn_raise(
        &self,
        user: &str,
        name: &'static str,
        token: i64,
    ) -> JoinHandle<Outcome<Option<String>>> {
        let mut session = self.session(user).await;
        tokio::spawn(async move { session.raise(name, token).await })
    }

    /// Waits until a raise has started to replace this token.
    pub async fn turns_away(&self, name: &str, token: i64) {
        let mut probe = self.loader().await;
        let refused = async || probe.check(name, token).await.err();
        assert_eq!(until("a check to fail", refused).await.state, STALE);
    }

    /// Waits until `count` statements that start with this text are running.
    pub async fn runs(&self, start: &str, count: usize) {
        let running = self.pick(
            "pg_stat_activity WHERE datname = current_database() AND state = 'active' AND query",
            "information_schema.processlist WHERE db = DATABASE() AND info",
        );
        let sql = format!("SELECT count(*) FROM {running} LIKE '{start}%'");
        let mut admin = self.session("admin").await;
        let seen = async || (admin.value(&sql).await == count.to_string()).then_some(());
        until(&format!("{count} of {start:?}"), seen).await;
    }

    /// A statement that outlasts any test.
    pub fn endless(&self) -> &'static str {
        self.pick("SELECT pg_sleep(600)", "SELECT SLEEP(600)")
    }

    /// The committed ones.
    pub async fn items(&self) -> Vec<i32> {
        let mut admin = self.session("admin").await;
        let ids = admin.run("SELECT id FROM items ORDER BY id").await;
        ids.iter().map(|id| id.parse().unwrap()).collect()
    }
}

/// Asks until there is an answer.
pub async fn until<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    promptly(what, async {
        loop {
            match ask().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(ms(5)).await,
            }
        }
    })
    .await
}
