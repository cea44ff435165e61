//! The libraries that need no peer: leasehold, and what people write by hand in its place.

mod caches;
mod locks;
mod recipe;

use std::time::Duration;

use anyhow::{Result, bail};
use leasehold::Client;

use crate::worker::{Open, serve};
use caches::{Cached, Database, HandWritten};
use locks::{Mutexes, Permits, ReadWrite};
use recipe::Recipe;

pub async fn session(open: Open) -> Result<()> {
    let poll = Duration::from_millis(match open.library.as_str() {
        "leasehold" => return ours(open, 1).await,
        "local-turns" => return ours(open, 8).await,
        "recipe-default" => 100,
        "recipe-tuned" => 1,
        other => bail!("unknown library `{other}`"),
    });
    let recipe = Recipe::connect(&open, poll).await?;
    if open.kind.0 == "cache" {
        return serve(HandWritten(recipe, Database::new(open.kind.1))).await;
    }
    open.expect("mutex")?;
    serve(recipe).await
}

async fn ours(open: Open, local_turns: u32) -> Result<()> {
    let mut builder = Client::builder(&open.url).min_replicas(open.replicas);
    if let Some(ttl) = open.ttl {
        builder = builder.ttl(ttl);
    }
    let client = match open.certificate {
        #[cfg(feature = "tls")]
        Some(certificate) => builder.tls_roots(certificate).connect().await?,
        _ => builder.connect().await?,
    };
    let (kind, number) = open.kind;
    match kind.as_str() {
        "mutex" => {
            serve(Mutexes {
                client,
                local_turns,
            })
            .await
        }
        "rwlock" => {
            serve(ReadWrite {
                client,
                write_every: number,
            })
            .await
        }
        "semaphore" => {
            serve(Permits {
                client,
                permits: number,
            })
            .await
        }
        "cache" => serve(Cached::new(&client, Database::new(number))).await,
        other => bail!("unknown kind `{other}`"),
    }
}
