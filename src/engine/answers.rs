//! The answers that callers are about to get.
//!
//! They go out together, once the engine has decided them all. Sent one by one, each would find the
//! application's threads asleep again, and pay for waking them.

use super::command::{Acquisition, Answer};
use crate::error::Error;
use crate::protocol::Response;

#[cfg_attr(test, derive(Debug))]
pub(super) enum DueAnswer {
    Acquired(Answer<Acquisition>, Result<Acquisition, Error>),
    Released(Answer<()>, Result<(), Error>),
    Queried(Answer<Response>, Result<Response, Error>),
}

#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct Answers(Vec<DueAnswer>);

impl Answers {
    pub(super) fn push(&mut self, answer: DueAnswer) {
        self.0.push(answer);
    }

    /// A caller that no longer listens has sent, or is about to send, its claim's end.
    pub(crate) fn deliver(&mut self) {
        for answer in self.0.drain(..) {
            match answer {
                DueAnswer::Acquired(to, answer) => _ = to.send(answer),
                DueAnswer::Released(to, answer) => _ = to.send(answer),
                DueAnswer::Queried(to, answer) => _ = to.send(answer),
            }
        }
    }
}
