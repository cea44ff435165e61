//! Which store a URL leads to.

use leasehold::memory::Server;
use leasehold::{Client, ErrorKind};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_client_of_the_bare_url_has_a_store_of_its_own() {
    let builder = Client::builder("memory://");
    let first = builder.clone().connect().await.unwrap();
    let _guard = hold(&first.mutex("job")).await;

    assert!(is_busy(&first.clone().mutex("job")).await);
    assert!(!is_busy(&builder.connect().await.unwrap().mutex("job")).await);
}

#[tokio::test(start_paused = true)]
async fn a_server_is_shared_by_its_clones_and_links_and_by_no_other() {
    let (server, other) = (Server::new(), Server::default());
    let (clone, link) = (server.clone(), server.link());
    let _guard = hold(&connect(&server.url()).await.mutex("job")).await;

    for (url, is_shared) in [
        (clone.url(), true),
        (link.url(), true),
        (other.url(), false),
    ] {
        assert_eq!(is_busy(&connect(&url).await.mutex("job")).await, is_shared);
    }
}

#[tokio::test(start_paused = true)]
async fn a_url_works_for_as_long_as_its_server_or_a_client_of_it_lives() {
    let server = Server::new();
    let (url, client) = (server.url(), connect(&server.url()).await);

    drop(server);
    connect(&url).await.shutdown().await;
    drop(client);
    crate::rig::settle().await;

    assert_fails(Client::connect(url).await, ErrorKind::InvalidInput);
}

#[tokio::test(start_paused = true)]
async fn a_url_that_names_no_store_is_invalid() {
    let server = Server::new();
    let (of_dropped_link, with_database) = (server.link().url(), server.url() + "/1");
    for url in [
        "memory://localhost",
        "memory://1",
        "memory:///1",
        "memory://link-0",
        "memory://link-99999999999999999999999",
        "memory://?db=1",
        "memory://user:secret@",
        "memory+://",
        "memory+cluster://",
        &of_dropped_link,
        &with_database,
    ] {
        let error = assert_fails(Client::connect(url).await, ErrorKind::InvalidInput);
        assert!(!error.to_string().contains("secret"));
    }
}
