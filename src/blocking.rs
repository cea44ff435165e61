//! The way in for synchronous code.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use crate::runtime::KnownExecutor;

/// Blocks this thread until a future of this crate is done, so that synchronous code can connect,
/// lock and release.
///
/// It needs no runtime, since a client does its I/O and keeps its timers on its own thread. It works
/// on any plain thread and inside `spawn_blocking`. In async code it would stall the other tasks, so
/// use `.await` there. A `memory://` client that was made inside a runtime is the exception: its calls
/// wait for that runtime to run, and its timers for that runtime's clock.
///
/// ```
/// use leasehold::{Client, block_on};
///
/// # let server = leasehold::testing::Server::start()?;
/// # let url = server.url();
/// # fn load_batch(_: u32, _: u64) {}
/// let client = block_on(Client::connect(url))?;
/// let guard = block_on(client.mutex("nightly-load").lock())?;
/// for batch in 0..100 {
///     if !guard.is_held() {
///         break;
///     }
///     load_batch(batch, guard.fencing_token());
/// }
/// block_on(guard.release())?; // an error if the lock was not held throughout
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn block_on<F: Future>(future: F) -> F::Output {
    // Called by mistake in a task that has used up its turn, tokio's channels would wait for ever
    // for that task to yield.
    let (mut future, mut output) = (pin!(tokio::task::unconstrained(future)), None);
    poll_until_ready(&mut |cx| future.as_mut().poll(cx).map(|it| output = Some(it)));
    output.expect("the future was ready")
}

/// Not generic, so that every call has the same kind of waker.
#[inline(never)]
fn poll_until_ready(poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>) {
    pollster::block_on(poll_fn(|cx| {
        KnownExecutor::BlockOn.learn(cx.waker());
        poll(cx)
    }));
}
