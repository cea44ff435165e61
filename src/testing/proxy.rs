//! A loopback TCP proxy with faults.
//!
//! 1. A fault is in force when the method that sets it returns: it is read as each piece passes.
//! 2. A connection never delivers bytes after a gap. Once it has lost some, it is silent for good.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{future, io, mem, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tokio::sync::{mpsc, watch};

use super::throttle::{Direction, Throttle};

const READ_SIZE: usize = 16 * 1024;
/// Long enough for a client to read one piece before the next arrives. Tokio's timer is too coarse.
const FRAGMENT_GAP: Duration = Duration::from_micros(20);

/// A link to a server that fails on demand. Connect to its [`url`](Self::url) instead of the
/// server's.
///
/// It has its own thread, so it works while the test's runtime is blocked. Faults add up until
/// [`restore`](Self::restore). Dropping it closes its port and its connections.
///
/// ```
/// use leasehold::testing::{Proxy, Server};
///
/// let server = Server::start()?;
/// let link = Proxy::start(server.addr())?;
/// link.silence();
/// link.restore();
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Proxy {
    addr: SocketAddr,
    /// The listener again, for the connections that it has yet to accept.
    backlog: std::net::TcpListener,
    state: watch::Sender<ProxyState>,
    thread: Option<thread::JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct ProxyState {
    faults: LinkFaults,
    cuts: u64,
    stopped: bool,
}

#[derive(Debug, Default)]
struct LinkFaults {
    delay: Duration,
    silent: bool,
    drop_next_reply: bool,
    fragment: Option<usize>,
    throttle: Option<Throttle>,
}

impl Proxy {
    /// Listens on a free loopback port and forwards to `upstream`. While `upstream` is down, new
    /// connections are accepted and then closed.
    pub fn start(upstream: SocketAddr) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let addr = listener.local_addr()?;
        let backlog = listener.try_clone()?;
        let state = watch::Sender::new(ProxyState::default());
        let (report, started) = std::sync::mpsc::channel();
        let shared = state.clone();
        // The runtime is made on its thread, because it cannot be dropped inside the caller's.
        let run = move || {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                let listener = TcpListener::from_std(listener)?;
                let _ = report.send(());
                serve(listener, upstream, shared).await;
                io::Result::Ok(())
            })
        };
        let thread = thread::Builder::new()
            .name("leasehold-proxy".into())
            .spawn(|| {
                if let Err(error) = run() {
                    tracing::error!(%error, "the test proxy could not start");
                }
            })?;
        let failed = |_| io::Error::other("the test proxy could not start its runtime");
        started.recv().map_err(failed)?;
        Ok(Self {
            addr,
            backlog,
            state,
            thread: Some(thread),
        })
    }

    /// `redis://127.0.0.1:PORT`, without credentials.
    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }

    /// The address that the proxy listens on.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Holds back everything that the server sends for this long, in order, without limiting
    /// throughput. Requests pass at once.
    pub fn delay(&self, delay: Duration) {
        self.set(|faults| faults.delay = delay);
    }

    /// Lets nothing pass on any connection, old or new. Sockets stay open, and what is sent
    /// meanwhile is lost.
    pub fn silence(&self) {
        self.set(|faults| faults.silent = true);
    }

    /// Ends every fault, and delivers the replies that are being held back. A connection that lost
    /// bytes during a silence stays silent for good, as it would behind a firewall that forgot it.
    pub fn restore(&self) {
        self.set(|faults| *faults = LinkFaults::default());
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        self.state.send_modify(|state| {
            // A connection is open before it is accepted.
            while self.backlog.accept().is_ok() {}
            state.cuts += 1;
        });
    }

    /// Forwards the next request on any connection, discards its reply and closes that connection.
    pub fn drop_next_reply(&self) {
        self.set(|faults| faults.drop_next_reply = true);
    }

    /// Delivers requests and replies in pieces of at most this many bytes.
    ///
    /// # Panics
    ///
    /// If `bytes` is zero.
    pub fn fragment(&self, bytes: usize) {
        assert!(bytes > 0, "a fragment must have at least one byte");
        self.set(|faults| faults.fragment = Some(bytes));
    }

    /// Lets at most this many bytes a second pass in each direction. All connections share that
    /// rate, in equal parts, and a sender that exceeds it is made to wait. 10 Mbit/s is 1,250,000.
    ///
    /// # Panics
    ///
    /// If `bytes_per_second` is zero.
    pub fn throttle(&self, bytes_per_second: u64) {
        assert!(bytes_per_second > 0, "a throttle must let some bytes pass");
        self.set(|faults| faults.throttle = Some(Throttle::new(bytes_per_second)));
    }

    fn set(&self, change: impl FnOnce(&mut LinkFaults)) {
        self.state.send_modify(|state| change(&mut state.faults));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.send_modify(|state| state.stopped = true);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

async fn until(state: &watch::Sender<ProxyState>, condition: impl FnMut(&ProxyState) -> bool) {
    // This cannot fail while we hold a sender.
    let _ = state.subscribe().wait_for(condition).await;
}

async fn serve(listener: TcpListener, upstream: SocketAddr, state: watch::Sender<ProxyState>) {
    loop {
        // Under the state's lock, so that no cut falls between accepting and reading the count.
        let accept = future::poll_fn(|context| {
            let state = state.borrow();
            listener.poll_accept(context).map(|to| (to, state.cuts))
        });
        let (accepted, cuts) = tokio::select! {
            () = until(&state, |state| state.stopped) => return,
            accepted = accept => accepted,
        };
        let Ok((client, _)) = accepted else {
            // Out of file descriptors, most likely: give some time to close.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let relay = Relay {
            state: state.clone(),
            lost_bytes: AtomicBool::new(false),
            drop_reply: AtomicBool::new(false),
            write_failed: AtomicBool::new(false),
        };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = until(&relay.state, |state| state.cuts != cuts) => {}
                _ = relay.run(client, upstream) => {}
            }
        });
    }
}

