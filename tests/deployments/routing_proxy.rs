//! A stand-in for twemproxy and Envoy: it sends each command to the server of its first key.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// Gives a number for a key, which picks a server.
pub type Route = fn(&[u8]) -> usize;

/// What the proxy does with a command that has no key.
#[derive(Clone, Copy, Debug)]
pub enum Keyless {
    /// To the first server, so the proxy looks just like it.
    Forward,
    /// All but `PING`, as Envoy does.
    Refuse,
    RefuseEvenPing,
    /// On all but `PING`, as twemproxy does.
    HangUp,
}

pub struct RoutingProxy {
    addr: SocketAddr,
    /// The route of new connections, and the connections so far.
    state: Arc<Mutex<(Route, Vec<TcpStream>)>>,
}

impl RoutingProxy {
    pub fn start(servers: &[SocketAddr], route: Route, keyless: Keyless) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            addr: listener.local_addr().unwrap(),
            state: Arc::new(Mutex::new((route, Vec::new()))),
        };
        let (state, servers) = (Arc::downgrade(&proxy.state), servers.to_vec());
        thread::spawn(move || {
            while let (Ok((client, _)), Some(state)) = (listener.accept(), state.upgrade()) {
                let mut state = state.lock().unwrap();
                state.1.push(client.try_clone().unwrap());
                let (route, servers) = (state.0, servers.clone());
                thread::spawn(move || {
                    let _ = serve(&client, &servers, route, keyless);
                    client.shutdown(Shutdown::Both)
                });
            }
        });
        proxy
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }

    /// Closes every connection, as a restart with another configuration does.
    pub fn restart_with(&self, route: Route) {
        let mut state = self.state.lock().unwrap();
        state.0 = route;
        for client in state.1.drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }
}

fn serve(
    mut client: &TcpStream,
    servers: &[SocketAddr],
    route: Route,
    keyless: Keyless,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    let connect = |server| TcpStream::connect(server).ok().map(BufReader::new);
    let mut servers: Vec<_> = servers.iter().map(connect).collect();
    let mut requests = BufReader::new(client);
    loop {
        let request = frame(&mut requests)?;
        let words: Vec<Vec<u8>> =
            redis::from_redis_value(redis::parse_redis_value(&request).unwrap()).unwrap();
        let key = match &words[0][..] {
            b"EVAL" | b"EVALSHA" => words.get(3).filter(|_| words[2] != b"0"),
            b"MGET" | b"TYPE" | b"GETRANGE" => words.get(1),
            _ => None,
        };
        let mut forward = |index: usize| {
            let count = servers.len();
            let Some(server) = &mut servers[index % count] else {
                return Ok(b"-ERR no upstream host\r\n".to_vec());
            };
            server.get_mut().write_all(&request)?;
            frame(server)
        };
        let reply = match (key, keyless, &words[0][..]) {
            (Some(key), ..) => forward(route(key))?,
            (_, Keyless::Refuse | Keyless::HangUp, b"PING") => b"+PONG\r\n".to_vec(),
            (_, Keyless::HangUp, _) => return Ok(()),
            (_, Keyless::Forward, name) if name != b"SUBSCRIBE" => forward(0)?,
            _ => b"-ERR unsupported command\r\n".to_vec(),
        };
        client.write_all(&reply)?;
    }
}

/// The bytes of one RESP2 value.
fn frame(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = String::new();
    if from.read_line(&mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let (length, mut bytes) = (line[1..].trim().parse::<u64>(), line.into_bytes());
    match (bytes[0], length) {
        (b'$', Ok(length)) => _ = from.take(length + 2).read_to_end(&mut bytes)?,
        (b'*', Ok(length)) => {
            for _ in 0..length {
                bytes.extend(frame(from)?);
            }
        }
        _ => {}
    }
    Ok(bytes)
}
