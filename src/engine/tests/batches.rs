//! Groups the requests that are ready together into commands, as a connection does.

use crate::protocol::Request;

pub(super) fn into_batches(requests: impl IntoIterator<Item = Request>) -> Vec<Vec<Request>> {
    let mut batches: Vec<Vec<Request>> = Vec::new();
    for request in requests {
        let mut earlier = batches.iter_mut();
        match earlier.find(|batch| batch[0].op.batches_with(&request.op)) {
            Some(batch) => batch.push(request),
            None => batches.push(vec![request]),
        }
    }
    batches
}
