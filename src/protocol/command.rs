//! Writes one command at the end of a buffer, as it goes to the server.

use std::io::Write;

use redis::{RedisWrite, ToRedisArgs};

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

    pub(super) fn arg(&mut self, arguments: impl ToRedisArgs) -> &mut Self {
        arguments.write_redis_args(self);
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

impl RedisWrite for CommandWriter<'_> {
    fn write_arg(&mut self, argument: &[u8]) {
        self.joined([argument]);
    }

    fn writer_for_next_arg(&mut self) -> impl Write + '_ {
        PartialArgument(self, Vec::new())
    }
}

/// An argument of unknown length, which is added when this is dropped.
struct PartialArgument<'a, 'b>(&'a mut CommandWriter<'b>, Vec<u8>);

impl Write for PartialArgument<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.1.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Drop for PartialArgument<'_, '_> {
    fn drop(&mut self) {
        self.0.write_arg(&self.1);
    }
}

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
            command.writer_for_next_arg().write_all(&argument).unwrap();
            expected.arg(&argument).arg(length).arg(&argument);
        }
        command.finish();

        assert!(buffer == [b"earlier".to_vec(), expected.get_packed_command()].concat());
    }
}
