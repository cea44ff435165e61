//! What the cache reports through the `metrics` crate.

use metrics_exporter_prometheus::PrometheusBuilder;

use crate::rig::*;
use crate::support::*;

#[tokio::test]
async fn each_call_is_counted_once_by_where_its_answer_came_from() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _on_this_thread = metrics::set_default_local_recorder(&recorder);
    let redis = Redis::start();
    let (cache, source) = (prices(&redis.client().await), Source::default());

    // This also makes one `get`, which misses.
    let calls = source.sharers(&cache, 4).await;
    source.give(250);
    all_get(calls, 250).await;
    cache.get("tea").await.unwrap();
    ask(&cache, 250).await;
    cache.get("").await.unwrap_err();
    redis.run(&["SET", TEA, "leasehold:1:1:v:250"]);
    cache.get_or_refresh("tea", || finds(300)).await.unwrap();

    let page = recorder.handle().render();
    let counts = [
        ("miss", 1),
        ("loaded", 1),
        ("shared", 3),
        ("hit", 2),
        ("failed", 1),
        ("stale", 1),
    ];
    for (outcome, count) in counts {
        let labels = format!(r#"cache="prices",outcome="{outcome}""#);
        let line = format!("leasehold_cache_requests_total{{{labels}}} {count}\n");
        assert!(page.contains(&line), "no {line} in {page}");
    }
}
