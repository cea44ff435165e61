//! A reply, and its form on the wire.

pub(super) type Bytes = Vec<u8>;

/// A reply, or the text of an error.
pub(super) type Answered = Result<Frame, String>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Frame {
    Nil,
    Integer(i64),
    Bulk(Bytes),
    Status(String),
    Error(String),
    Array(Vec<Frame>),
    /// An array that RESP3 marks as unasked for.
    Push(Vec<Frame>),
}

impl Frame {
    pub(super) fn ok() -> Self {
        Self::Status("OK".into())
    }

    pub(super) fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    pub(super) fn optional(bytes: Option<impl AsRef<[u8]>>) -> Self {
        bytes.map_or(Self::Nil, Self::bulk)
    }

    pub(super) fn strings(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::Array(items.into_iter().map(Self::bulk).collect())
    }

    pub(super) fn count(count: impl Into<usize>) -> Self {
        Self::Integer(count.into() as i64)
    }

    pub(crate) fn encode(&self) -> Bytes {
        let line =
            |mark: char, text: &str| format!("{mark}{}\r\n", text.replace(['\r', '\n'], " "));
        let (mark, items) = match self {
            Self::Nil => return "$-1\r\n".into(),
            Self::Integer(number) => return format!(":{number}\r\n").into(),
            Self::Bulk(it) => {
                return [format!("${}\r\n", it.len()).as_bytes(), it, b"\r\n"].concat();
            }
            Self::Status(text) => return line('+', text).into(),
            Self::Error(text) => return line('-', text).into(),
            Self::Array(items) => ('*', items),
            Self::Push(items) => ('>', items),
        };
        let mut encoded = Bytes::from(format!("{mark}{}\r\n", items.len()));
        items.iter().for_each(|it| encoded.append(&mut it.encode()));
        encoded
    }
}
