//! The kinds of lock: thin handles over the watchdog.

mod handle;
mod mutex;

pub(crate) use handle::Handle;
pub use mutex::Mutex;
