//! The client's thread: one task that feeds the registry with commands, events and the time.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::thread::ThreadId;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::mpsc::UnboundedReceiver;

use super::registry::{Command, Registry};
use super::spin::{Served, Spinner};
use crate::logger;
use crate::time::Time;

/// The most commands, and the most timers, served before the sockets get their turn.
const BUDGET: usize = 256;
/// Tokio's timers stand still while the machine is suspended. This bounds how long a holder then
/// goes without its signal.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Starts the thread, which calls `stopped` when it has closed its connections.
pub(super) fn spawn(
    registry: Registry,
    commands: UnboundedReceiver<Command>,
    stopped: impl FnOnce() + Send + 'static,
) -> std::io::Result<ThreadId> {
    // The blocking threads serve only DNS look-ups, which the transport limits for each host.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .event_interval(8)
        .thread_name("leasehold-dns")
        .build()?;
    // A plain drop would wait for those look-ups, and would panic inside the caller's runtime.
    let runtime = scopeguard::guard(runtime, Runtime::shutdown_background);
    let caller = tracing::dispatcher::get_default(tracing::Dispatch::clone);
    let builder = std::thread::Builder::new().name("leasehold".into());
    let thread = builder.spawn(move || {
        scopeguard::defer!(stopped());
        let is_set = !caller.is::<tracing::subscriber::NoSubscriber>();
        let _subscriber = is_set.then(|| tracing::dispatcher::set_default(&caller));
        // Waking a spawned task from its own thread costs no system call, unlike `block_on`'s.
        let _ = runtime.block_on(runtime.spawn(serve(registry, commands)));
        drop(runtime);
        logger::flush();
    })?;
    Ok(thread.thread().id())
}

async fn serve(mut registry: Registry, mut inbound: UnboundedReceiver<Command>) {
    let (mut commands, mut events) = (Vec::new(), Vec::new());
    let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));
    let mut alarm_at = Time::NEVER;
    let mut spin = Spinner::default();

    poll_fn(|cx| {
        // Replies come before timers, so that an answer which is here is not given up on.
        registry.transport.poll(cx, &mut events);
        let now = Time::now();
        let mut served = (!events.is_empty()).then_some(Served::Events);
        for event in events.drain(..) {
            registry.on_event(now, event);
        }
        while commands.len() < BUDGET
            && let Poll::Ready(1..) = inbound.poll_recv_many(cx, &mut commands, BUDGET)
        {}
        let more_commands = commands.len() >= BUDGET;
        let now = Time::now();
        for command in commands.drain(..) {
            served = Some(Served::Commands);
            registry.on_command(now, command);
        }
        registry.on_time(now, BUDGET);
        registry.transport.poll(cx, &mut events);
        if registry.has_stopped(now) {
            return Poll::Ready(());
        }

        // The alarm only ever moves earlier: ringing for nothing is cheaper than resetting it.
        let wake = registry.next_wake();
        let busy = more_commands || !events.is_empty() || wake <= now;
        if !busy && wake != Time::NEVER && wake.min(now + LONGEST_SLEEP) < alarm_at {
            alarm_at = wake.min(now + LONGEST_SLEEP);
            let at = tokio::time::Instant::now() + alarm_at.since(Time::now());
            alarm.as_mut().reset(at);
        }
        let rang = alarm_at != Time::NEVER && alarm.as_mut().poll(cx).is_ready();
        if rang {
            alarm_at = Time::NEVER;
        }
        let stays_awake = spin.stays_awake(now, served);
        if busy || rang {
            cx.waker().wake_by_ref();
        } else if stays_awake {
            // Whoever is waited for may need this core.
            if served.is_none() {
                std::thread::yield_now();
            }
            // Unlike a plain wake, this has the runtime look at the sockets first.
            let _ = pin!(tokio::task::yield_now()).poll(cx);
        }
        Poll::Pending
    })
    .await;

    // Merely dropping the receiver would strand a command that is being sent at this moment, and
    // with it the caller that waits for its answer.
    inbound.close();
    while inbound.recv().await.is_some() {}
}
