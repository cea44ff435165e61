use std::io::ErrorKind;
use std::net::TcpStream;

use leasehold::testing::Server;
use redis::{Commands, Connection};

use crate::{A_WHILE, PATIENCE};

fn connect(url: String) -> Connection {
    redis::Client::open(url).unwrap().get_connection().unwrap()
}

fn get(server: &Server, key: &str) -> Option<String> {
    connect(server.url()).get(key).unwrap()
}

#[test]
fn a_restart_keeps_the_data_and_an_empty_restart_loses_it() {
    let mut server = Server::start().unwrap();
    let () = connect(server.url()).set("key", "value").unwrap();

    server.kill().unwrap();
    let refused = TcpStream::connect(server.addr()).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);
    server.restart().unwrap();
    assert_eq!(get(&server, "key").as_deref(), Some("value"));

    redis::cmd("SAVE").exec(&mut connect(server.url())).unwrap();
    server.restart_empty().unwrap();
    assert_eq!(get(&server, "key"), None);
}

#[test]
fn a_frozen_server_answers_only_after_the_thaw() {
    let server = Server::start().unwrap();
    let mut connection = connect(server.url());
    server.freeze().unwrap();
    server.freeze().unwrap();
    connection.send_packed_command(b"PING\r\n").unwrap();
    connection.set_read_timeout(Some(A_WHILE)).unwrap();
    assert!(connection.recv_response().unwrap_err().is_timeout());

    server.thaw().unwrap();
    let mut connection = connect(server.url());
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    redis::cmd("PING").exec(&mut connection).unwrap();
}

#[test]
fn a_killed_server_cannot_be_frozen() {
    let mut server = Server::start().unwrap();
    server.kill().unwrap();
    assert!(
        server
            .freeze()
            .unwrap_err()
            .to_string()
            .contains("not running")
    );
}

#[cfg(target_os = "linux")]
#[test]
fn the_port_stays_reserved_while_the_server_is_down() {
    let mut server = Server::start().unwrap();
    server.kill().unwrap();
    let taken = tokio::net::TcpSocket::new_v4().unwrap().bind(server.addr());
    assert_eq!(taken.unwrap_err().kind(), ErrorKind::AddrInUse);
}

#[test]
fn a_restart_fails_if_another_listener_has_forced_its_way_onto_the_port() {
    let mut server = Server::start().unwrap();
    server.kill().unwrap();
    let _intruder = std::net::TcpListener::bind(server.addr()).unwrap();
    let error = server.restart().unwrap_err().to_string();
    assert!(error.contains("already in use"), "{error}");
}

#[test]
fn a_server_may_have_a_password_and_a_unix_socket() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("socket");
    let socket = socket.to_str().unwrap();
    let mut server =
        Server::start_with(&["--requirepass", "secret", "--unixsocket", socket]).unwrap();
    server.restart().unwrap();

    let refused = redis::cmd("PING").exec(&mut connect(server.url()));
    assert_eq!(refused.unwrap_err().code(), Some("NOAUTH"));
    redis::cmd("PING")
        .exec(&mut connect(format!("unix://{socket}?pass=secret")))
        .unwrap();
}

#[test]
fn a_cluster_node_keeps_its_identity_through_an_empty_restart() {
    let id = |node: &Server| -> String {
        redis::cmd("CLUSTER")
            .arg("MYID")
            .query(&mut connect(node.url()))
            .unwrap()
    };
    let mut node = Server::start_with(&["--cluster-enabled", "yes"]).unwrap();
    let before = id(&node);
    node.restart_empty().unwrap();
    assert_eq!(id(&node), before);
}

#[test]
fn a_sentinel_remembers_its_primary_through_a_restart() {
    let primary = Server::start().unwrap();
    let port = primary.addr().port();
    let mut sentinel = Server::start_with(&["--sentinel"]).unwrap();
    let mut monitor = redis::cmd("SENTINEL");
    monitor
        .arg(&["MONITOR", "main", "127.0.0.1"])
        .arg(port)
        .arg(1);
    monitor.exec(&mut connect(sentinel.url())).unwrap();

    sentinel.restart().unwrap();
    let mut ask = redis::cmd("SENTINEL");
    ask.arg(&["GET-MASTER-ADDR-BY-NAME", "main"]);
    let (_, known): (String, u16) = ask.query(&mut connect(sentinel.url())).unwrap();
    assert_eq!(known, port);
}

#[test]
fn a_bad_argument_is_named_in_the_error() {
    let unknown = Server::start_with(&["--no-such-setting", "1"]).unwrap_err();
    assert!(unknown.to_string().contains("no-such-setting"), "{unknown}");
    let reserved = Server::start_with(&["--daemonize", "yes"]).unwrap_err();
    assert_eq!(reserved.kind(), ErrorKind::InvalidInput);
    assert!(reserved.to_string().contains("--daemonize"), "{reserved}");
}
