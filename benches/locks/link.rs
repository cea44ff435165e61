//! A link with a chosen round trip. It sleeps on threads, since tokio's timers tick in whole ms.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::deployment::connect;

pub struct Link {
    addr: SocketAddr,
    /// How long each reply is held back, in ns. The accepting thread ends when this is dropped.
    delay: Arc<AtomicU64>,
}

impl Link {
    /// Adjusts the delay until a `PING` takes `round_trip`, the relay's own cost included.
    pub fn start(server: SocketAddr, round_trip: Duration) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let link = Self {
            addr: listener.local_addr()?,
            delay: Arc::default(),
        };
        let delay = Arc::downgrade(&link.delay);
        thread::spawn(move || -> io::Result<()> {
            while let ((client, _), Some(delay)) = (listener.accept()?, delay.upgrade()) {
                let delay = Duration::from_nanos(delay.load(Relaxed));
                relay(client, TcpStream::connect(server)?, delay)?;
            }
            Ok(())
        });
        let mut delay = round_trip;
        link.delay.store(delay.as_nanos().try_into()?, Relaxed);
        for _ in 0..2 {
            delay = (delay + round_trip).saturating_sub(link.round_trip()?);
            link.delay.store(delay.as_nanos().try_into()?, Relaxed);
        }
        Ok(link)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }

    /// The median time of a `PING`.
    pub fn round_trip(&self) -> Result<Duration> {
        let mut connection = connect(self.addr)?;
        let mut times = Vec::new();
        for _ in 0..101 {
            let sent = Instant::now();
            redis::cmd("PING").exec(&mut connection)?;
            times.push(sent.elapsed());
        }
        times.sort_unstable();
        Ok(times[times.len() / 2])
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Wakes the accepting thread, to find its delay gone.
        self.delay = Arc::default();
        let _ = TcpStream::connect(self.addr);
    }
}

fn relay(mut client: TcpStream, mut server: TcpStream, delay: Duration) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut requests, mut upstream) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut requests, &mut upstream);
        upstream.shutdown(Shutdown::Both)
    });

    // Reading goes on during a sleep, so one reply does not add its delay to the next one's.
    let (sender, replies) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 16 * 1024];
        while let Ok(length @ 1..) = server.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in replies {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&bytes)?;
        }
        client.shutdown(Shutdown::Both)
    });
    Ok(())
}
