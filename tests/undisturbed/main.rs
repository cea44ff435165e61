//! P9: nothing else that the library is asked to do costs a holder its lock, and it recovers as
//! soon as it can.

#[path = "../support/mod.rs"]
mod support;

mod kind;
mod work;

mod addresses;
mod bulk;
mod crowds;
mod dead_waiters;
mod flood;
mod fork;
mod long_queues;
mod recovery;
mod rivals;
mod stepped_clock;
mod user_code;
