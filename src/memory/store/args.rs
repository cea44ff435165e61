//! Reads the arguments of a command.

use std::ops::Range;

use super::frame::Bytes;

pub(super) const SYNTAX: &str = "ERR syntax error, or an option that memory:// does not have";
pub(super) const ARITY: &str = "ERR wrong number of arguments for this command";

pub(super) fn word(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).to_ascii_uppercase()
}

/// Redis takes only the shortest form of a number.
pub(super) fn integer(bytes: &[u8]) -> Result<i64, String> {
    let number = str::from_utf8(bytes).ok().and_then(|it| it.parse().ok());
    let number = number.filter(|it: &i64| it.to_string().as_bytes() == bytes);
    number.ok_or_else(|| "ERR value is not an integer or out of range".into())
}

pub(super) fn float(bytes: &[u8]) -> Result<f64, String> {
    let number = str::from_utf8(bytes).ok().and_then(|it| it.parse().ok());
    let number = number.filter(|it: &f64| !it.is_nan());
    number.ok_or_else(|| "ERR value is not a valid float".into())
}

/// The counter that is stored as `digits`, if there is one, plus `step`.
pub(super) fn add(digits: Option<&Bytes>, step: i64) -> Result<i64, String> {
    let sum = digits.map_or(Ok(0), |it| integer(it))?.checked_add(step);
    sum.ok_or_else(|| "ERR increment or decrement would overflow".into())
}

/// From `first` to `last` of `length` items, where a negative index counts from the end.
pub(super) fn span(first: i64, last: i64, length: usize) -> Range<usize> {
    let length = length as i64;
    let from_start = |index: i64| if index < 0 { index + length } else { index };
    let start = from_start(first).clamp(0, length);
    start as usize..from_start(last).saturating_add(1).clamp(start, length) as usize
}

/// The argument of an option.
pub(super) fn next<'a>(rest: &mut impl Iterator<Item = &'a Bytes>) -> Result<&'a Bytes, String> {
    rest.next().ok_or_else(|| SYNTAX.into())
}
