//! Writes one command at the end of a buffer, as it goes to the server.

pub(super) struct CommandWriter<'a> {
    buffer: &'a mut Vec<u8>,
    start: usize,
    count: usize,
}

impl<'a> CommandWriter<'a> {
    pub(super) fn new(buffer: &'a mut Vec<u8>) -> Self {
        let (start, count) = (buffer.len(), 0);
        Self {
            buffer,
            start,
            count,
        }
    }

    pub(super) fn arg(&mut self, arguments: impl Arguments) -> &mut Self {
        arguments.write(self);
        self
    }

    /// Adds one argument that is made of these parts.
    #[inline(always)]
    pub(super) fn joined<const N: usize>(&mut self, parts: [&[u8]; N]) -> &mut Self {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        self.buffer.push(b'$');
        match u8::try_from(length) {
            Ok(short @ 10..100) => self.buffer.extend([b'0' + short / 10, b'0' + short % 10]),
            _ => (self.buffer).extend_from_slice(itoa::Buffer::new().format(length).as_bytes()),
        }
        self.buffer.extend_from_slice(b"\r\n");
        for part in parts {
            self.buffer.extend_from_slice(part);
        }
        self.buffer.extend_from_slice(b"\r\n");
        self.count += 1;
        self
    }

    /// Puts the number of arguments in front of them.
    pub(super) fn finish(self) {
        let mut digits = itoa::Buffer::new();
        let head = [b"*", digits.format(self.count).as_bytes(), b"\r\n"];
        head.iter().for_each(|it| self.buffer.extend_from_slice(it));
        self.buffer[self.start..].rotate_right(head.iter().map(|it| it.len()).sum());
    }
}

/// A value that is some number of a command's arguments.
pub(super) trait Arguments {
    fn write(&self, out: &mut CommandWriter<'_>);
}

impl Arguments for str {
    fn write(&self, out: &mut CommandWriter<'_>) {
        out.joined([self.as_bytes()]);
    }
}

impl Arguments for String {
    fn write(&self, out: &mut CommandWriter<'_>) {
        self.as_str().write(out);
    }
}

impl Arguments for bool {
    fn write(&self, out: &mut CommandWriter<'_>) {
        u32::from(*self).write(out);
    }
}

impl<T: Arguments + ?Sized> Arguments for &T {
    fn write(&self, out: &mut CommandWriter<'_>) {
        T::write(self, out);
    }
}

impl<T: Arguments> Arguments for [T] {
    fn write(&self, out: &mut CommandWriter<'_>) {
        self.iter().for_each(|it| it.write(out));
    }
}

impl<T: Arguments> Arguments for Option<T> {
    fn write(&self, out: &mut CommandWriter<'_>) {
        self.as_slice().write(out);
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Arguments for $number {
            fn write(&self, out: &mut CommandWriter<'_>) {
                itoa::Buffer::new().format(*self).write(out);
            }
        }
    )*};
}
numbers!(i32, u32, u64, usize);

macro_rules! tuples {
    ($(($($part:ident $index:tt),*)),*) => {$(
        impl<$($part: Arguments),*> Arguments for ($($part,)*) {
            fn write(&self, out: &mut CommandWriter<'_>) {
                $(self.$index.write(out);)*
            }
        }
    )*};
}
tuples!(
    (A 0, B 1),
    (A 0, B 1, C 2),
    (A 0, B 1, C 2, D 3),
    (A 0, B 1, C 2, D 3, E 4),
    (A 0, B 1, C 2, D 3, E 4, F 5)
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_writes_what_the_redis_crate_does_for_arguments_of_any_length() {
        let (mut buffer, mut expected) = (b"earlier".to_vec(), redis::Cmd::new());
        let mut command = CommandWriter::new(&mut buffer);
        for length in [0, 1, 9, 10, 99, 100, 255, 256, 266, 70_000] {
            let argument = vec![b'\n'; length];
            let (head, tail) = argument.split_at(length / 2);
            command.joined([head, tail]).arg(length);
            command.arg((true, "é", None::<u32>));
            expected.arg(&argument).arg(length).arg((true, "é"));
        }
        command.finish();

        assert!(buffer == [b"earlier".to_vec(), expected.get_packed_command()].concat());
    }
}
