use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use leasehold::testing::Proxy;

use crate::{A_WHILE, PATIENCE};

/// A proxy with the test at both ends.
struct Link {
    proxy: Proxy,
    upstream: TcpListener,
}

impl Link {
    fn start() -> Self {
        let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::start(upstream.local_addr().unwrap()).unwrap();
        Self { proxy, upstream }
    }

    fn connect(&self) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(self.proxy.addr()).unwrap();
        (client, self.upstream.accept().unwrap().0)
    }
}

fn expect(mut socket: &TcpStream, bytes: &[u8]) {
    let mut received = vec![0; bytes.len()];
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.read_exact(&mut received).unwrap();
    assert_eq!(received, bytes);
}

fn send(mut socket: &TcpStream, bytes: &[u8]) {
    socket.write_all(bytes).unwrap();
}

fn expect_round_trip((client, server): &(TcpStream, TcpStream)) {
    send(client, b"request");
    expect(server, b"request");
    send(server, b"reply");
    expect(client, b"reply");
}

fn expect_silence(mut socket: &TcpStream) {
    socket.set_read_timeout(Some(A_WHILE)).unwrap();
    assert_eq!(
        socket.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
}

fn expect_close(mut socket: &TcpStream) {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_delay_holds_replies_back_side_by_side_and_in_order() {
    let link = Link::start();
    let (client, server) = link.connect();
    server.set_nodelay(true).unwrap();
    let delay = Duration::from_secs(1);
    link.proxy.delay(delay);

    let started = Instant::now();
    let replies: Vec<u8> = (0..100).collect();
    for reply in &replies {
        send(&server, &[*reply]);
        std::thread::sleep(Duration::from_millis(1));
    }
    expect(&client, &replies[..1]);
    assert!(started.elapsed() >= delay);
    expect(&client, &replies[1..]);
    assert!(started.elapsed() < PATIENCE, "the delays added up");
}

#[test]
fn restoring_delivers_the_replies_that_were_held_back() {
    let link = Link::start();
    let (client, server) = link.connect();
    link.proxy.delay(Duration::MAX);
    send(&client, b"request");
    expect(&server, b"request");
    send(&server, b"reply");
    expect_silence(&client);
    link.proxy.restore();
    expect(&client, b"reply");
}

#[test]
fn only_a_connection_that_lost_bytes_stays_silent() {
    let link = Link::start();
    let idle = link.connect();
    let (client, server) = link.connect();
    link.proxy.silence();
    // More than the sockets can buffer, so the proxy has read some by the time this returns.
    send(&client, &vec![0; 64 << 20]);
    expect_silence(&server);

    link.proxy.restore();
    send(&server, b"reply");
    drop(server);
    expect_silence(&client);
    expect_round_trip(&idle);
    expect_round_trip(&link.connect());
}

#[test]
fn a_close_waits_for_the_end_of_a_silence() {
    let link = Link::start();
    link.proxy.silence();
    let (client, server) = link.connect();
    drop(server);
    expect_silence(&client);
    link.proxy.restore();
    expect_close(&client);
}

#[test]
fn a_cut_closes_both_ends_and_new_connections_work() {
    let link = Link::start();
    let (client, server) = link.connect();
    link.proxy.cut();
    expect_close(&client);
    expect_close(&server);
    expect_round_trip(&link.connect());
}

#[test]
fn a_cut_closes_a_connection_that_the_proxy_has_yet_to_accept() {
    let link = Link::start();
    for _ in 0..50 {
        let client = TcpStream::connect(link.proxy.addr()).unwrap();
        link.proxy.cut();
        expect_close(&client);
    }
}

#[test]
fn one_reply_is_dropped_after_its_request_has_arrived() {
    let link = Link::start();
    let bystander = link.connect();
    let (client, server) = link.connect();
    link.proxy.drop_next_reply();
    send(&client, b"request");
    expect(&server, b"request");
    send(&server, b"reply");
    expect_close(&client);
    expect_round_trip(&bystander);
}

#[test]
fn fragments_arrive_apart_and_add_up_to_the_whole() {
    let link = Link::start();
    let (mut client, server) = link.connect();
    link.proxy.fragment(1);
    let reply: Vec<u8> = (0..=255).cycle().take(4096).collect();
    send(&server, &reply);

    let (mut received, mut reads) = (Vec::<u8>::new(), 0);
    let mut buffer = [0; 4096];
    while received.len() < reply.len() {
        let length = client.read(&mut buffer).unwrap();
        assert_ne!(length, 0);
        received.extend(&buffer[..length]);
        reads += 1;
        if reads == 2 {
            link.proxy.restore();
        }
    }
    assert_eq!(received, reply);
    assert!(reads > 1);
}

#[test]
fn a_last_request_arrives_before_the_close() {
    let link = Link::start();
    let (client, server) = link.connect();
    send(&client, b"request");
    drop(client);
    expect(&server, b"request");
    expect_close(&server);
}

#[tokio::test]
async fn dropping_the_proxy_closes_its_connections_while_the_runtime_is_blocked() {
    let link = Link::start();
    let connection = link.connect();
    expect_round_trip(&connection);
    drop(link);
    expect_close(&connection.0);
}

#[test]
fn a_throttle_is_shared_by_the_connections_in_each_direction() {
    let link = Link::start();
    let (first, second) = (link.connect(), link.connect());
    link.proxy.throttle(100_000);
    let bytes: Vec<u8> = (0..=255).cycle().take(15_000).collect();

    for [(from, to), (other_from, other_to)] in [
        [(&first.0, &first.1), (&second.0, &second.1)],
        [(&first.1, &first.0), (&second.1, &second.0)],
    ] {
        let started = Instant::now();
        send(from, &bytes);
        send(other_from, &bytes);
        expect(to, &bytes);
        expect(other_to, &bytes);
        // A link that has been idle lets 20 ms' worth through at once.
        assert!(started.elapsed() >= Duration::from_millis(280));
    }
}

#[test]
fn a_throttled_transfer_holds_up_no_other_and_ends_when_the_link_is_restored() {
    let link = Link::start();
    let (client, server) = link.connect();
    link.proxy.throttle(1000);
    let minute = [7; 60_000];
    send(&server, &minute);
    expect(&client, &minute[..1]);

    expect_round_trip(&link.connect());
    link.proxy.restore();

    expect(&client, &minute[1..]);
}

#[test]
fn replies_to_a_client_that_has_gone_are_not_throttled() {
    let link = Link::start();
    let (client, mut server) = link.connect();
    link.proxy.throttle(1000);
    drop(client);

    // More than the sockets can buffer.
    server.set_write_timeout(Some(PATIENCE)).unwrap();
    server.write_all(&vec![0; 64 << 20]).unwrap();
}