struct Relay {
    state: watch::Sender<ProxyState>,
    lost_bytes: AtomicBool,
    drop_reply: AtomicBool,
    /// One end has gone, so what is left in the buffers takes none of the others' bandwidth.
    write_failed: AtomicBool,
}

impl Relay {
    async fn run(&self, mut client: TcpStream, upstream: SocketAddr) -> io::Result<()> {
        let mut server = match TcpStream::connect(upstream).await {
            Ok(server) => server,
            Err(error) => {
                self.wait_out_silence().await;
                return Err(error);
            }
        };
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let (hold, held) = mpsc::unbounded_channel();
        // The server closes its side when we close ours, so the replies always end last.
        let requests = async {
            self.forward_requests(from_client, to_server).await;
            future::pending().await
        };
        let replies = async {
            tokio::join!(
                self.read_replies(from_server, hold),
                self.deliver(held, to_client)
            );
            self.wait_out_silence().await;
        };
        tokio::select! {
            () = requests => {}
            () = replies => {}
        }
        Ok(())
    }

    async fn forward_requests(&self, mut client: ReadHalf<'_>, mut server: WriteHalf<'_>) {
        let mut buffer = vec![0; READ_SIZE];
        while let Ok(length @ 1..) = self
            .read(&mut client, &mut buffer, Direction::Requests)
            .await
        {
            if self.loses_bytes() {
                continue;
            }
            self.state.send_if_modified(|state| {
                self.drop_reply
                    .fetch_or(mem::take(&mut state.faults.drop_next_reply), Relaxed);
                false
            });
            self.write(&mut server, &buffer[..length], Duration::ZERO)
                .await;
        }
        self.wait_out_silence().await;
        let _ = server.shutdown().await;
    }

    async fn read_replies(
        &self,
        mut server: ReadHalf<'_>,
        hold: mpsc::UnboundedSender<DelayedReply>,
    ) {
        let mut buffer = vec![0; READ_SIZE];
        while let Ok(length @ 1..) = self
            .read(&mut server, &mut buffer, Direction::Replies)
            .await
        {
            if self.loses_bytes() {
                continue;
            }
            if self.drop_reply.load(Relaxed) {
                return;
            }
            let _ = hold.send(DelayedReply {
                arrived: Instant::now(),
                bytes: buffer[..length].to_vec(),
            });
        }
    }

    async fn deliver(
        &self,
        mut held: mpsc::UnboundedReceiver<DelayedReply>,
        mut client: WriteHalf<'_>,
    ) {
        while let Some(reply) = held.recv().await {
            loop {
                let delay = self.state.borrow().faults.delay;
                let Some(left) = delay.checked_sub(reply.arrived.elapsed()) else {
                    break;
                };
                let changed = until(&self.state, |state| state.faults.delay != delay);
                let _ = tokio::time::timeout(left, changed).await;
            }
            self.write(&mut client, &reply.bytes, FRAGMENT_GAP).await;
        }
    }

    /// Reads a piece, and waits for as long as the throttle takes to carry it.
    async fn read(
        &self,
        socket: &mut ReadHalf<'_>,
        buffer: &mut [u8],
        direction: Direction,
    ) -> io::Result<usize> {
        // The throttle is read only once there is something for it to carry.
        socket.peek(&mut [0]).await?;
        let throttle = self.state.borrow().faults.throttle.clone();
        let Some(throttle) = throttle.filter(|_| !self.write_failed.load(Relaxed)) else {
            return socket.read(buffer).await;
        };
        let size = throttle.piece_size().min(buffer.len());
        let length = socket.read(&mut buffer[..size]).await?;
        let lifted = until(&self.state, |state| state.faults.throttle.is_none());
        let _ = tokio::time::timeout_at(throttle.reserve(direction, length), lifted).await;
        Ok(length)
    }

    /// A failed write is left for the reader of the same socket to notice.
    async fn write(&self, socket: &mut WriteHalf<'_>, mut bytes: &[u8], gap: Duration) {
        while !bytes.is_empty() && !self.loses_bytes() {
            let size = self.state.borrow().faults.fragment.unwrap_or(usize::MAX);
            let (piece, rest) = bytes.split_at(size.min(bytes.len()));
            if socket.write_all(piece).await.is_err() {
                return self.write_failed.store(true, Relaxed);
            }
            bytes = rest;
            if !bytes.is_empty() {
                thread::sleep(gap);
                tokio::task::yield_now().await;
            }
        }
    }

    /// Decides the fate of bytes that are about to pass.
    fn loses_bytes(&self) -> bool {
        self.lost_bytes
            .fetch_or(self.state.borrow().faults.silent, Relaxed);
        self.lost_bytes.load(Relaxed)
    }

    /// A close is news too, so it does not cross a silent link.
    async fn wait_out_silence(&self) {
        until(&self.state, |state| {
            !state.faults.silent && !self.lost_bytes.load(Relaxed)
        })
        .await;
    }
}

struct DelayedReply {
    arrived: Instant,
    bytes: Vec<u8>,
}
