//! The marker by which a client finds out whether all scripts see the same data.

use super::rig::Rig;
use crate::protocol::ClaimKind::Mutex;
use crate::protocol::tests::wire;
use crate::protocol::{Placement, PlacementProbe, Sighting};

/// Two stores share one interpreter, so only the marker can tell them apart.
#[test]
fn it_tells_servers_apart_that_look_alike_and_is_removed() {
    for (servers, placement) in [(1, Placement::Together), (2, Placement::Scattered)] {
        let mut rigs = [(); 2].map(|()| Rig::new(Mutex));
        let probe = PlacementProbe::with_marker(&rigs[0].clients[0], 7);
        let looks = (0..servers).cycle().zip(probe.looks());
        let commands = [(0, probe.mark())].into_iter().chain(looks);

        let replies = (commands.chain([(0, probe.unmark())]))
            .map(|(server, command)| wire::send(&mut rigs[server].store, &command));
        let sighting = Sighting::with_marker(&Vec::from_iter(replies)).unwrap();

        assert_eq!(
            (sighting.placement, sighting.is_writable),
            (placement, true)
        );
        let again = wire::send(&mut rigs[0].store, &probe.unmark());
        assert_eq!(again, redis::Value::Int(0));
    }
}
