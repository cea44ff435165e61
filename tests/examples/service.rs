//! The web shop.

use futures_util::future::join_all;
use leasehold::Client;
use leasehold::testing::Server;
use rusqlite::Connection;
use rustix::process::Signal;
use tempfile::NamedTempFile;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::program::{Program, example, keys, wait_for};

/// What the instances share.
struct Shop {
    redis: Server,
    database: NamedTempFile,
}

impl Shop {
    fn new() -> Self {
        Self {
            redis: Server::start().unwrap(),
            database: NamedTempFile::new().unwrap(),
        }
    }

    async fn start_instance(&self) -> Instance {
        let program = Program::start(
            example("service")
                .env("REDIS_URL", self.redis.url())
                .args(["--listen", "127.0.0.1:0"])
                .arg(self.database.path()),
        );
        let address = program.says("listening on ").await;
        Instance { program, address }
    }

    fn query(&self, sql: &str) -> Vec<i64> {
        let db = Connection::open(&self.database).unwrap();
        let mut statement = db.prepare(sql).unwrap();
        let rows = statement.query_map([], |row| row.get(0)).unwrap();
        rows.map(Result::unwrap).collect()
    }

    async fn has_a_report_from(&self, leader: i64) {
        wait_for("the leader's report", async || {
            self.query("SELECT token FROM reports")
                .contains(&leader)
                .then_some(())
        })
        .await;
    }

    async fn has_a_waiter_for(&self, name: &str) {
        let queue = format!("shop:leasehold:queue:*:{name}");
        wait_for("a waiter", async || keys(&self.redis, &queue).pop()).await;
    }
}

struct Instance {
    program: Program,
    address: String,
}

impl Instance {
    /// Sends a request at once. The handle gives the status of the response.
    fn request(&self, method: &str, path: &str) -> JoinHandle<u16> {
        let url = format!("http://{}{path}", self.address);
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(url)
            .body("")
            .unwrap();
        let config = ureq::config::Config::builder()
            .http_status_as_error(false)
            .proxy(None);
        let agent = config.build().new_agent();
        spawn_blocking(move || agent.run(request).unwrap().status().as_u16())
    }

    fn buy(&self, item: &str) -> JoinHandle<u16> {
        self.request("POST", &format!("/buy/{item}"))
    }

    /// Waits until it is leader, and returns its token.
    async fn leads(&self) -> i64 {
        self.program
            .says("leading with token ")
            .await
            .parse()
            .unwrap()
    }
}

#[tokio::test]
async fn two_instances_sell_exactly_the_stock_to_concurrent_buyers() {
    let shop = Shop::new();
    let instances = [shop.start_instance().await, shop.start_instance().await];

    let buyers = |item| join_all((0..30).map(|buyer| instances[buyer % 2].buy(item)));
    let (teapots, kettles) = tokio::join!(buyers("teapot"), buyers("kettle"));

    for answers in [teapots, kettles] {
        let mut statuses: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
        statuses.sort_unstable();
        // Without the lock the fence would still stop overselling, but by answering 409.
        assert_eq!(statuses, [vec![200; 20], vec![410; 10]].concat());
    }
    assert_eq!(shop.query("SELECT units FROM stock"), [0, 0]);
}

#[tokio::test]
async fn prometheus_can_scrape_the_locks() {
    let shop = Shop::new();
    let instance = shop.start_instance().await;
    instance.leads().await;
    assert_eq!(instance.buy("teapot").await.unwrap(), 200);

    let url = format!("http://{}/metrics", instance.address);
    let agent = ureq::config::Config::builder()
        .proxy(None)
        .build()
        .new_agent();
    let page = agent
        .get(url)
        .call()
        .unwrap()
        .into_body()
        .read_to_string()
        .unwrap();

    for line in [
        r#"leasehold_locks_held{kind="mutex"} 1"#,
        r#"leasehold_wait_seconds_count{kind="mutex",outcome="granted"} 2"#,
        r#"leasehold_hold_seconds_count{kind="mutex"} 1"#,
    ] {
        assert!(page.lines().any(|found| found == line), "{line}\n{page}");
    }
}

#[tokio::test]
async fn one_instance_leads_until_it_stops_and_then_the_other_does() {
    let shop = Shop::new();
    let mut first = shop.start_instance().await;
    let first_token = first.leads().await;
    let second = shop.start_instance().await;
    shop.has_a_waiter_for("leader").await;
    shop.has_a_report_from(first_token).await;
    assert!(!second.program.output().contains("leading"));

    first.program.signal(Signal::TERM);
    first.program.succeeds().await;

    let second_token = second.leads().await;
    shop.has_a_report_from(second_token).await;
    let mut leaders = shop.query("SELECT token FROM reports ORDER BY rowid");
    leaders.dedup();
    assert_eq!(leaders, [first_token, second_token]);
}

#[tokio::test]
async fn shutdown_finishes_the_purchase_under_way_and_leaves_no_lock() {
    let shop = Shop::new();
    let mut instance = shop.start_instance().await;
    instance.leads().await;
    let client = Client::builder(shop.redis.url())
        .prefix("shop:")
        .connect()
        .await
        .unwrap();
    let in_the_way = client.mutex("item:teapot").lock().await.unwrap();
    let purchase = instance.buy("teapot");
    shop.has_a_waiter_for("item:teapot").await;

    instance.program.signal(Signal::TERM);
    instance.program.says("shutting down").await;
    in_the_way.release().await.unwrap();

    assert_eq!(purchase.await.unwrap(), 200);
    instance.program.succeeds().await;
    assert_eq!(keys(&shop.redis, "shop:leader"), [""; 0]);
    assert_eq!(keys(&shop.redis, "shop:item:*"), [""; 0]);
}

#[tokio::test]
async fn the_database_refuses_a_sale_and_a_report_once_it_has_seen_a_later_token() {
    let shop = Shop::new();
    let instance = shop.start_instance().await;

    shop.query("UPDATE stock SET token = 1 << 53");
    shop.query("INSERT INTO reports VALUES (40, 1 << 53)");

    assert_eq!(instance.buy("teapot").await.unwrap(), 409);
    assert_eq!(shop.query("SELECT units FROM stock"), [20, 20]);
    instance.program.says("the database refused token").await;
    assert_eq!(
        shop.query("SELECT token FROM reports ORDER BY rowid").pop(),
        Some(1 << 53)
    );
}

#[tokio::test]
async fn an_instance_starts_while_redis_is_down_and_sells_once_it_is_back() {
    let mut shop = Shop::new();
    shop.redis.kill().unwrap();
    let instance = shop.start_instance().await;
    assert_eq!(instance.request("GET", "/health").await.unwrap(), 503);

    shop.redis.restart().unwrap();

    assert_eq!(instance.buy("teapot").await.unwrap(), 200);
    assert_eq!(instance.request("GET", "/health").await.unwrap(), 200);
}

#[tokio::test]
async fn an_unknown_item_and_an_overlong_name_are_the_buyers_mistakes() {
    let shop = Shop::new();
    let instance = shop.start_instance().await;

    assert_eq!(instance.buy("samovar").await.unwrap(), 404);
    assert_eq!(instance.buy(&"x".repeat(2_000)).await.unwrap(), 400);
}
