//! Locks with no server, on tokio's clock.

use leasehold::{Client, LossReason, memory::Server};
use std::time::Duration;

#[tokio::test(start_paused = true)]
async fn smoke() {
    let t = std::time::Instant::now();
    let server = Server::new();
    let link = server.link();
    let a = Client::connect(link.url()).await.unwrap();
    let b = Client::connect(server.url()).await.unwrap();
    println!("connect {:?}", t.elapsed());
    let holder = a.mutex("job").lock().await.unwrap();
    tokio::time::sleep(Duration::from_secs(3600)).await;
    println!("hour {:?} {holder:?}", t.elapsed());
    println!(
        "{:?}",
        holder
            .guarded()
            .command("INCRBY", "n", ["4"])
            .command("LPUSH", "n", ["x"])
            .run()
            .await
    );
    println!(
        "{:?}\n{:#?}",
        b.list("*").await,
        b.diagnose().await.map(|it| it.len())
    );
    let c = b.cache::<u32>("c");
    println!(
        "{:?}",
        c.get_or_load("k", async || Ok::<_, std::io::Error>(Some(1)))
            .await
    );
    let r = a.redisson_lock("r").lock().await.unwrap();
    let rl = b.redisson_lock("r");
    let now = tokio::time::Instant::now();
    let (w, _) = tokio::join!(rl.lock(), async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        r.release().await
    });
    println!("{w:?} {:?}", now.elapsed());
    link.silence();
    assert_eq!(holder.lost().await, LossReason::Expired);
    println!("{:?}", now.elapsed());
    let g = b.mutex("job").lock().await.unwrap();
    println!("{g:?} {:?}", now.elapsed());
    server.restart_empty();
    println!("{:?} {:?}", g.lost().await, now.elapsed());
    b.shutdown().await;
    println!("{:?}", t.elapsed());
}

#[test]
fn no_runtime() {
    let c = leasehold::block_on(Client::connect("memory://")).unwrap();
    println!("{:?}", leasehold::block_on(c.mutex("a").lock()));
}
