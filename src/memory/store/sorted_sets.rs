//! The commands on sorted sets.

use super::args::{SYNTAX, float, integer, next, span, word};
use super::frame::{Answered, Bytes, Frame};
use super::state::{SortedSet, Store};

/// Turns the bits of a float into a number that sorts as the float does, and back.
fn flip(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// Adding zero turns -0 into 0.
fn stored(score: f64) -> i64 {
    flip((score + 0.0).to_bits().cast_signed())
}

fn value(score: i64) -> f64 {
    f64::from_bits(flip(score).cast_unsigned())
}

fn text(score: i64) -> Bytes {
    value(score).to_string().into()
}

impl SortedSet {
    fn insert(&mut self, member: &[u8], score: f64) {
        self.remove(member);
        self.scores.insert(member.to_vec(), stored(score));
        self.order.insert((stored(score), member.to_vec()));
    }

    fn remove(&mut self, member: &[u8]) -> bool {
        let removed = self.scores.remove_entry(member);
        removed.is_some_and(|(member, score)| self.order.remove(&(score, member)))
    }

    /// The members with a score from `min` to `max`, both included.
    fn between(&self, min: i64, max: i64) -> impl DoubleEndedIterator<Item = &(i64, Bytes)> {
        (self.order).range((min, Bytes::new())..(min.max(max + 1), Bytes::new()))
    }
}

/// One that starts with `(` leaves its own score out, which is a `step` towards the other.
fn bound(text: &[u8], step: i64) -> Result<i64, String> {
    Ok(match text {
        [b'(', number @ ..] => stored(float(number)?) + step,
        number => stored(float(number)?),
    })
}

/// Unlike a bound, it may not be infinite merely by being too large.
fn new_score(text: &[u8]) -> Result<f64, String> {
    match float(text)? {
        score if score.is_finite() || !text.iter().any(u8::is_ascii_digit) => Ok(score),
        _ => Err("ERR value is not a valid float".into()),
    }
}

pub(super) fn add(store: &mut Store, key: &[u8], args: &[Bytes]) -> Answered {
    let must_exist = match args.first().map(|it| word(it)).as_deref() {
        Some("NX") => Some(false),
        Some("XX") => Some(true),
        Some("GT" | "LT" | "CH" | "INCR") => return Err(SYNTAX.into()),
        _ => None,
    };
    let (pairs @ [_, ..], []) = args[usize::from(must_exist.is_some())..].as_chunks::<2>() else {
        return Err(SYNTAX.into());
    };
    let scores = pairs.iter().map(|[score, _]| new_score(score));
    let scores = scores.collect::<Result<Vec<_>, _>>()?;
    store.with(key, |set: &mut SortedSet| {
        let before = set.scores.len();
        for ([_, member], score) in pairs.iter().zip(scores) {
            if must_exist != Some(!set.scores.contains_key(member)) {
                set.insert(member, score);
            }
        }
        Ok(Frame::count(set.scores.len() - before))
    })
}

pub(super) fn increment(store: &mut Store, key: &[u8], step: &[u8], member: &[u8]) -> Answered {
    let step = new_score(step)?;
    store.with(key, |set: &mut SortedSet| {
        let sum = set.scores.get(member).map_or(0.0, |&it| value(it)) + step;
        if sum.is_nan() {
            return Err("ERR resulting score is not a number (NaN)".into());
        }
        set.insert(member, sum);
        Ok(Frame::Bulk(text(stored(sum))))
    })
}

pub(super) fn remove(store: &mut Store, key: &[u8], members: &[Bytes]) -> Answered {
    store.with(key, |set: &mut SortedSet| {
        Ok(Frame::count(
            members.iter().filter(|it| set.remove(it)).count(),
        ))
    })
}

pub(super) fn scores(
    store: &mut Store,
    key: &[u8],
    members: &[Bytes],
) -> Result<Vec<Frame>, String> {
    store.with(key, |set: &mut SortedSet| {
        let score = |member| Frame::optional(set.scores.get(member).copied().map(text));
        Ok(members.iter().map(score).collect())
    })
}

pub(super) fn count(store: &mut Store, key: &[u8], min: &[u8], max: &[u8]) -> Answered {
    let (min, max) = (bound(min, 1)?, bound(max, -1)?);
    store.with(key, |set: &mut SortedSet| {
        Ok(Frame::count(set.between(min, max).count()))
    })
}

pub(super) fn range(
    store: &mut Store,
    key: &[u8],
    mut by_score: bool,
    [from, to]: [&Bytes; 2],
    options: &[Bytes],
) -> Answered {
    let (mut is_reversed, mut with_scores, mut limit) = (false, false, None);
    let (mut options, is_zrange) = (options.iter(), !by_score);
    while let Some(option) = options.next() {
        match word(option).as_str() {
            "BYSCORE" if !by_score => by_score = true,
            "REV" if is_zrange && !is_reversed => is_reversed = true,
            "WITHSCORES" => with_scores = true,
            "LIMIT" => limit = Some([integer(next(&mut options)?)?, integer(next(&mut options)?)?]),
            _ => return Err(SYNTAX.into()),
        }
    }
    let (from, to) = match (by_score, is_reversed) {
        (true, false) => (bound(from, 1)?, bound(to, -1)?),
        (true, true) => (bound(to, 1)?, bound(from, -1)?),
        (false, _) if limit.is_none_or(|[_, count]| count == -1) => (integer(from)?, integer(to)?),
        (false, _) => return Err(SYNTAX.into()),
    };
    store.with(key, |set: &mut SortedSet| {
        let (all, ranks) = (
            set.between(i64::MIN, i64::MAX - 1),
            span(from, to, set.order.len()),
        );
        let members = if by_score { set.between(from, to) } else { all };
        let members: Box<dyn Iterator<Item = _>> = match is_reversed {
            true => Box::new(members.rev()),
            false => Box::new(members),
        };
        // A negative offset gives nothing, and a negative count everything.
        let [skip, take] = match by_score {
            true => (limit.unwrap_or([0, -1])).map(|it| usize::try_from(it).unwrap_or(usize::MAX)),
            false => [ranks.start, ranks.len()],
        };
        let found = members.skip(skip).take(take);
        let row = |(score, member): &(i64, Bytes)| {
            [Some(member.clone()), with_scores.then(|| text(*score))]
        };
        Ok(Frame::strings(found.flat_map(row).flatten()))
    })
}
