//! The clients' subscriptions on the server, and what goes wrong with a message on its way.
//!
//! A client's inbox and its Redisson channels share one session, whose number is the client's.

use super::Single;
use super::network::NetworkEvent;
use crate::engine::tests::coverage::{Fault, Path};
use crate::engine::tests::keys::texts;
use crate::engine::tests::sim::{Scenario, Sim, keyspace_of};
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::tests::wire;
use crate::protocol::{Event, Id, Message};
use crate::time::Time;

impl Sim<Single> {
    pub(super) fn subscribe_to_inbox(&mut self, client: usize) {
        self.subscribe_to(client, &keyspace_of(client).inbox());
    }

    fn subscribe_to(&mut self, client: usize, channel: &str) {
        let store = &mut self.deployment.server.store;
        wire::execute(store, client as u64, &["SUBSCRIBE", channel]);
    }

    /// Sees to the channels that an engine has asked for, or to its having stopped.
    pub(super) fn follow_subscriptions(&mut self, client: usize) {
        if self.clients[client].engine.is_none() {
            return self.deployment.server.store.disconnect(client as u64);
        }
        let is_lacking = self.clients[client].outbox.channels.values().any(|on| !on);
        let link = &mut self.deployment.links[client];
        if is_lacking && !std::mem::replace(&mut link.subscribe_is_planned, true) {
            self.plan_within(self.hop(), NetworkEvent::Subscribe(client));
        }
    }

    pub(super) fn subscribe(&mut self, client: usize) {
        let link = &mut self.deployment.links[client];
        // The end of the outage has an event of its own.
        if self.now < link.unsubscribed_until || self.clients[client].engine.is_none() {
            return;
        }
        link.subscribe_is_planned = false;
        let channels = self.clients[client].outbox.channels.iter_mut();
        let new =
            channels.filter_map(|(it, on)| (!std::mem::replace(on, true)).then(|| it.clone()));
        let new = Vec::from_iter(new);
        self.subscribe_to_inbox(client);
        new.iter().for_each(|it| self.subscribe_to(client, it));
        self.deliver(client, Event::Listening(true));
        for channel in new {
            self.deliver(client, Event::Published(channel));
        }
    }

    pub(super) fn unsubscribe(&mut self, client: usize, until: Time) {
        self.deployment.server.store.disconnect(client as u64);
        let link = &mut self.deployment.links[client];
        link.unsubscribed_until = link.unsubscribed_until.max(until);
        let channels = &mut self.clients[client].outbox.channels;
        channels.values_mut().for_each(|on| *on = false);
        if !channels.is_empty() {
            self.plan(self.now, NetworkEvent::Deliver(client, Event::Unsubscribed));
        }
        let notice = NetworkEvent::Deliver(client, Event::Listening(false));
        self.plan(self.now, notice);
        self.plan(until, NetworkEvent::Subscribe(client));
    }

    /// Sends what the last command has published on its way.
    pub(super) fn pass_messages_on(&mut self) {
        for (session, frame) in self.deployment.server.store.take_messages() {
            let (client, [_, channel, text]) = (session as usize, &texts(frame)[..]) else {
                panic!("a message has three parts");
            };
            if let Some(message) = Message::decode(text.as_bytes()) {
                let user = self.user_behind_mut(message.id).unwrap();
                assert_eq!(user.owner.client, client, "{message:?} goes astray");
                user.messages.push(message);
                (self.coverage).note_if(message.handoff.is_some(), Path::Handoff);
                self.send_message(client, Event::Message(message));
            } else if self.clients[client].outbox.channels.contains_key(channel) {
                self.coverage.note(Path::Announcement);
                self.send_message(client, Event::Published(channel.clone()));
            }
        }
    }

    fn send_message(&mut self, client: usize, event: Event) {
        let delivery = NetworkEvent::Deliver(client, event);
        if !self.goes_wrong() && !self.goes_wrong() {
            return self.plan_within(self.hop(), delivery);
        }
        let copies = self.rng.u8(..5);
        self.coverage.inject(match copies {
            0 => Fault::LostMessage,
            1 => Fault::Delay,
            _ => Fault::DuplicateMessage,
        });
        for _ in 0..copies {
            let limit = self.rng.pick(&[self.hop(), self.ttl, self.ttl * 4]);
            self.plan_within(limit, delivery.clone());
        }
    }

    /// An old message does most harm when its claim is back in the queue.
    pub(super) fn maybe_repeat_a_message(&mut self, id: Id) {
        let user = &self.users[&self.heir_of(id)];
        if self.scenario == Scenario::Chaos
            && let Some(&old) = self.rng.choice(&user.messages)
            && self.rng.bool()
        {
            let echo = NetworkEvent::Deliver(user.owner.client, Event::Message(old));
            self.coverage.inject(Fault::DuplicateMessage);
            self.plan_within(self.hop() * 2, echo);
        }
    }
}
