//! Tells the sentinels that watch the client's primary from those of another group.
//!
//! Another group's sentinel can get the address of one in the URL, with the same service name and
//! any epoch. What two groups never share is a data server. So a sentinel belongs to the group once
//! it lists the believed primary, as the primary or as a replica, and for as long as that
//! connection lasts.

use redis::ConnectionAddr;

use crate::error::{Error, ErrorKind};
use crate::net::known_primary::SentinelView;

/// What is known of the sentinel at one of the URL's addresses, since the last failure there.
#[derive(Clone, Default)]
pub(super) struct Witness {
    pub(super) latest: Option<Result<SentinelView, Error>>,
    pub(super) is_member: bool,
    /// Asked only if it disagrees with another, since that takes a further right. `Some(None)` if
    /// it would not say.
    pub(super) replicas: Option<Option<Vec<ConnectionAddr>>>,
}

impl Witness {
    pub(super) fn record(&mut self, report: Result<SentinelView, Error>) {
        self.is_member &= report.is_ok();
        if self.view().map(|it| &it.primary) != report.as_ref().ok().map(|it| &it.primary) {
            self.replicas = None;
        }
        self.latest = Some(report);
    }

    pub(super) fn view(&self) -> Option<&SentinelView> {
        self.latest.as_ref()?.as_ref().ok()
    }

    pub(super) fn lists(&self, server: &ConnectionAddr) -> bool {
        let is_named =
            |it: &SentinelView| it.primary == *server || it.replaced.as_ref() == Some(server);
        let mut replicas = self.replicas.iter().flatten().flatten();
        self.view().is_some_and(is_named) || replicas.any(|it| it == server)
    }

    /// Whether it names a later primary, and has shown neither that it is a member nor that it is not.
    pub(super) fn may_succeed(&self, believed: &SentinelView) -> bool {
        let is_newer = self.view().is_some_and(|it| it.epoch > believed.epoch);
        is_newer && !self.is_member && !self.is_stranger()
    }

    /// Whether it has given all its servers, and not been found to be a member.
    pub(super) fn is_stranger(&self) -> bool {
        !self.is_member && matches!(self.replicas, Some(Some(_)))
    }
}

/// A view from the group that has more of the `witnesses` than any other, and how many that is.
pub(super) fn largest_group(witnesses: &[Witness]) -> Option<(usize, &SentinelView)> {
    let size = |view: &SentinelView| {
        witnesses
            .iter()
            .filter(|it| it.lists(&view.primary))
            .count()
    };
    let views = witnesses.iter().filter_map(Witness::view);
    let best = views.max_by_key(|view| (size(view), view.epoch))?;
    let mut others = witnesses.iter().filter(|it| !it.lists(&best.primary));
    let is_tied = others.any(|it| it.view().is_some_and(|view| size(view) == size(best)));
    (!is_tied).then(|| (size(best), best))
}

/// The view to follow, given those of the group's members.
pub(super) fn choose<'a>(
    believed: &'a SentinelView,
    views: impl Iterator<Item = &'a SentinelView>,
    is_majority: bool,
) -> &'a SentinelView {
    let is_same = |view: &SentinelView| view.primary == believed.primary;
    match views.max_by_key(|view| (view.epoch, is_same(view))) {
        Some(best) if best.epoch > believed.epoch || is_majority => best,
        _ => believed,
    }
}

pub(super) fn of_another_group(sentinel: &ConnectionAddr, view: &SentinelView) -> Error {
    let primary = &view.primary;
    let cause = format!("{sentinel} seems to be a sentinel of another group: it names {primary}");
    let remedy = "take that address out of the URL, or give each group its own service name";
    Error::new(ErrorKind::Unavailable, cause, remedy)
}

pub(super) fn of_unknown_group(sentinel: &ConnectionAddr) -> Error {
    let cause = format!("{sentinel} names a new primary, but may be a sentinel of another group");
    let remedy = "let the client's user run SENTINEL REPLICAS, or wait for the failover to end";
    Error::new(ErrorKind::Unavailable, cause, remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(port: u16) -> ConnectionAddr {
        ConnectionAddr::Tcp("host".into(), port)
    }

    fn view(epoch: u64, port: u16) -> SentinelView {
        SentinelView {
            epoch,
            primary: at(port),
            replaced: None,
            run_id: None,
            has_doubts: false,
        }
    }

    fn chosen(believed: &SentinelView, views: &[&SentinelView], majority: bool) -> ConnectionAddr {
        (choose(believed, views.iter().copied(), majority).primary).clone()
    }

    #[test]
    fn one_sentinel_that_knows_of_a_failover_outweighs_the_rest() {
        let (old, new) = (view(1, 1), view(2, 2));
        assert_eq!(chosen(&old, &[&old, &new, &old], true), new.primary);
    }

    #[test]
    fn only_a_majority_leads_back_to_an_earlier_epoch() {
        let (old, new) = (view(0, 1), view(2, 2));
        assert_eq!(chosen(&new, &[], false), new.primary);
        assert_eq!(chosen(&new, &[&old], false), new.primary);
        assert_eq!(chosen(&new, &[&old, &old], true), old.primary);
    }

    #[test]
    fn a_tie_changes_nothing() {
        let (ours, other) = (view(0, 1), view(0, 2));
        assert_eq!(chosen(&ours, &[&ours, &other], true), ours.primary);
    }

    #[test]
    fn sentinels_that_share_a_server_are_one_group_and_two_equal_groups_have_no_winner() {
        let witness = |view, replica| Witness {
            latest: Some(Ok(view)),
            is_member: false,
            replicas: Some(Some(vec![at(replica)])),
        };
        let all = [
            witness(view(9, 3), 4),
            witness(view(1, 1), 2),
            witness(view(2, 2), 1),
        ];
        let (size, best) = largest_group(&all).unwrap();
        assert_eq!((size, &best.primary), (2, &at(2)));
        assert!(largest_group(&all[..2]).is_none());
    }
}
