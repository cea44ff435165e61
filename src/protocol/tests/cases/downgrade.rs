//! A reader that enters beside the write grant which it is to replace.

use super::rig::Rig;
use crate::protocol::ClaimKind::{ReadBeside, Write};
use crate::protocol::Response;

#[test]
fn it_enters_only_while_that_very_grant_stands() {
    type Change = fn(&mut Rig);
    let changes: [(Change, bool); 3] = [
        (|rig| rig.pass(999), true),
        (|rig| rig.pass(1000), false),
        (
            |rig| {
                rig.pass(1001);
                rig.holder(1, 9000);
            },
            false,
        ),
    ];
    for (change, enters) in changes {
        let mut rig = Rig::new(Write);
        let claim = rig.claim(0, 1000);
        let writer = rig.take(&claim);
        change(&mut rig);

        rig.kind = ReadBeside { writer };

        assert_eq!(rig.try_lock().unwrap() != Response::Busy, enters);
    }
}
