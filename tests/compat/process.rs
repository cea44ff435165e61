//! A running peer, as a test drives it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::builds::Build;
use crate::request::{Id, Lock, Request, Settings};
use crate::support::{eventually, ms, stays_pending};

/// It is killed when dropped, and releases nothing.
pub struct Peer {
    name: &'static str,
    label: String,
    child: Child,
    input: ChildStdin,
    output: Receiver<String>,
    answers: RefCell<HashMap<Id, Value>>,
    sent: Cell<Id>,
}

impl Peer {
    /// Returns once it has connected.
    pub async fn start(build: &'static Build, settings: &Settings) -> Self {
        let mut child = Command::new(&build.program)
            .arg(json!(settings).to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("start a peer");
        let stdout = BufReader::new(child.stdout.take().expect("piped"));
        let stderr = BufReader::new(child.stderr.take().expect("piped"));
        let (sender, output) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = stdout.lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        });
        // Printed by a thread of the test, it is shown only with that test's failure.
        thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                eprintln!("{}: {line}", build.name);
            }
        });
        let peer = Self {
            name: &build.name,
            label: settings.label.clone(),
            input: child.stdin.take().expect("piped"),
            child,
            output,
            answers: RefCell::default(),
            sent: Cell::new(0),
        };
        peer.run(Request::Ping).await;
        peer
    }

    /// How a lock's status should describe it.
    pub fn identity(&self) -> Value {
        let host = gethostname::gethostname();
        json!({ "host": host.to_string_lossy(), "pid": self.child.id(), "label": self.label })
    }

    pub fn send(&self, request: Request) -> Call<'_> {
        let id = self.sent.replace(self.sent.get() + 1);
        let line = format!("{}\n", json!([id, request]));
        let written = (&self.input).write_all(line.as_bytes());
        written.unwrap_or_else(|error| panic!("the peer of {} has ended: {error}", self.name));
        Call {
            peer: self,
            id,
            what: format!("{} to answer {request:?}", self.name),
        }
    }

    pub async fn ask(&self, request: Request) -> Value {
        self.send(request).answer().await
    }

    /// For a request that has nothing to say unless it fails.
    pub async fn run(&self, request: Request) {
        let call = self.send(request);
        assert_eq!(call.answer().await, Value::Null, "asked {}", call.what);
    }

    /// Takes a lock that is free, or is about to be.
    pub async fn hold(&self, lock: &Lock) -> Guard<'_> {
        self.send(Request::Lock(lock.clone())).granted().await
    }

    pub async fn assert_kept_out(&self, lock: &Lock) {
        let answer = self.ask(Request::TryLock(lock.clone())).await;
        assert_eq!(answer, Value::Null, "{} was not told busy", self.name);
    }

    fn has_answered(&self, id: Id) -> bool {
        let mut answers = self.answers.borrow_mut();
        while !answers.contains_key(&id) {
            match self.output.try_recv() {
                Ok(line) => answers.extend([serde_json::from_str::<(Id, Value)>(&line).unwrap()]),
                Err(TryRecvError::Empty) => return false,
                Err(TryRecvError::Disconnected) => panic!("the peer of {} has ended", self.name),
            }
        }
        true
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Both fail only if the peer is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A request that has been sent.
pub struct Call<'a> {
    peer: &'a Peer,
    id: Id,
    what: String,
}

impl<'a> Call<'a> {
    pub async fn answer(&self) -> Value {
        eventually(&self.what, || self.peer.has_answered(self.id)).await;
        self.peer.answers.borrow()[&self.id].clone()
    }

    pub fn is_pending(&self) -> bool {
        !self.peer.has_answered(self.id)
    }

    pub async fn granted(self) -> Guard<'a> {
        let answer = self.answer().await;
        let tokens = serde_json::from_value(answer.clone());
        Guard {
            peer: self.peer,
            id: self.id,
            tokens: tokens.unwrap_or_else(|_| panic!("asked {}, and got {answer}", self.what)),
        }
    }

    pub async fn cancel(self) {
        self.peer.run(Request::Cancel(self.id)).await;
    }
}

/// A guard that a peer keeps.
pub struct Guard<'a> {
    peer: &'a Peer,
    pub id: Id,
    /// One for each name.
    pub tokens: Vec<u64>,
}

impl<'a> Guard<'a> {
    pub async fn is_held(&self) -> bool {
        self.peer.ask(Request::IsHeld(self.id)).await == true
    }

    /// Watches the lease for longer than it could last without a renewal.
    pub async fn assert_outlives(&self, ttl: Duration) {
        let lost = self.peer.send(Request::Lost(self.id));
        let ending = async {
            while lost.is_pending() {
                sleep(ms(20)).await;
            }
        };
        stays_pending(
            &format!("the lease of {}", self.peer.name),
            ttl * 5 / 4,
            ending,
        )
        .await;
        assert!(self.is_held().await);
    }

    /// Fails the test unless the server still had the grant.
    pub async fn release(&self) {
        self.peer.run(Request::Release(self.id)).await;
    }

    /// Releases, and gives the guard of `waiter`, which must get higher tokens.
    pub async fn hand_to(&self, waiter: Call<'a>) -> Guard<'a> {
        assert!(waiter.is_pending(), "did not expect {} yet", waiter.what);
        self.release().await;
        let next = waiter.granted().await;
        next.assert_follows(&self.tokens);
        next
    }

    #[track_caller]
    pub fn assert_follows(&self, earlier: &[u64]) {
        let (name, tokens) = (self.peer.name, &self.tokens);
        let has_risen = tokens.iter().zip(earlier).all(|(new, old)| new > old);
        assert!(has_risen, "{name} got {tokens:?} after {earlier:?}");
    }
}
