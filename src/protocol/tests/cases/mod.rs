//! The scripts on a store whose clock the test moves.
//!
//! These are what the models leave out, and what a real server's clock hides: the bounds on one
//! call's work, who is woken, and what happens in the very millisecond in which a lease ends.

mod absent_waiters;
mod cache;
mod dialects;
mod downgrade;
mod guarded;
mod inspection;
mod other_keys;
mod piles;
mod placement;
mod quick_paths;
mod rig;
mod stepped_clock;
mod turns;
mod wake_ups;
