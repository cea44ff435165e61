//! One turn of the client: it feeds the engine with events, the time and commands.

use std::any::Any;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use tokio::sync::mpsc::UnboundedReceiver;

use super::doze::Doze;
use super::intake::Intake;
use super::listeners::{Listener, Listeners};
use super::logger::SharedLogger;
use super::state::ThreadState;
use super::telemetry::Telemetry;
use super::transport::Transport;
use crate::engine::{Command, Engine, EngineOptions};
use crate::protocol::Event;
use crate::time::Time;

/// The most commands, and the most timers, served before the sockets get their turn.
const BUDGET: usize = 256;
/// The server gets to work on this many commands while the next are served.
const SEND_EVERY: usize = 64;
/// As `BUDGET`, for the commands that are only put aside, or are about a claim that never started.
const SORTING_BUDGET: usize = 16_384;

pub(super) enum ThreadCommand {
    /// A new claim or a query, and when it was made.
    Call(Time, Command<Telemetry>),
    Engine(Command<Telemetry>),
    /// Work that needs a runtime, but not the engine.
    Spawn(BoxFuture<'static, ()>),
    /// Adds a listener, or with `false` removes it.
    Listen(Arc<Listener>, bool),
    /// Runs between two steps of the engine.
    Run(Box<dyn FnOnce() + Send>),
}

pub(super) struct Driver {
    pub(super) inbound: UnboundedReceiver<ThreadCommand>,
    commands: Vec<ThreadCommand>,
    pub(super) intake: Intake<Telemetry>,
    pub(super) engine: Engine<Telemetry>,
    pub(super) transports: Vec<Box<dyn Transport>>,
    pub(super) events: Vec<Vec<Event>>,
    listeners: Listeners,
    pub(super) state: Arc<ThreadState>,
    /// Set once the client has a thread of its own, with the waker of its task.
    pub(super) logger: Option<SharedLogger>,
    pub(super) waker: Waker,
    /// When that task wakes at the latest.
    pub(super) alarm_at: Time,
    pub(super) doze: Doze,
    /// What a caller's turn has panicked with.
    pub(super) panic: Option<Box<dyn Any + Send>>,
}

impl Driver {
    pub(super) fn new(
        options: EngineOptions,
        transports: Vec<Box<dyn Transport>>,
        inbound: UnboundedReceiver<ThreadCommand>,
        state: Arc<ThreadState>,
    ) -> Self {
        Self {
            inbound,
            commands: Vec::new(),
            intake: Intake::new(options.request_timeout),
            engine: Engine::new(options),
            events: vec![Vec::new(); transports.len()],
            transports,
            listeners: Listeners::default(),
            state,
            logger: None,
            waker: Waker::noop().clone(),
            alarm_at: Time::NEVER,
            doze: Doze::default(),
            panic: None,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.transports.iter().all(|it| it.is_idle())
    }

    /// Whether it expects neither a reply nor a hand-off.
    pub(super) fn may_doze(&self) -> bool {
        self.is_idle() && self.engine.entry_count() <= self.engine.holders().min(1)
    }

    /// Gives the time at its end, and when the next is due.
    pub(super) fn turn(&mut self, cx: &mut Context<'_>) -> (Time, Time) {
        // The time is read first, and replies come before timers, so that nothing is given up on
        // without a look at what has arrived by then.
        let now = self.state.clock.now();
        for server in 0..self.transports.len() {
            self.transports[server].poll(cx, now, &mut self.events[server]);
            self.pass_events_on(server, now);
        }
        self.engine.on_time(now, BUDGET, &mut self.transports);

        let mut is_busy = self.take_commands(cx);
        let (now, mut wake) = (self.state.clock.now(), self.engine.next_wake());
        for (transport, events) in self.transports.iter_mut().zip(&mut self.events) {
            transport.poll(cx, now, events);
            wake = wake.min(transport.next_wake());
            is_busy |= !events.is_empty();
        }
        (now, if is_busy { now } else { wake })
    }

    /// Says whether there were any.
    pub(super) fn pass_events_on(&mut self, server: usize, now: Time) -> bool {
        let has_events = !self.events[server].is_empty();
        let events = self.events[server].drain(..);
        let events = events.inspect(|event| self.listeners.on_event(event));
        (self.engine).on_events(now, server, events, &mut self.transports);
        has_events
    }

    /// Serves one turn's worth of commands. Says whether more are left.
    fn take_commands(&mut self, cx: &mut Context<'_>) -> bool {
        let (inbound, buffer) = (&mut self.inbound, &mut self.commands);
        let (mut received, mut served) = (0, 0);
        let (engine, outbox) = (&mut self.engine, &mut self.transports);
        while served < BUDGET
            && received < SORTING_BUDGET
            && let Poll::Ready(count @ 1..) = inbound.poll_recv_many(cx, buffer, SEND_EVERY)
        {
            received += count;
            self.doze.end_run();
            let now = self.state.clock.now();
            for command in buffer.drain(..) {
                match command {
                    ThreadCommand::Call(made, call) => {
                        if let Some(call) = self.intake.admit(made, call) {
                            engine.on_call(made, now, call, outbox);
                        }
                        continue;
                    }
                    ThreadCommand::Engine(Command::End(id, _)) if !engine.has(id) => continue,
                    ThreadCommand::Engine(command) => {
                        // A shutdown flushes the writes that came before it.
                        if matches!(command, Command::Shutdown(_)) {
                            for (made, call) in self.intake.take_all() {
                                engine.on_call(made, now, call, outbox);
                            }
                        }
                        engine.on_command(now, command, outbox);
                    }
                    ThreadCommand::Spawn(_) if engine.is_closing() => {}
                    ThreadCommand::Spawn(work) => {
                        tokio::spawn(self.state.stopped.clone().run_until_cancelled_owned(work));
                    }
                    ThreadCommand::Listen(listener, true) => self.listeners.add(listener, outbox),
                    ThreadCommand::Listen(listener, false) => {
                        self.listeners.remove(&listener, outbox)
                    }
                    ThreadCommand::Run(work) => work(),
                }
                served += 1;
            }
            if count == SEND_EVERY && self.intake.is_empty() {
                for (transport, events) in outbox.iter_mut().zip(&mut self.events) {
                    transport.poll_open(now, events);
                }
            }
        }
        let now = self.state.clock.now();
        (self.intake).end_turn(now, |made, call| engine.on_call(made, now, call, outbox));
        served >= BUDGET || received >= SORTING_BUDGET || !self.intake.is_empty()
    }
}
