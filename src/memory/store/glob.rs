//! Redis's patterns, which are over bytes and unlike a shell's are never invalid.

pub(super) fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // What follows the last star, and the text that it has yet to take.
    let mut after_star = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, after_star) = (rest, Some((rest, text)));
        } else if let Some(rest) = text.first().and_then(|&byte| take(pattern, byte)) {
            (pattern, text) = (rest, &text[1..]);
        } else if pattern.is_empty() && text.is_empty() {
            return true;
        } else if let Some((rest, [_, later @ ..])) = after_star {
            (pattern, text, after_star) = (rest, later, Some((rest, later)));
        } else {
            return false;
        }
    }
}

/// The rest of the pattern, if its first element matches `byte`.
fn take(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_negated, mut class) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => return Some(rest),
        [b'[', b'^', class @ ..] => (true, class),
        [b'[', class @ ..] => (false, class),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
            return (*literal == byte).then_some(rest);
        }
    };
    let mut is_in = false;
    loop {
        let (ends, rest) = match class {
            [b'\\', one, rest @ ..] => ([one, one], rest),
            [b']', rest @ ..] | rest @ [] => return (is_in != is_negated).then_some(rest),
            [from, b'-', to, rest @ ..] => ([from.min(to), from.max(to)], rest),
            [one, rest @ ..] => ([one, one], rest),
        };
        (is_in, class) = (is_in || (ends[0]..=ends[1]).contains(&&byte), rest);
    }
}
