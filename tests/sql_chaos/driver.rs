//! What a loader does differently on each database. The benchmark of the fence shares this.

use sqlx::{AssertSqlSafe, MySql, MySqlConnection, PgConnection, Postgres, Row};

pub trait Driver: leasehold::sql::Database {
    /// Sends `sql` as it is, and gives the first value of the result.
    async fn ask(connection: &mut Self::Connection, sql: &str) -> sqlx::Result<Option<String>>;

    /// Lines of the file, as a piece for `write`.
    fn encode(lines: &[String]) -> String;

    /// Writes the pieces into `items`, and awaits `midway` after the first.
    async fn write(
        connection: &mut Self::Connection,
        pieces: &[String],
        midway: impl Future<Output = ()>,
    ) -> sqlx::Result<()>;
}

impl Driver for Postgres {
    async fn ask(connection: &mut PgConnection, sql: &str) -> sqlx::Result<Option<String>> {
        let statement = sqlx::raw_sql(AssertSqlSafe(sql));
        let rows = statement.fetch_all(connection).await?;
        rows.first().map_or(Ok(None), |it| it.try_get_unchecked(0))
    }

    fn encode(lines: &[String]) -> String {
        lines.iter().map(|line| format!("{line}\n")).collect()
    }

    async fn write(
        connection: &mut PgConnection,
        pieces: &[String],
        midway: impl Future<Output = ()>,
    ) -> sqlx::Result<()> {
        let start = connection.copy_in_raw("COPY items FROM STDIN (FORMAT csv)");
        let mut copy = start.await?;
        copy.send(pieces[0].as_bytes()).await?;
        midway.await;
        for piece in &pieces[1..] {
            copy.send(piece.as_bytes()).await?;
        }
        copy.finish().await.map(drop)
    }
}

impl Driver for MySql {
    async fn ask(connection: &mut MySqlConnection, sql: &str) -> sqlx::Result<Option<String>> {
        let statement = sqlx::raw_sql(AssertSqlSafe(sql));
        let rows = statement.fetch_all(connection).await?;
        rows.first().map_or(Ok(None), |it| it.try_get_unchecked(0))
    }

    fn encode(lines: &[String]) -> String {
        // No field has a quote or a comma in it.
        let row = |line: &String| format!("('{}')", line.replace(',', "','"));
        let rows = Vec::from_iter(lines.iter().map(row));
        format!("INSERT INTO items VALUES {}", rows.join(","))
    }

    async fn write(
        connection: &mut MySqlConnection,
        pieces: &[String],
        midway: impl Future<Output = ()>,
    ) -> sqlx::Result<()> {
        Self::ask(connection, &pieces[0]).await?;
        midway.await;
        for piece in &pieces[1..] {
            Self::ask(connection, piece).await?;
        }
        Ok(())
    }
}
