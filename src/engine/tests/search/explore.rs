//! Visits every state, breadth first, and finds the way back from one that breaks a promise.

use std::fmt;

use indexmap::IndexSet;

use super::bounds::Delay;
use super::choices::{Choice, choices};
use super::coverage::Coverage;
use super::network::Network;
use super::promises::covers;
use super::world::{State, World};

/// A broken promise, and the choices that lead to it.
pub(super) struct Violation {
    pub(super) broken: String,
    pub(super) run: Vec<String>,
}

impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}, after these choices:", self.broken)?;
        self.run.iter().try_for_each(|it| writeln!(f, "    {it}"))
    }
}

/// A server has just taken a step and sent these packets, and what follows must depend on that.
#[derive(Clone, Copy)]
struct Focus(u8, Network);

impl Focus {
    fn allows(self, choice: Choice) -> bool {
        match choice {
            Choice::Hear(packet) | Choice::Lose(packet) => self.1.has(packet),
            Choice::Tick { .. } => true,
            _ => choice.server() == Some(self.0),
        }
    }
}

pub(super) struct Search<'a> {
    world: &'a mut World,
    /// Whether to skip the orders that differ only in how early a server takes a step.
    reduces: bool,
    /// In the order in which they were found, which makes this the queue too.
    pub(super) states: IndexSet<State, foldhash::fast::RandomState>,
    parents: Vec<u32>,
    pub(super) transitions: u64,
    pub(super) coverage: Coverage,
}

impl<'a> Search<'a> {
    pub(super) fn run(world: &'a mut World, reduces: bool) -> Result<Self, Violation> {
        let mut search = Self {
            world,
            reduces,
            states: IndexSet::from_iter([State::FIRST]),
            parents: vec![0],
            transitions: 0,
            coverage: Coverage::default(),
        };
        let (mut index, mut path, mut found) = (0, Vec::new(), Vec::new());
        while let Some(&state) = search.states.get_index(index) {
            let mut collect = |next: &State, _: &[Choice]| found.push(*next);
            if let Err(broken) = search.expand(&state, None, &mut path, &mut collect) {
                let run = search.way_to(index, path);
                return Err(Violation { broken, run });
            }
            for next in found.drain(..) {
                if search.states.insert(next) {
                    search.parents.push(index as u32);
                }
            }
            index += 1;
        }
        Ok(search)
    }

    /// Goes on to the next states that are worth keeping, and shows each with the `path` to it.
    /// After an error, the path leads to that.
    fn expand(
        &mut self,
        state: &State,
        focus: Option<Focus>,
        path: &mut Vec<Choice>,
        visit: &mut dyn FnMut(&State, &[Choice]),
    ) -> Result<(), String> {
        let is_ending = state.now >= self.world.bounds.instants;
        let mut choices = choices(self.world, state);
        if choices.is_empty() {
            self.coverage.note_end();
        }
        if is_ending {
            choices.truncate(1);
        }
        for choice in choices {
            if focus.is_some_and(|focus| !focus.allows(choice)) {
                continue;
            }
            path.push(choice);
            self.transitions += 1;
            let (next, sent) = self.world.apply(state, choice)?;
            self.coverage.note(self.world, state, choice, &next);
            match choice.server() {
                _ if is_ending && next.now == state.now => self.expand(&next, None, path, visit)?,
                Some(server) if self.can_be_put_off(state, choice, server, &next) => {
                    self.expand(&next, Some(Focus(server, sent)), path, visit)?;
                }
                _ => visit(&next, path),
            }
            path.pop();
        }
        Ok(())
    }

    /// Whether this step of a server need only be tried directly before one that depends on it.
    fn can_be_put_off(&self, before: &State, choice: Choice, server: u8, after: &State) -> bool {
        let world = &*self.world;
        let may_go_unheard = world.bounds.delay != Delay::None
            || matches!(choice, Choice::Run(packet) if world.is_stray(packet));
        let uncovers = |client| {
            world.held(before, client).is_some_and(|lease| {
                let covers = |state| covers(world, state, server, (client, lease));
                covers(before) && !covers(after)
            })
        };
        self.reduces
            && !(world.bounds.is_quorum() && may_go_unheard)
            && !(0..world.bounds.clients).any(uncovers)
    }

    /// The choices from the first state to this one, and then those of `rest`.
    fn way_to(&mut self, mut index: usize, mut rest: Vec<Choice>) -> Vec<String> {
        while index > 0 {
            let child = self.states[index];
            index = self.parents[index] as usize;
            let (parent, mut way) = (self.states[index], Vec::new());
            let mut find = |next: &State, path: &[Choice]| {
                if *next == child && way.is_empty() {
                    way = path.to_vec();
                }
            };
            (self.expand(&parent, None, &mut Vec::new(), &mut find)).unwrap();
            rest.splice(..0, way);
        }
        rest.iter().map(|it| it.describe(self.world)).collect()
    }
}

/// Makes the choices that a [`Violation`] has listed, and checks the promises on the way.
pub(super) fn replay<'a>(
    world: &mut World,
    lines: impl IntoIterator<Item = &'a str>,
) -> Result<State, Violation> {
    let (mut state, mut run) = (State::FIRST, Vec::new());
    for line in lines.into_iter().map(str::trim).filter(|it| !it.is_empty()) {
        let open = choices(world, &state);
        let Some(&choice) = open.iter().find(|it| it.describe(world) == line) else {
            let open = Vec::from_iter(open.iter().map(|it| it.describe(world)));
            panic!("{line:?} is not among the choices {open:#?}");
        };
        run.push(line.to_owned());
        match world.apply(&state, choice) {
            Ok((next, _)) => state = next,
            Err(broken) => return Err(Violation { broken, run }),
        }
    }
    Ok(state)
}
