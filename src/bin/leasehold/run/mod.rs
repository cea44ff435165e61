//! `run`: takes the lock, and sees to it that the job does not outlive it.
//!
//! 1. The job is a process group. The lock is released only once that is empty, or has been killed.
//! 2. While this process runs, it ends the job itself: SIGTERM when the lease ends, and SIGKILL
//!    before the key can expire.
//! 3. When it is stopped or killed, the [`keeper`] does, by the last deadline that it was told.

mod acquire;
mod job;
pub mod keeper;
mod signals;
mod supervisor;
mod terminal;
mod waiting;

use leasehold::{ClientBuilder, LossReason};

use self::keeper::Keeper;
use self::signals::Signals;
use self::supervisor::Supervisor;
use self::terminal::Terminal;
use crate::args::RunArgs;
use crate::exit::{Exit, Failure};
use crate::kill::SignalScope;
use crate::text;

pub async fn run(builder: ClientBuilder, args: &RunArgs) -> Result<Exit, Failure> {
    let terminal = Terminal::open();
    let mut signals = Signals::default();
    signals.catch(&signals::FATAL)?;
    let builder = builder.label(args.label.as_deref().unwrap_or_default());
    let client = builder.ttl(args.ttl).connect_lazy()?;
    let keeper = Keeper::start()?;

    // Leaving early drops the client, which waits until the claim is out of the queue.
    let guard = tokio::select! {
        biased;
        signal = signals.next() => {
            return Ok(terminal.exit_for_signal(signal as i32, SignalScope::Process));
        }
        guard = acquire::acquire(&client, args) => guard?,
        never = waiting::show(&client, &args.name, &terminal) => match never {},
    };

    let supervisor = Supervisor::start(args, guard.lease(), keeper, signals, terminal);
    let outcome = match supervisor {
        Ok(supervisor) => supervisor.run_to_end().await,
        Err(failure) => Err(failure),
    };
    match (outcome, guard.release().await) {
        (Ok(_), Err(error)) if error.loss_reason() == Some(LossReason::Vanished) => {
            Err(error.into())
        }
        (Ok(exit), Err(error)) if error.loss_reason().is_none() => {
            text::say(error);
            Ok(exit)
        }
        (outcome, _) => outcome,
    }
}
