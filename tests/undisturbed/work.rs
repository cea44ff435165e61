//! Measures the work of each script, by watching the commands that it runs.

use std::collections::HashSet;
use std::thread::{self, JoinHandle};

use crate::support::Redis;

/// Far fewer than any test piles up, since each waiter or holder that is touched takes one at least.
const MOST_ARGUMENTS: usize = 2_000;
const END: &str = "end-of-the-work";

/// Gives the most different arguments that the commands of one script had.
pub struct Work(JoinHandle<usize>);

impl Work {
    pub fn watch(redis: &Redis) -> Self {
        let mut connection = redis.connection();
        redis::cmd("MONITOR").exec(&mut connection).unwrap();
        connection.set_read_timeout(None).unwrap();
        Self(thread::spawn(move || {
            let (mut arguments, mut most) = (HashSet::new(), 0);
            while let Ok(redis::Value::SimpleString(line)) = connection.recv_response() {
                match line.split_once(" lua] ") {
                    Some((_, command)) => {
                        arguments.extend(command.split("\" \"").map(str::to_owned));
                        most = most.max(arguments.len());
                    }
                    None if line.contains(END) => break,
                    None => arguments.clear(),
                }
            }
            most
        }))
    }

    #[track_caller]
    pub fn assert_bounded(self, redis: &Redis) {
        redis.run(&["ECHO", END]);
        let most = self.0.join().unwrap();
        assert!(most > 0, "no script was seen");
        assert!(most <= MOST_ARGUMENTS, "a script used {most} arguments");
    }
}
