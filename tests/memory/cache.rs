//! The cache, on a paused clock.

use std::convert::Infallible;
use std::future::pending;

use futures_util::future::join_all;
use leasehold::{Cache, CacheError, Client, ErrorKind};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::rig::*;
use crate::support::*;

fn prices(client: &Client) -> Cache<u32> {
    client.cache("prices").ttl(secs(60)).jitter(0.0)
}

async fn in_a_second(price: u32) -> Result<Option<u32>, Infallible> {
    sleep(secs(1)).await;
    Ok(Some(price))
}

#[tokio::test(start_paused = true)]
async fn an_entry_lasts_for_its_ttl() {
    let rig = Rig::new().await;
    prices(&rig.far).insert("tea", &1).await.unwrap();

    sleep(secs(60)).await;
    assert_eq!(prices(&rig.near).get("tea").await.unwrap(), Some(1));
    sleep(ms(1)).await;
    assert_eq!(prices(&rig.near).get("tea").await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn one_load_serves_every_client_as_soon_as_it_ends() {
    let rig = Rig::new().await;
    let caches = [&rig.far, &rig.near, &rig.far, &rig.near].map(prices);

    let asks = (1..).zip(&caches);
    let rows = join_all(asks.map(|(n, it)| it.get_or_load("tea", move || in_a_second(n)))).await;

    assert!(rows.iter().all(|it| matches!(it, Ok(Some(1)))), "{rows:?}");
    assert_eq!(rig.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_is_served_at_once_while_it_is_refreshed() {
    let rig = Rig::new().await;
    let cache = prices(&rig.far).stale_for(secs(30));
    let ask = async |price| {
        cache
            .get_or_refresh("tea", move || in_a_second(price))
            .await
            .unwrap()
    };
    cache.insert("tea", &1).await.unwrap();
    sleep(secs(70)).await;

    assert_eq!(cache.get("tea").await.unwrap(), None);
    assert_eq!((ask(2).await, rig.elapsed()), (Some(1), secs(70)));
    sleep(secs(2)).await;
    assert_eq!((ask(3).await, rig.elapsed()), (Some(2), secs(72)));
    sleep(secs(100)).await;
    assert_eq!((ask(4).await, rig.elapsed()), (Some(4), secs(173)));
}

#[tokio::test(start_paused = true)]
async fn a_call_after_an_invalidation_shares_no_load_from_before_it_in_the_same_instant() {
    let rig = Rig::new().await;
    let (cache, (started, has_started)) = (prices(&rig.far), oneshot::channel());
    let outdated = cache.get_or_load("tea", || {
        started.send(()).unwrap();
        in_a_second(1)
    });

    let (_, later) = tokio::join!(outdated, async {
        has_started.await.unwrap();
        prices(&rig.near).invalidate("tea").await.unwrap();
        assert_eq!(rig.elapsed(), secs(0));
        cache.get_or_load("tea", || in_a_second(2)).await
    });

    assert_eq!(later.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_load_is_cancelled_at_its_timeout() {
    let rig = Rig::new().await;
    let cache = prices(&rig.far).load_timeout(secs(45));

    let row = cache.get_or_load::<Infallible, _, _>("tea", pending).await;

    assert!(matches!(row, Err(CacheError::Cache(it)) if it.kind() == ErrorKind::Timeout));
    assert_eq!(rig.elapsed(), secs(45));
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_is_cut_off_is_replaced_when_its_lease_expires() {
    let rig = Rig::new().await;
    let far = prices(&rig.far);
    tokio::spawn(async move { far.get_or_load::<Infallible, _, _>("tea", pending).await });
    settle().await;

    rig.link.silence();
    let row = prices(&rig.near)
        .get_or_load("tea", || in_a_second(2))
        .await;

    assert_eq!((row.unwrap(), rig.elapsed()), (Some(2), EXPIRY + secs(1)));
}

#[tokio::test(start_paused = true)]
async fn a_value_larger_than_a_connections_buffer_comes_back_whole() {
    let rig = Rig::new().await;
    let page = "é".repeat(1 << 19);

    rig.far.cache("pages").insert("home", &page).await.unwrap();

    assert!(rig.near.cache("pages").get("home").await.unwrap() == Some(page));
}
