//! Keeps sockets aside, so that a link can reconnect when the process is out of file descriptors.
//!
//! A spare is itself the socket that gets connected. Closing a placeholder to make room would let
//! another thread take its descriptor first.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::net::TcpSocket;

/// One for each of the attempts that a dialer runs side by side.
const SPARES: usize = 2;

pub(super) fn new_socket(is_ipv6: bool) -> io::Result<TcpSocket> {
    match is_ipv6 {
        true => TcpSocket::new_v6(),
        false => TcpSocket::new_v4(),
    }
}

/// One link's spares, of the family that it last connected with.
#[derive(Default)]
pub(super) struct Reserve(Mutex<Option<(bool, Vec<TcpSocket>)>>);

impl Reserve {
    pub(super) fn take(&self, is_ipv6: bool) -> Option<TcpSocket> {
        lock(&self.0).as_mut().filter(|it| it.0 == is_ipv6)?.1.pop()
    }

    pub(super) fn keep_for(&self, is_ipv6: bool) {
        let mut spares = lock(&self.0);
        spares.take_if(|it| it.0 != is_ipv6);
        spares.get_or_insert((is_ipv6, Vec::new()));
        drop(spares);
        self.refill();
    }

    fn refill(&self) {
        if let Some((is_ipv6, spares)) = &mut *lock(&self.0) {
            spares.extend((spares.len()..SPARES).map_while(|_| new_socket(*is_ipv6).ok()));
        }
    }
}

/// The reserves of all a client's links, which have the first claim on any free descriptor.
#[derive(Clone, Default)]
pub(super) struct Reserves(Arc<Mutex<Vec<Weak<Reserve>>>>);

impl Reserves {
    pub(super) fn add(&self) -> Arc<Reserve> {
        let reserve = Arc::default();
        let mut all = lock(&self.0);
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&reserve));
        reserve
    }

    /// Refills them now, and again when the result is dropped. Drop that just after a socket.
    pub(super) fn refill(&self) -> RefillOnDrop {
        self.refill_all();
        RefillOnDrop(self.clone())
    }

    fn refill_all(&self) {
        (lock(&self.0).iter().filter_map(Weak::upgrade)).for_each(|it| it.refill());
    }
}

pub(super) struct RefillOnDrop(Reserves);

impl Drop for RefillOnDrop {
    fn drop(&mut self) {
        self.0.refill_all();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
