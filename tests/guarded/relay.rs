//! A link on which a request can go astray, and arrive after its connection was given up.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::promptly;

#[derive(Default)]
struct State {
    /// The next request with this text in it goes astray.
    mark: Option<&'static str>,
    astray: Option<(TcpStream, Vec<u8>)>,
}

pub struct Relay(SocketAddr, Arc<Mutex<State>>);

impl Relay {
    pub async fn start(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self(listener.local_addr().unwrap(), Arc::default());
        let state = relay.1.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, upstream, state.clone()));
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.0)
    }

    /// Keeps the next request that contains `mark`, and closes the client's end of its connection.
    pub fn hold_back(&self, mark: &'static str) {
        self.1.lock().unwrap().mark = Some(mark);
    }

    /// Passes that request on, and waits for the server to answer it.
    pub async fn deliver(&self) {
        let (mut server, request) = self.1.lock().unwrap().astray.take().expect("a request");
        server.write_all(&request).await.unwrap();
        promptly("its reply", server.read_u8()).await.unwrap();
    }
}

async fn forward(
    mut client: TcpStream,
    upstream: SocketAddr,
    state: Arc<Mutex<State>>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    loop {
        let (mut request, mut reply) = (Vec::with_capacity(1 << 16), Vec::new());
        let count = tokio::select! {
            count = client.read_buf(&mut request) => count?,
            count = server.read_buf(&mut reply) => count?,
        };
        let has_mark = |mark: &mut &str| String::from_utf8_lossy(&request).contains(*mark);
        if count == 0 || state.lock().unwrap().mark.take_if(has_mark).is_some() {
            if count > 0 {
                state.lock().unwrap().astray = Some((server, request));
            }
            return Ok(());
        }
        server.write_all(&request).await?;
        client.write_all(&reply).await?;
    }
}
