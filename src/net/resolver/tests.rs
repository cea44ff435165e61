//! Dials real servers by a name whose look-up the test answers. Only Linux has all of 127/8.

use std::future::poll_fn;
use std::sync::Mutex;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::RwLock;
use tokio::time::timeout;

use super::*;
use crate::error::Error;
use crate::net::ConnectOptions;
use crate::net::dialer::Dialer;
use crate::net::endpoint::{Connection, Endpoint};
use crate::net::url::Target;
use crate::net::wire::Wire;
use crate::runtime::Clock;
use crate::testing::Server;

const PATIENCE: Duration = Duration::from_secs(8);
/// That of the requests of a lock with a TTL of 1 s.
const TIMEOUT: Duration = Duration::from_millis(166);
const SERVER: [u8; 4] = [127, 0, 0, 1];
const OTHER: [u8; 4] = [127, 0, 0, 2];

/// Hangs while the `gate` is locked, and fails while there is no `answer`.
#[derive(Default)]
struct FakeDns {
    gate: RwLock<()>,
    answer: Mutex<Option<Vec<[u8; 4]>>>,
}

impl FakeDns {
    fn start(answer: &[[u8; 4]]) -> (Arc<Self>, Resolver) {
        let dns = Arc::new(Self::default());
        dns.set(Some(answer));
        let asked = dns.clone();
        let hosts = Arc::new(Hosts::new(move |_| {
            drop(asked.gate.blocking_read());
            let answer = asked.answer.lock().unwrap().clone();
            let answer = answer.ok_or(io::ErrorKind::TimedOut)?;
            Ok(answer.into_iter().map(|ip| (ip, 0).into()).collect())
        }));
        (
            dns,
            Resolver {
                hosts,
                ..Resolver::default()
            },
        )
    }

    fn set(&self, answer: Option<&[[u8; 4]]>) {
        *self.answer.lock().unwrap() = answer.map(Vec::from);
    }
}

fn new_dialer(server: &Server, resolver: Resolver) -> Dialer {
    Dialer::new(new_endpoint(server, resolver))
}

fn new_endpoint(server: &Server, resolver: Resolver) -> Endpoint {
    let options = ConnectOptions {
        url: format!("redis://db.test:{}", server.addr().port()),
        timeout: PATIENCE,
        ..ConnectOptions::default()
    };
    let mut endpoint = Endpoint::new(&Target::parse(&options.url).unwrap(), &options).unwrap();
    endpoint.resolver = resolver;
    endpoint
}

async fn dial(dialer: &mut Dialer) -> Result<Connection, Error> {
    let mut ticks = tokio::time::interval(Duration::from_millis(5));
    let dialing = poll_fn(|cx| {
        while ticks.poll_tick(cx).is_ready() {}
        dialer.poll(cx, Clock::SYSTEM.now(), TIMEOUT)
    });
    timeout(PATIENCE / 2, dialing)
        .await
        .unwrap()
        .map_err(|it| it.0)
}

fn listen(ip: [u8; 4], port: u16, backlog: u32) -> TcpListener {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((ip, port).into()).unwrap();
    socket.listen(backlog).unwrap()
}

/// A listener whose backlog is full.
async fn drop_syns(ip: [u8; 4], port: u16) -> impl Sized {
    let listener = listen(ip, port, 0);
    let queued = TcpStream::connect(listener.local_addr().unwrap()).await;
    (listener, queued.unwrap())
}

async fn peer(resolver: &Resolver, port: u16) -> IpAddr {
    let stream = timeout(PATIENCE, resolver.connect("db.test", port)).await;
    stream.unwrap().unwrap().peer_addr().unwrap().ip()
}

#[tokio::test]
async fn addresses_that_drop_syns_are_passed_over() {
    let (server, third) = (Server::start().unwrap(), [127, 0, 0, 3]);
    let port = server.addr().port();
    let _dead = (drop_syns(OTHER, port).await, drop_syns(third, port).await);
    let (_, resolver) = FakeDns::start(&[OTHER, third, SERVER]);

    assert_eq!(peer(&resolver, port).await, IpAddr::from(SERVER));
}

#[tokio::test]
async fn a_server_that_stalls_is_not_left_for_the_next_address() {
    let server = Server::start().unwrap();
    let other = listen(OTHER, server.addr().port(), 128);
    let (_, resolver) = FakeDns::start(&[SERVER, OTHER]);
    let mut dialer = new_dialer(&server, resolver);
    server.freeze().unwrap();

    assert!(timeout(4 * TIMEOUT, dial(&mut dialer)).await.is_err());
    server.thaw().unwrap();

    dial(&mut dialer).await.unwrap();
    assert!(other.accept().now_or_never().is_none());
}

#[tokio::test]
async fn the_first_address_is_used_again_once_it_takes_connections() {
    let server = Server::start().unwrap();
    let port = server.addr().port();
    let (_, mut resolver) = FakeDns::start(&[OTHER, SERVER]);
    resolver.patience = Some(PATIENCE);
    assert_eq!(peer(&resolver, port).await, IpAddr::from(SERVER));

    let _other = listen(OTHER, port, 128);

    assert_eq!(peer(&resolver, port).await, IpAddr::from(OTHER));
}

#[tokio::test]
async fn another_process_at_the_last_good_address_needs_a_look_up() {
    let mut server = Server::start().unwrap();
    let (dns, resolver) = FakeDns::start(&[SERVER]);
    let mut dialer = new_dialer(&server, resolver);
    dial(&mut dialer).await.unwrap();
    dns.set(None);
    server.restart_empty().unwrap();

    for _ in 0..2 {
        let error = dial(&mut dialer).await.err().expect("a refusal");
        assert!(error.to_string().contains("cannot be looked up"), "{error}");
    }

    dns.set(Some(&[SERVER]));
    dial(&mut dialer).await.unwrap();
}

#[tokio::test]
async fn the_last_good_address_is_used_while_look_ups_hang_or_fail() {
    let server = Server::start().unwrap();
    let (dns, resolver) = FakeDns::start(&[SERVER]);
    let mut dialer = new_dialer(&server, resolver);
    dial(&mut dialer).await.unwrap();

    dns.set(None);
    dial(&mut dialer).await.unwrap();

    let _hang = dns.gate.write().await;
    for _ in 0..4 {
        dial(&mut dialer).await.unwrap();
    }
}

#[tokio::test]
async fn a_late_answer_ends_a_connection_only_if_it_leaves_out_its_address() {
    let server = Server::start().unwrap();
    let (dns, resolver) = FakeDns::start(&[SERVER]);
    let mut dialer = new_dialer(&server, resolver.clone());
    dial(&mut dialer).await.unwrap();

    let hang = dns.gate.write().await;
    let mut confirmed = dial(&mut dialer).await.unwrap();
    drop(hang);
    resolver.hosts.get("db.test").addresses().await.unwrap();
    let ping = redis::cmd("PING");
    ping.exec_async(&mut confirmed.commands).await.unwrap();

    dns.set(None);
    let outdated = dial(&mut dialer).await.unwrap();
    let mut idle = Wire::new(outdated, &new_endpoint(&server, resolver));
    dns.set(Some(&[OTHER]));
    let closed = poll_fn(|cx| idle.poll_replies(cx));
    timeout(PATIENCE, closed).await.unwrap().unwrap_err();

    dns.set(None);
    assert!(dial(&mut dialer).await.is_err(), "it went back");
}
