//! Looking at processes from outside.

use std::fmt::Display;
use std::process::Command;

/// The given columns of `ps`, which prints nothing for a process that has gone.
pub fn ps(arguments: &[&str]) -> String {
    let output = Command::new("ps").args(arguments).output();
    String::from_utf8_lossy(&output.expect("these tests need ps").stdout).into_owned()
}

/// The first letter of its state, unless it has ended. A zombie has.
pub fn state(pid: impl Display) -> Option<char> {
    let state = ps(&["-o", "stat=", "-p", &pid.to_string()]);
    state.trim().chars().next().filter(|&state| state != 'Z')
}
