//! The commands on hashes, lists and sets.

use super::args::{ARITY, add, integer, span};
use super::frame::{Answered, Bytes, Frame};
use super::state::{Hash, List, Set, Store};

pub(super) fn hash(
    store: &mut Store,
    key: &[u8],
    work: impl FnOnce(&mut Hash) -> Frame,
) -> Answered {
    store.with(key, |it| Ok(work(it)))
}

pub(super) fn list(
    store: &mut Store,
    key: &[u8],
    work: impl FnOnce(&mut List) -> Frame,
) -> Answered {
    store.with(key, |it| Ok(work(it)))
}

pub(super) fn set(store: &mut Store, key: &[u8], work: impl FnOnce(&mut Set) -> Frame) -> Answered {
    store.with(key, |it| Ok(work(it)))
}

pub(super) fn set_fields(store: &mut Store, key: &[u8], pairs: &[Bytes]) -> Answered {
    let (pairs @ [_, ..], []) = pairs.as_chunks::<2>() else {
        return Err(ARITY.into());
    };
    hash(store, key, |hash| {
        let before = hash.len();
        hash.extend(pairs.iter().cloned().map(<(_, _)>::from));
        Frame::count(hash.len() - before)
    })
}

pub(super) fn increment_field(store: &mut Store, key: &[u8], field: &[u8], step: i64) -> Answered {
    store.with(key, |hash: &mut Hash| {
        let sum = add(hash.get(field), step)?;
        hash.insert(field.to_vec(), sum.to_string().into());
        Ok(Frame::Integer(sum))
    })
}

/// Always the first ones, so that a test repeats.
pub(super) fn some_fields(store: &mut Store, key: &[u8], count: i64) -> Answered {
    let count = usize::try_from(count).map_err(|_| "ERR memory:// does not repeat fields")?;
    hash(store, key, |hash| Frame::strings(hash.keys().take(count)))
}

pub(super) fn push(store: &mut Store, key: &[u8], in_front: bool, items: &[Bytes]) -> Answered {
    list(store, key, |list| {
        let push = if in_front {
            List::push_front
        } else {
            List::push_back
        };
        items.iter().for_each(|item| push(list, item.clone()));
        Frame::count(list.len())
    })
}

pub(super) fn pop(
    store: &mut Store,
    key: &[u8],
    in_front: bool,
    count: Option<&Bytes>,
) -> Answered {
    let count = count.map(|it| integer(it)).transpose()?;
    let count = count.map(usize::try_from).transpose();
    let count = count.map_err(|_| "ERR value is out of range, must be positive")?;
    let pop = if in_front {
        List::pop_front
    } else {
        List::pop_back
    };
    list(store, key, |list| match count {
        Some(count) if !list.is_empty() => Frame::strings((0..count).map_while(|_| pop(list))),
        _ => Frame::optional(pop(list)),
    })
}

/// Gives a part of a list, or keeps only that.
pub(super) fn slice(store: &mut Store, key: &[u8], trims: bool, first: i64, last: i64) -> Answered {
    list(store, key, |list| {
        let part = span(first, last, list.len());
        if !trims {
            return Frame::strings(list.range(part));
        }
        list.truncate(part.end);
        list.drain(..part.start);
        Frame::ok()
    })
}
