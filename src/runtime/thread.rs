//! The client's thread: one task that takes the driver's turns, and sleeps between them.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Handle, Runtime};
use tracing::Level;

use super::logger::{self, SharedLogger, Trace};
use super::shortcut::SharedDriver;
use super::state::ThreadState;
use super::telemetry::Reporter;
use super::wakers::KnownExecutor;
use crate::time::Time;

/// Tokio's timers stand still while the machine is suspended. This bounds how long a holder then
/// goes without its signal.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Owns the driver, which goes when this does.
pub(super) struct ClientTask {
    pub(super) driver: Arc<SharedDriver>,
    pub(super) state: Arc<ThreadState>,
    pub(super) reporter: Reporter,
}

impl ClientTask {
    /// Starts the thread, which drops `exit` when it has closed its connections.
    pub(super) fn spawn(self, exit: impl Send + 'static) -> std::io::Result<()> {
        // The blocking threads serve only DNS look-ups, which are limited for each host.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .enable_time()
            .event_interval(8)
            .thread_name("leasehold-dns")
            .build()?;
        // A plain drop would wait for those look-ups, and would panic inside the caller's runtime.
        let runtime = scopeguard::guard(runtime, Runtime::shutdown_background);
        let (trace, driver) = (Trace::of_client(), self.driver.clone());
        let builder = std::thread::Builder::new().name("leasehold".into());
        let thread = builder.spawn(move || {
            let (state, reporter) = (self.state.clone(), self.reporter.clone());
            scopeguard::defer! {
                state.pool.close();
                state.stopped.cancel();
                drop(exit);
            }
            let _logger = logger::install(trace, reporter.backlog.clone());
            (runtime.handle()).block_on(learn(KnownExecutor::TokioMultiThreadBlockOn));
            runtime.block_on(learn(KnownExecutor::TokioCurrentThreadBlockOn));
            #[cfg(feature = "metrics")]
            runtime.spawn(reporter.samples.clone().sweep());
            // Waking a spawned task from its own thread costs no system call, unlike `block_on`'s.
            let _ = runtime.block_on(runtime.spawn(self.run()));
            drop(runtime);
            #[cfg(feature = "metrics")]
            reporter.samples.flush();
        })?;
        driver.thread.get_or_init(|| thread.thread().clone());
        Ok(())
    }

    /// Runs as a task of the application's runtime instead, and stops if that does.
    pub(super) fn spawn_task(self, runtime: &Handle) {
        let stopped = self.state.stopped.clone();
        #[cfg(feature = "metrics")]
        let samples = self.reporter.samples.clone();
        #[cfg(feature = "metrics")]
        runtime.spawn((stopped.clone()).run_until_cancelled_owned(samples.clone().sweep()));
        let stop = stopped.drop_guard();
        runtime.spawn(async move {
            self.run().await;
            #[cfg(feature = "metrics")]
            samples.flush();
            drop(stop);
        });
    }

    async fn run(self) {
        learn(KnownExecutor::TokioTask).await;
        // Caught while the engine is still there, since dropping that is what tells the callers.
        if let Err(payload) = AssertUnwindSafe(self.serve()).catch_unwind().await {
            let panic = self.state.record_panic(&*payload).to_owned();
            let event = move || tracing::error!(panic, "the client's thread has panicked");
            logger::log(Level::ERROR, event);
        }
        let driver = self.driver.lock().take();
        // Merely dropping the receiver would strand a command that is being sent at this moment,
        // and with it the caller that waits for its answer.
        if let Some(mut driver) = driver {
            driver.inbound.close();
            while driver.inbound.recv().await.is_some() {}
        }
    }

    async fn serve(&self) {
        let (mut muted, clock) = (None, &self.state.clock);
        let has_own_thread = clock.runtime().is_none();
        let longest_sleep = if has_own_thread {
            LONGEST_SLEEP
        } else {
            Duration::MAX
        };
        let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));

        poll_fn(|cx| {
            if has_own_thread && muted.is_none() {
                muted = logger::mute_dependencies();
            }
            let mut guard = self.driver.lock();
            let driver = guard.as_mut().expect("only this task takes it");
            if let Some(payload) = driver.panic.take() {
                resume_unwind(payload);
            }
            if has_own_thread && driver.logger.is_none() {
                (driver.logger, driver.waker) =
                    (SharedLogger::of_this_thread(), cx.waker().clone());
            }
            let (now, wake) = driver.turn(cx);
            if now >= driver.engine.stops_at() {
                return Poll::Ready(());
            }

            // The alarm only ever moves earlier: ringing for nothing is cheaper than resetting it.
            let is_busy = wake <= now;
            if !is_busy && wake != Time::NEVER && wake.min(now + longest_sleep) < driver.alarm_at {
                driver.alarm_at = wake.min(now + longest_sleep);
                let at = tokio::time::Instant::now() + driver.alarm_at.since(clock.now());
                alarm.as_mut().reset(at);
            }
            let rang = driver.alarm_at != Time::NEVER && alarm.as_mut().poll(cx).is_ready();
            if rang {
                driver.alarm_at = Time::NEVER;
            }
            let is_calm = !is_busy && !rang && driver.may_doze();
            let doze = driver.doze.begin(now, is_calm.then_some(wake));
            self.driver.publish(driver);

            if is_busy || rang {
                cx.waker().wake_by_ref();
            } else if let Some(until) = doze {
                self.driver.doze(guard, clock, until);
            }
            Poll::Pending
        })
        .await;
    }
}

impl Drop for ClientTask {
    fn drop(&mut self) {
        let driver = self.driver.lock().take();
        drop(driver);
    }
}

async fn learn(executor: KnownExecutor) {
    poll_fn(|cx| {
        executor.learn(cx.waker());
        Poll::Ready(())
    })
    .await;
}
