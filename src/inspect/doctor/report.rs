//! What the checks of one server have found so far.

use crate::error::Error;
use crate::inspect::finding::{Check, Finding, Verdict};
use crate::net::{Node, Topology};
use crate::protocol::Keyspace;

pub(super) struct Report<'a> {
    pub(super) topology: &'a Topology,
    pub(super) keyspace: &'a Keyspace,
    pub(super) server: &'a Node,
    pub(super) findings: Vec<Finding>,
}

impl Report<'_> {
    pub(super) fn add(&mut self, check: Check, result: CheckResult) {
        (self.findings).push(result.about(self.server.address(), check));
    }

    /// The remedy for missing rights.
    pub(super) fn grant(&self, rules: &str) -> String {
        format!("run ACL SETUSER {} {rules}", self.server.user())
    }
}

/// The verdict, detail and remedy of a [`Finding`].
pub(super) struct CheckResult(pub(super) Verdict, String, Option<String>);

impl CheckResult {
    pub(super) fn ok(detail: impl Into<String>) -> Self {
        Self(Verdict::Ok, detail.into(), None)
    }

    pub(super) fn warning(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self(Verdict::Warning, detail.into(), Some(remedy.into()))
    }

    pub(super) fn failed(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self(Verdict::Failed, detail.into(), Some(remedy.into()))
    }

    pub(super) fn of(error: &Error) -> Self {
        Self::failed(error.cause_text(), error.remedy())
    }

    pub(super) fn about(self, server: String, check: Check) -> Finding {
        let Self(verdict, detail, remedy) = self;
        Finding {
            server,
            check,
            verdict,
            detail,
            remedy,
        }
    }
}
