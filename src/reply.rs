//! What a guarded command answers.

use std::fmt;

/// The reply to one of the commands of a [`Guarded`](crate::Guarded).
///
/// These are the types of RESP2. A status such as `OK`, and a float such as a score, is
/// [`Bytes`](Self::Bytes). A map, such as that of `HGETALL`, is a flat [`Array`](Self::Array).
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reply {
    /// No value.
    Nil,
    /// A number.
    Integer(i64),
    /// A string, which need not be text.
    Bytes(Vec<u8>),
    /// Several replies.
    Array(Vec<Reply>),
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("Nil"),
            Self::Integer(number) => write!(f, "Integer({number})"),
            Self::Bytes(bytes) => write!(f, "Bytes(b\"{}\")", bytes.escape_ascii()),
            Self::Array(items) => f.debug_tuple("Array").field(items).finish(),
        }
    }
}
