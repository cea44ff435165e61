//! A loopback port that stays ours while no server listens on it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// A cluster node also listens this far above its port. Redis 6.2 has no setting for it.
const CLUSTER_BUS_OFFSET: u16 = 10_000;
const ATTEMPTS: usize = 200;

/// Linux lets a server listen on an address that another socket has bound with `SO_REUSEADDR`, as
/// long as that socket does not listen. It gives the port to nobody who asks for a free one, and
/// refuses connections while the server is down. Other systems would refuse the server as well,
/// so there the port is only known to have been free.
#[derive(Debug)]
pub(super) struct Port {
    pub(super) addr: SocketAddr,
    _reservations: Vec<TcpSocket>,
}

impl Port {
    pub(super) fn reserve(with_cluster_bus: bool) -> io::Result<Self> {
        for _ in 0..ATTEMPTS {
            let socket = bind(0)?;
            let addr = socket.local_addr()?;
            let mut reservations = vec![socket];
            if with_cluster_bus {
                match addr.port().checked_add(CLUSTER_BUS_OFFSET).map(bind) {
                    Some(Ok(bus)) => reservations.push(bus),
                    _ => continue,
                }
            }
            if !cfg!(target_os = "linux") {
                reservations.clear();
            }
            return Ok(Self {
                addr,
                _reservations: reservations,
            });
        }
        let cause = "found no free port with a free cluster bus port 10,000 above it";
        Err(io::Error::new(io::ErrorKind::AddrInUse, cause))
    }
}

fn bind(port: u16) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    // Only after binding, so that the bind fails on a port that another `Port` has reserved.
    socket.set_reuseaddr(true)?;
    Ok(socket)
}
