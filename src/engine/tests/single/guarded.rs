//! Holders' guarded commands. Each call adds its number to one list, the ledger, which so shows
//! what has really run.

use std::sync::Arc;

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::Single;
use super::network::Packet;
use crate::engine::tests::coverage::Path;
use crate::engine::tests::keys::{NameState, texts};
use crate::engine::tests::sim::{Scenario, Sim};
use crate::engine::{Command, NewGuarded};
use crate::error::{Error, ErrorKind};
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::{GuardedCommands, Id, Op};
use crate::reply::Reply;
use crate::time::Time;

const LEDGER: &str = "ledger";

pub(super) struct GuardedCall {
    claim: Id,
    started: Time,
    /// Its third command fails.
    is_faulty: bool,
    answer: Option<oneshot::Receiver<Result<Vec<Reply>, Error>>>,
    run: Option<Run>,
    /// Its caller has been told that nothing ran or ever will.
    is_ruled_out: bool,
}

struct Run {
    /// The length that it gave the ledger.
    place: usize,
    was_awaited: bool,
    /// A restart has since lost what it wrote, and its receipt.
    is_undone: bool,
}

impl Sim<Single> {
    pub(super) fn call_guarded(&mut self, claim: Id) {
        let (id, is_faulty) = (self.next_id(), self.rng.one_in(6));
        let (mut commands, number) = (GuardedCommands::default(), id.to_string());
        commands.push(b"RPUSH", LEDGER.as_bytes(), [&number]);
        commands.push(b"LRANGE", LEDGER.as_bytes(), ["-1", "-1"]);
        if is_faulty {
            commands.push(b"INCRBY", LEDGER.as_bytes(), ["1"]);
            commands.push(b"RPUSH", LEDGER.as_bytes(), [&number]);
        }
        let (answer_to, answer) = oneshot::channel();
        let call = GuardedCall {
            claim,
            started: self.now,
            is_faulty,
            answer: Some(answer),
            run: None,
            is_ruled_out: false,
        };
        self.deployment.calls.insert(id, call);
        let user = &self.users[&claim];
        let client = user.owner.client;
        let new = NewGuarded {
            id,
            lease: user.lease.clone().unwrap(),
            commands: Arc::new(commands),
            answer_to,
        };
        self.note(format_args!("{claim} makes the guarded call {id}"));
        self.drive(client, |engine, now, outbox| {
            engine.on_command(now, Command::Guarded(Box::new(new)), outbox);
        });
    }

    /// For a command that the server has just run.
    pub(super) fn check_ledger(&mut self, packet: &Packet, before: &[NameState]) {
        let (single, request) = (&mut self.deployment, &packet.batch[0]);
        let seen = single.ledger.len().to_string();
        for number in texts(single.server.execute(&["LRANGE", LEDGER, &seen, "-1"])) {
            let id: Id = number.parse().unwrap();
            single.ledger.push(number);
            let Op::GuardedRun(_, attempt) = &request.op else {
                panic!("{request:?} has run call {id}");
            };
            let call = single.calls.get_mut(&id).unwrap();
            assert!(call.run.is_none(), "call {id} runs twice");
            assert!(
                !call.is_ruled_out,
                "call {id} runs after it was said not to"
            );
            let (user, now) = (&self.users[&call.claim], single.server.ms(self.now));
            let grant = user.grant();
            let mut holders = before[user.name].holders.iter();
            let has_grant = holders.any(|it| (it.id, it.number) == grant && it.gone_at > now);
            assert!(has_grant, "call {id} runs without its grant");
            let heir = self.heirs.get(&user.known_as).unwrap_or(&call.claim);
            assert_eq!(*heir, call.claim, "call {id} runs in another's turn");
            call.run = Some(Run {
                place: single.ledger.len(),
                was_awaited: packet.is_awaited,
                is_undone: false,
            });
            (self.coverage).note_if(attempt.number > 1, Path::GuardedRetried);
        }
    }

    pub(super) fn forget_ledger(&mut self) {
        self.deployment.ledger.clear();
        let calls = self.deployment.calls.values_mut();
        for run in calls.filter_map(|call| call.run.as_mut()) {
            run.is_undone = true;
        }
    }

    pub(super) fn collect_guarded_answers(&mut self) {
        let mut answers = Vec::new();
        for (&id, call) in &mut self.deployment.calls {
            let Some(receiver) = &mut call.answer else {
                continue;
            };
            match receiver.try_recv() {
                Ok(answer) => answers.push((id, answer)),
                // As in the real handle, the outcome is then unknown.
                Err(TryRecvError::Closed) => call.answer = None,
                Err(TryRecvError::Empty) => {
                    let client = &self.clients[self.users[&call.claim].owner.client];
                    let deadline = (call.started + self.request_timeout).max(client.paused_until);
                    assert!(self.now <= deadline, "call {id} has no answer in time");
                }
            }
        }
        for (id, answer) in answers {
            self.note(format_args!("call {id} is answered {answer:?}"));
            self.check_guarded_answer(id, answer);
        }
    }

    fn check_guarded_answer(&mut self, id: Id, answer: Result<Vec<Reply>, Error>) {
        let call = self.deployment.calls.get_mut(&id).unwrap();
        call.answer = None;
        let (replies, path) = match &answer {
            Ok(replies) => (&replies[..], Path::GuardedOk),
            Err(error) if error.kind() == ErrorKind::CommandFailed => {
                (error.earlier_replies().unwrap(), Path::GuardedFailed)
            }
            Err(error) => {
                let has_cause = match error.kind() {
                    ErrorKind::Lost => !self.users[&call.claim].is_held(self.now),
                    ErrorKind::Refused => self.scenario == Scenario::Chaos,
                    ErrorKind::Unavailable | ErrorKind::OutcomeUnknown => {
                        self.scenario != Scenario::Healthy
                    }
                    _ => false,
                };
                assert!(has_cause, "call {id} failed for nothing: {error}");
                if error.kind() == ErrorKind::OutcomeUnknown {
                    return self.coverage.note(Path::GuardedUnknown);
                }
                let stands = call.run.as_ref().is_some_and(|run| !run.is_undone);
                assert!(!stands, "call {id} has run, and is told: {error}");
                call.is_ruled_out = true;
                let is_lost = error.kind() == ErrorKind::Lost;
                return self.coverage.note_if(is_lost, Path::GuardedRefused);
            }
        };
        let run = (call.run.as_ref()).unwrap_or_else(|| panic!("call {id} has not run"));
        let last = Reply::Array(vec![Reply::Bytes(id.to_string().into())]);
        let real = [Reply::Integer(run.place as i64), last];
        assert_eq!(replies, real, "the replies of call {id}");
        assert_eq!(answer.is_err(), call.is_faulty, "whether call {id} failed");
        self.coverage.note(path);
        (self.coverage).note_if(!run.was_awaited, Path::GuardedResolved);
    }
}
