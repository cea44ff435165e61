//! How the process ends. The codes above 2 are those of `sysexits.h` and of the shell.

use std::fmt::Display;
use std::process::ExitCode;

use leasehold::ErrorKind;
use nix::sys::signal::Signal;

use crate::kill::{self, SignalScope};

/// `break` found no such grant, or `doctor` found a fault.
pub const FAILURE: u8 = 1;
pub const USAGE: u8 = 2;
pub const UNAVAILABLE: u8 = 69;
pub const SYSTEM: u8 = 71;
pub const LOST: u8 = 74;
pub const BUSY: u8 = 75;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;

#[derive(Clone, Copy)]
pub enum Exit {
    Code(u8),
    /// By Ctrl-C. A shell abandons its loop or script only if the command died of SIGINT itself.
    Interrupted(SignalScope),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);

    pub fn of_signal(number: i32) -> Self {
        Self::Code(128 + number as u8)
    }

    pub fn into_code(self) -> ExitCode {
        match self {
            Self::Code(code) => code.into(),
            Self::Interrupted(scope) => {
                kill::raise_uncaught(Signal::SIGINT, scope);
                Self::of_signal(Signal::SIGINT as i32).into_code()
            }
        }
    }
}

pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        let message = message.to_string();
        Self { code, message }
    }

    pub fn system(what: &str, error: impl Display) -> Self {
        Self::new(SYSTEM, format!("{what}: {error}"))
    }
}

impl From<leasehold::Error> for Failure {
    fn from(error: leasehold::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Lost => LOST,
            ErrorKind::InvalidInput | ErrorKind::Conflict | ErrorKind::Unsupported => USAGE,
            _ => UNAVAILABLE,
        };
        Self::new(code, error)
    }
}
