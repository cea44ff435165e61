//! Takes news to every entry of the engine, a few entries at a time.
//!
//! A pass goes down the entries' indexes. Removing an entry moves the last one into its place, so
//! none is missed, and one may hear the news twice.

use super::input::Input;

#[derive(Clone, Copy)]
pub(super) enum News {
    Shutdown,
    /// The server may have lost what it had confirmed.
    ServerChanged,
    InboxChanged,
}

#[derive(Clone, Copy, Default)]
#[cfg_attr(test, derive(Debug))]
struct Pass {
    /// The entries below this index have yet to hear.
    left: usize,
    /// The news has come again. Starting over at once could keep it from the lowest for ever.
    repeats: bool,
}

#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Broadcasts([Pass; 3]);

impl Broadcasts {
    pub(super) fn start(&mut self, news: News, entries: usize) {
        match &mut self.0[news as usize] {
            Pass { left: left @ 0, .. } => *left = entries,
            pass => pass.repeats = true,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.0.iter().all(|pass| pass.left == 0)
    }

    /// The index of the next entry to tell, and what.
    pub(super) fn next(&mut self, entries: usize) -> Option<(usize, Input)> {
        let inputs = [Input::Shutdown, Input::Hint(None), Input::InboxChanged];
        let mut passes = self.0.iter_mut().zip(inputs);
        let (pass, input) = passes.find(|(pass, _)| pass.left > 0)?;
        let index = pass.left.min(entries).saturating_sub(1);
        pass.left = match index == 0 && std::mem::take(&mut pass.repeats) {
            true => entries,
            false => index,
        };
        Some((index, input))
    }
}
