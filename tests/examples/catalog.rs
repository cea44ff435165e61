//! The product catalogue.

use futures_util::future::join_all;
use leasehold::testing::Server;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::program::{Program, example, keys};

struct Instance {
    _program: Program,
    address: String,
}

fn launch(redis: &Server, args: &[&str]) -> Program {
    Program::start(
        example("catalog")
            .env("REDIS_URL", redis.url())
            .args(["--listen", "127.0.0.1:0"])
            .args(args),
    )
}

impl Instance {
    async fn start(redis: &Server, args: &[&str]) -> Self {
        let _program = launch(redis, args);
        let address = _program.says("listening on ").await;
        Self { _program, address }
    }

    /// The body of the response, or its status if that is an error.
    async fn get(&self, path: &str) -> Result<Value, u16> {
        let url = format!("http://{}{path}", self.address);
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .build()
            .new_agent();
        let get = move || match agent.get(url).call() {
            Ok(response) => Ok(serde_json::from_reader(response.into_body().as_reader()).unwrap()),
            Err(ureq::Error::StatusCode(status)) => Err(status),
            Err(error) => panic!("the request failed: {error}"),
        };
        spawn_blocking(get).await.unwrap()
    }
}

async fn queries(instances: &[Instance]) -> u64 {
    let all = join_all(instances.iter().map(|instance| instance.get("/stats"))).await;
    let count = |stats: Result<Value, _>| stats.unwrap()["queries"].as_u64().unwrap();
    all.into_iter().map(count).sum()
}

#[tokio::test]
async fn two_instances_make_one_query_with_the_cache_and_one_a_request_without() {
    let redis = Server::start().unwrap();
    let start = || Instance::start(&redis, &["--ttl", "600"]);
    let instances = [start().await, start().await];
    let teapot = Ok(json!({"name": "Teapot no. 7", "cents": 1007}));

    for (path, expected, cost) in [
        ("/uncached/7", &teapot, 40),
        ("/cached/7", &teapot, 1),
        ("/uncached/0", &Err(404), 40),
        ("/cached/0", &Err(404), 1),
    ] {
        let before = queries(&instances).await;
        let answers = join_all((0..40).map(|n| instances[n % 2].get(path))).await;
        assert!(answers.iter().all(|it| it == expected), "{answers:?}");
        assert_eq!(queries(&instances).await - before, cost, "{path}");
    }
}

#[tokio::test]
async fn products_that_are_loaded_together_expire_together_only_without_jitter() {
    for (jitter, is_spread) in [("0", false), ("0.5", true)] {
        let redis = Server::start().unwrap();
        let instance = Instance::start(&redis, &["--ttl", "3600", "--jitter", jitter]).await;

        join_all((1..=40).map(async |id| instance.get(&format!("/cached/{id}")).await)).await;

        let mut server = redis::Client::open(redis.url()).unwrap();
        let ttl = |key| redis::cmd("TTL").arg(key).query(&mut server).unwrap();
        let entries = keys(&redis, "catalog:leasehold:cache:*");
        let mut ttls: Vec<u32> = entries.iter().map(ttl).collect();
        ttls.sort_unstable();
        assert_eq!(ttls.len(), 40);
        assert_eq!(ttls[39] - ttls[0] > 600, is_spread, "{ttls:?}");
    }
}

#[tokio::test]
async fn without_redis_a_cached_request_is_unavailable_and_spares_the_database() {
    let mut redis = Server::start().unwrap();
    let instance = Instance::start(&redis, &[]).await;

    redis.kill().unwrap();

    assert_eq!(instance.get("/cached/7").await, Err(503));
    assert_eq!(queries(&[instance]).await, 0);
}

#[tokio::test]
async fn a_bad_jitter_stops_it_from_starting() {
    let redis = Server::start().unwrap();
    launch(&redis, &["--jitter", "2"])
        .fails_with("the jitter is 2")
        .await;
}
