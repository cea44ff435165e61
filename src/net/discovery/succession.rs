//! Decides when servers that the client has never used may take the place of those it knows.
//!
//! A deployment that was rebuilt looks like an unrelated one at reused addresses. What tells them
//! apart is whether the old one is still there.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Level;

use crate::error::Error;
use crate::runtime::log;

/// How long a known server that neither answers nor refuses may be only frozen or cut off.
pub(super) const SILENCE: Duration = Duration::from_secs(60);

/// For how long only strangers have answered.
#[derive(Default)]
pub(super) struct Succession(Option<Instant>);

impl Succession {
    /// Notes that only strangers answer, and says whether that has lasted for `wait`.
    pub(super) fn is_due(&mut self, wait: Duration, why_not: &Error) -> bool {
        let since = self.0.get_or_insert_with(|| {
            let error = why_not.clone();
            log(Level::WARN, move || {
                tracing::warn!(%error, "another deployment answers at the URL's addresses");
            });
            Instant::now()
        });
        since.elapsed() >= wait
    }

    pub(super) fn cancel(&mut self) {
        self.0 = None;
    }
}

/// Whether nothing listens at the address, which shows that the server there has ended.
pub(super) fn is_refused(error: &Error) -> bool {
    let source = error.source().and_then(|it| it.downcast_ref::<io::Error>());
    source.is_some_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
}
