//! The commands on strings.

use super::args::{SYNTAX, add, integer, next, span, word};
use super::frame::{Answered, Bytes, Frame};
use super::keys::{BAD_EXPIRY, moment};
use super::state::{Store, Stored};

pub(super) fn get(store: &mut Store, key: &[u8]) -> Answered {
    Ok(Frame::optional(store.get::<Bytes>(key)?))
}

pub(super) fn set(store: &mut Store, key: &[u8], value: &[u8], options: &[Bytes]) -> Answered {
    let (mut must_exist, mut gives_old, mut expiry, mut expires_by) = (None, false, None, None);
    let (mut options, now) = (options.iter(), store.now_ms());
    while let Some(option) = options.next() {
        let mut timed = |base, unit_ms| {
            let time = next(&mut options)?;
            (integer(time)? > 0).then_some(()).ok_or(BAD_EXPIRY)?;
            moment(base, time, unit_ms)
        };
        let option = word(option);
        // One of these may come twice, but not beside another.
        if matches!(&*option, "KEEPTTL" | "EX" | "PX" | "EXAT" | "PXAT")
            && *expires_by.get_or_insert(option.clone()) != option
        {
            return Err(SYNTAX.into());
        }
        match option.as_str() {
            "NX" if must_exist != Some(true) => must_exist = Some(false),
            "XX" if must_exist != Some(false) => must_exist = Some(true),
            "GET" => gives_old = true,
            "KEEPTTL" => expiry = store.expiry(key),
            "EX" => expiry = Some(timed(now, 1000)?),
            "PX" => expiry = Some(timed(now, 1)?),
            "EXAT" => expiry = Some(timed(0, 1000)?),
            "PXAT" => expiry = Some(timed(0, 1)?),
            _ => return Err(SYNTAX.into()),
        }
    }
    let old = gives_old.then(|| get(store, key)).transpose()?;
    if must_exist == Some(!store.keys.contains_key(key)) {
        return Ok(old.unwrap_or(Frame::Nil));
    }
    put(store, key, value.to_vec());
    store.set_expiry(key, expiry);
    // The time may have passed already.
    store.advance(store.now);
    Ok(old.unwrap_or_else(Frame::ok))
}

pub(super) fn append(store: &mut Store, key: &[u8], more: &[u8]) -> Answered {
    let old = store.get::<Bytes>(key)?.map(std::mem::take);
    let whole = [&old.unwrap_or_default(), more].concat();
    let length = Frame::count(whole.len());
    put(store, key, whole);
    Ok(length)
}

pub(super) fn increment(store: &mut Store, key: &[u8], step: i64) -> Answered {
    let sum = add(store.get::<Bytes>(key)?.as_deref(), step)?;
    put(store, key, sum.to_string().into());
    Ok(Frame::Integer(sum))
}

pub(super) fn decrement(store: &mut Store, key: &[u8], step: i64) -> Answered {
    let step = step.checked_neg().ok_or("ERR decrement would overflow")?;
    increment(store, key, step)
}

/// Unlike a list's, a range that ends before the string does still has its first byte.
pub(super) fn range(store: &mut Store, key: &[u8], first: i64, last: i64) -> Answered {
    let text = store.get::<Bytes>(key)?.map_or(&[][..], |it| &it[..]);
    let is_reversed = first < 0 && last < first;
    let part = &text[span(first, last.max(-(text.len() as i64)), text.len())];
    Ok(Frame::bulk(if is_reversed { &[] } else { part }))
}

/// Keeps the key's expiry.
fn put(store: &mut Store, key: &[u8], value: Bytes) {
    store.keys.insert(key.to_vec(), Stored::String(value));
}
