//! Turns the replies to one write into outcomes, or into requests to send again.

use redis::Value;

use super::lane::{Lane, as_batch};
use crate::error::ErrorKind;
use crate::net::backlog::QueuedRequest;
use crate::net::replication::gives_a_lease;
use crate::protocol::{Event, Outcome, Recovery, Replay, RequestError};
use crate::time::Time;

impl Lane {
    pub(super) fn on_replies(
        &mut self,
        mut replies: Vec<Value>,
        now: Time,
        events: &mut Vec<Event>,
    ) {
        let Some(write) = self.in_flight.pop_front() else {
            return;
        };
        let shortfall = write.confirmation.and_then(|confirmation| {
            self.confirming = None;
            Some((confirmation, confirmation.shortfall(replies.pop())?))
        });
        let (mut broken, mut carried) = (None, write.load);
        let mut replies = replies.into_iter();
        for batch in write.batches {
            self.backlog.finished(&batch);
            let reply = replies.nth(batch[0].asking.into()).unwrap_or(Value::Nil);
            let decoded = as_batch(&batch).decode(reply);
            let results = match decoded {
                Ok(results) => {
                    (self.troubled_at, self.answered_at, self.has_served) = (None, now, true);
                    results
                }
                Err(RequestError {
                    redirect: Some(to), ..
                }) if self.follows(&to, &batch) => {
                    self.redirect(&to, batch, events);
                    continue;
                }
                Err(failed) if self.prepare_resend(&failed, &batch, write.per_slot) => {
                    for mut queued in batch {
                        queued.alone |= failed.recovery == Some(Recovery::SendAlone);
                        queued.with_source |= failed.recovery == Some(Recovery::SendSource);
                        self.backlog.push(queued);
                    }
                    continue;
                }
                Err(failed) => vec![Err(failed); batch.len()],
            };
            for (queued, result) in batch.iter().zip(results) {
                let may_have_run = !result.as_ref().is_err_and(|failed| {
                    failed.is_refusal && queued.request.op.properties().replay == Replay::Never
                });
                let result = result.and_then(|reply| match &shortfall {
                    Some((wait, failed)) if gives_a_lease(&queued.request.op, &reply) => {
                        Err(wait.error_for(&queued.request, failed))
                    }
                    _ => Ok(reply),
                });
                events.push(match result {
                    Ok(reply) => {
                        carried.bytes += self.backlog.note_reply(queued, &reply);
                        let sent = write.sent;
                        Event::Outcome(queued.request.tag.id, Outcome::Answered { reply, sent })
                    }
                    Err(mut failed) => {
                        // The server has logged the connection out, and the next has newer credentials.
                        if failed.recovery == Some(Recovery::Reconnect)
                            && self.endpoint.keyring.is_some()
                            && failed.error.kind() == ErrorKind::PermissionDenied
                        {
                            failed.error = failed.error.outage();
                        }
                        let event = queued.failure(&failed.error, may_have_run);
                        match failed.recovery {
                            Some(Recovery::Reconnect) => broken = Some(failed.error),
                            Some(Recovery::Rediscover) => self.mark_unhealthy(now),
                            _ => {}
                        }
                        event
                    }
                });
            }
        }
        self.window.on_reply(carried, write.mark, write.sent, now);
        self.admission.on_reply(carried, write.sent, now);
        if let Some(error) = broken {
            self.disconnect(&error, events);
        }
    }

    /// Prepares to send a rejected batch again, if that can turn out differently.
    fn prepare_resend(
        &mut self,
        failed: &RequestError,
        batch: &[QueuedRequest],
        was_per_slot: bool,
    ) -> bool {
        match failed.recovery {
            Some(Recovery::SendSource) if !batch.iter().any(|queued| queued.with_source) => {}
            Some(Recovery::SplitBySlot) if !was_per_slot => self.per_slot = true,
            Some(Recovery::SendAlone) if batch.len() > 1 => {}
            _ => return false,
        }
        true
    }
}
