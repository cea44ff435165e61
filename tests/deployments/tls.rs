use std::fs;
use std::process::Command;

use leasehold::ErrorKind;
use leasehold::testing::{Cluster, Quorum, Sentinel};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

use crate::stories::{enqueue, has_key};
use crate::support::*;

fn first_server(quorum: &Quorum) -> String {
    quorum
        .url()
        .replace("+quorum", "")
        .split(',')
        .next()
        .unwrap()
        .to_owned()
}

#[tokio::test]
async fn one_server_grants_and_hands_off_over_tls() {
    let authority = Authority::new();
    let servers = authority.start(Quorum::start_with);
    let (url, server) = (first_server(&servers), &servers.servers()[0]);

    let mutex = authority
        .builder(&url)
        .connect()
        .await
        .unwrap()
        .mutex("job");

    let guard = hold(&mutex).await;
    let waiter = enqueue(&mutex, "job", server).await;
    drop(guard);
    granted(waiter).await.release().await.unwrap();
    authority.assert_refuses_strangers(&url).await;
    let misnamed = authority.builder(&url.replace("127.0.0.1", "localhost"));
    let error = assert_fails(misnamed.connect().await, ErrorKind::PermissionDenied);
    assert!(error.to_string().contains("not valid for name"), "{error}");
}

#[tokio::test]
async fn sentinels_and_both_primaries_are_reached_over_tls() {
    let authority = Authority::new();
    let sentinel = authority.start(Sentinel::start_with);
    let client = authority.builder(&sentinel.url()).connect().await.unwrap();
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL * 3)).await;
    eventually("replication", || has_key(&sentinel.servers()[1], "job")).await;

    sentinel.fail_over().unwrap();

    stays_pending("the lease", SHORT_TTL * 3, guard.lost()).await;
    assert!(has_key(&sentinel.servers()[1], "job"));
    authority.assert_refuses_strangers(&sentinel.url()).await;
}

#[tokio::test]
async fn a_cluster_s_nodes_and_redirections_are_followed_over_tls() {
    let authority = Authority::new();
    let cluster = authority.start(Cluster::start_with);
    let client = authority.builder(&cluster.url()).connect().await.unwrap();
    let guard = hold(&client.mutex("job")).await;

    cluster.begin_move("job").unwrap().finish().unwrap();

    guard.release().await.unwrap();
    authority.assert_refuses_strangers(&cluster.url()).await;
}

#[tokio::test]
async fn a_quorum_grants_and_renews_over_tls() {
    let authority = Authority::new();
    let quorum = authority.start(Quorum::start_with);
    let url = quorum.url();
    assert!(url.starts_with("rediss+quorum://"), "{url}");
    let options = authority.builder(&url).ttl(SHORT_TTL).max_ttl(SHORT_TTL);
    let mutex = options.connect().await.unwrap().mutex("job");

    // This is retried until the servers are old enough to vote.
    let guard = mutex.try_lock().await.unwrap().expect("a free lock");

    renewed(&guard).await;
    assert!(is_busy(&mutex).await);
    let is_everywhere = || quorum.servers().iter().all(|it| has_key(it, "job"));
    eventually("the key on every server", is_everywhere).await;
    guard.release().await.unwrap();
    authority.assert_refuses_strangers(&url).await;
}

#[tokio::test]
async fn the_application_s_crypto_provider_is_neither_needed_nor_used() {
    let authority = Authority::new();
    let servers = authority.start(Quorum::start_with);
    let options = authority.builder(&first_server(&servers));
    options.clone().connect().await.unwrap();

    #[allow(deprecated, reason = "any provider will do")]
    let useless = CryptoProvider {
        cipher_suites: Vec::new(),
        ..ring::default_provider()
    };
    useless
        .install_default()
        .expect("the library installs no provider");

    options.connect().await.unwrap();
}

/// Runs itself again in a process whose system roots are the private CA.
#[tokio::test]
async fn without_roots_of_its_own_a_client_trusts_the_system_s() {
    const URL: &str = "LEASEHOLD_TEST_TLS_URL";
    if let Ok(url) = std::env::var(URL) {
        let [chain, key] = ["leaf.pem", "leaf.key"].map(|file| fs::read(file).unwrap());
        return round_trip(
            &builder(&url)
                .tls_identity(chain, key)
                .connect()
                .await
                .unwrap(),
        )
        .await;
    }
    let authority = Authority::new();
    let servers = authority.start(Quorum::start_with);
    let url = first_server(&servers);
    let rerun = |roots: &Authority| {
        Command::new(std::env::current_exe().unwrap())
            .arg("without_roots_of_its_own")
            .env(URL, &url)
            .env("SSL_CERT_FILE", roots.path("ca.pem"))
            .current_dir(&authority.0)
            .output()
            .unwrap()
    };

    let (trusted, untrusted) = (rerun(&authority), rerun(&Authority::new()));

    assert!(trusted.status.success(), "{trusted:?}");
    assert!(!untrusted.status.success(), "{untrusted:?}");
}

#[test]
fn unusable_certificates_are_refused_before_any_connection() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let mut server = leasehold::testing::Server::start().unwrap();
    server.kill().unwrap();
    let secure = authority.builder(&format!("rediss://{}", server.addr()));
    let chain = authority.read("leaf.pem");

    for (builder, cause) in [
        (
            secure.clone().tls_roots("/etc/ca.pem"),
            "holds no certificate",
        ),
        (
            secure.clone().tls_identity(&chain, &chain),
            "no unencrypted private key",
        ),
        (
            secure.tls_identity(&chain, stranger.read("leaf.key")),
            "the client key",
        ),
        (authority.builder(&server.url()), "does not ask for TLS"),
    ] {
        let error = assert_fails(builder.connect_lazy(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
