//! One connection to either database, which calls the fence as a program without `Fence` would.

use std::fmt::Debug;

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, Row};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{NoTls, SimpleQueryMessage};

pub const STALE: &str = "LH001";
pub const LEVELS: [&str; 4] = [
    "READ UNCOMMITTED",
    "READ COMMITTED",
    "REPEATABLE READ",
    "SERIALIZABLE",
];

pub type Outcome<T> = Result<T, Failure>;

#[derive(Debug, PartialEq)]
pub struct Failure {
    /// The SQLSTATE, or nothing if the connection broke.
    pub state: String,
    pub message: String,
}

impl Failure {
    pub fn is_disconnection(&self) -> bool {
        ["", "08P01", "08S01", "57P01", "70100"].contains(&&*self.state)
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let state = error.code().map_or("", |it| it.code()).to_owned();
        let message = format!("{error:?}");
        Self { state, message }
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let state = error.as_database_error().and_then(|it| it.code());
        let (state, message) = (state.unwrap_or_default().into(), error.to_string());
        Self { state, message }
    }
}

#[track_caller]
pub fn assert_state<T: Debug>(outcome: Outcome<T>, state: &str) {
    let is_expected = outcome.as_ref().is_err_and(|it| it.state == state);
    assert!(is_expected, "expected {state}, got {outcome:?}");
}

#[track_caller]
pub fn assert_evicted<T: Debug>(outcome: Outcome<T>) {
    let is_expected = outcome.as_ref().is_err_and(Failure::is_disconnection);
    assert!(is_expected, "expected a lost connection, got {outcome:?}");
}

#[track_caller]
pub fn assert_checkpoint(outcome: Outcome<Option<String>>, checkpoint: &str) {
    assert_eq!(outcome.unwrap().as_deref(), Some(checkpoint));
}

pub enum Session {
    Postgres(tokio_postgres::Client),
    MySql(MySqlConnection),
}

impl Session {
    pub async fn open(url: &str) -> Self {
        if url.starts_with("mysql:") {
            return Self::MySql(MySqlConnection::connect(url).await.unwrap());
        }
        let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
        tokio::spawn(connection);
        Self::Postgres(client)
    }

    /// The first column of every row that the statements give, with NULL as an empty string.
    pub async fn try_run(&mut self, sql: &str) -> Outcome<Vec<String>> {
        let mut values = Vec::new();
        match self {
            Self::Postgres(client) => {
                for message in client.simple_query(sql).await? {
                    if let SimpleQueryMessage::Row(row) = message {
                        values.push(row.get(0).unwrap_or_default().to_owned());
                    }
                }
            }
            Self::MySql(connection) => {
                let statements = sqlx::raw_sql(AssertSqlSafe(sql));
                for row in statements.fetch_all(connection).await? {
                    let value: Option<String> = row.get_unchecked(0);
                    values.push(value.unwrap_or_default());
                }
            }
        }
        Ok(values)
    }

    pub async fn run(&mut self, sql: &str) -> Vec<String> {
        (self.try_run(sql).await).unwrap_or_else(|failure| panic!("{sql:.200}: {failure:?}"))
    }

    pub async fn value(&mut self, sql: &str) -> String {
        self.run(sql).await.remove(0)
    }

    /// Calls a function of the fence with bound parameters. Only `save` takes the `checkpoint`.
    pub async fn call(
        &mut self,
        function: &str,
        name: Option<&str>,
        token: Option<i64>,
        checkpoint: Option<&str>,
    ) -> Outcome<Option<String>> {
        let count = if function == "save" { 3 } else { 2 };
        match self {
            Self::Postgres(client) => {
                let marks = ["$1", "$2", "$3"][..count].join(", ");
                let sql = format!("SELECT leasehold_{function}({marks})::text");
                let values: [(&(dyn ToSql + Sync), _); 3] = [
                    (&name, Type::TEXT),
                    (&token, Type::INT8),
                    (&checkpoint, Type::TEXT),
                ];
                let rows = client.query_typed(&sql, &values[..count]).await;
                if rows.is_err() {
                    // PostgreSQL sends an error before it rolls back. By its next answer, or the
                    // end of the connection, the call's locks are gone.
                    _ = client.batch_execute("").await;
                }
                Ok(rows?[0].get(0))
            }
            Self::MySql(connection) => {
                let marks = ["?"; 3][..count].join(", ");
                let sql = AssertSqlSafe(format!("CALL leasehold_{function}({marks})"));
                let mut call = sqlx::query(sql).bind(name).bind(token);
                if count == 3 {
                    call = call.bind(checkpoint);
                }
                let rows = call.fetch_all(connection).await?;
                Ok(rows.first().and_then(|row| row.get_unchecked(0)))
            }
        }
    }

    pub async fn raise(&mut self, name: &str, token: i64) -> Outcome<Option<String>> {
        self.call("raise", Some(name), Some(token), None).await
    }

    /// A raise that tries to evict, and soon gives up waiting.
    pub async fn raise_briefly(&mut self, name: &str, token: i64) -> Outcome<Option<String>> {
        let (before, after) = match self {
            Self::Postgres(_) => ("BEGIN; SET LOCAL lock_timeout = '300ms'", "COMMIT"),
            Self::MySql(_) => (
                "SET innodb_lock_wait_timeout = 1",
                "SET innodb_lock_wait_timeout = DEFAULT",
            ),
        };
        self.run(before).await;
        let outcome = self.raise(name, token).await;
        self.run(after).await;
        outcome
    }

    pub async fn check(&mut self, name: &str, token: i64) -> Outcome<()> {
        (self.call("check", Some(name), Some(token), None).await).map(drop)
    }

    pub async fn save(&mut self, name: &str, token: i64, checkpoint: &str) -> Outcome<()> {
        let saved = self.call("save", Some(name), Some(token), Some(checkpoint));
        saved.await.map(drop)
    }

    pub async fn begin_at(&mut self, level: &str) {
        let sql = match self {
            Self::Postgres(_) => format!("BEGIN ISOLATION LEVEL {level}"),
            Self::MySql(_) => format!("SET TRANSACTION ISOLATION LEVEL {level}; BEGIN"),
        };
        self.run(&sql).await;
    }

    pub async fn insert(&mut self, item: i32) -> Outcome<()> {
        let sql = format!("INSERT INTO items VALUES ({item})");
        self.try_run(&sql).await.map(drop)
    }

    /// Begins a checked transaction, and writes the item in it.
    pub async fn write(&mut self, name: &str, token: i64, item: i32) {
        self.run("BEGIN").await;
        self.check(name, token).await.unwrap();
        self.insert(item).await.unwrap();
    }

    pub async fn commit(&mut self) -> Outcome<()> {
        self.try_run("COMMIT").await.map(drop)
    }
}
