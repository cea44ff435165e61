//! However a caller waits, it is woken before a paused clock moves on.

use std::future::pending;
use std::thread;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use leasehold::LossReason;
use tokio::time::sleep;

use crate::rig::*;
use crate::support::*;

/// Both of these poll their futures with wakers of their own, `join_all` if it has many.
#[tokio::test(start_paused = true)]
async fn a_crowd_in_one_task_takes_its_turns_with_no_time_between_them() {
    let rig = Rig::new().await;
    let turn = async |number: usize| {
        let client = [&rig.far, &rig.near][number % 2];
        let _guard = client.mutex("job").lock().await.unwrap();
        sleep(secs(1)).await;
    };

    join_all((0..50).map(turn)).await;
    assert_eq!(rig.elapsed(), secs(50));
    FuturesUnordered::from_iter((0..50).map(turn)).count().await;
    assert_eq!(rig.elapsed(), secs(100));
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_token_fires_at_the_deadline() {
    let rig = Rig::new().await;
    let guard = hold(&rig.far.mutex("job")).await;
    let token = guard.cancellation_token();

    rig.link.silence();
    token.cancelled().await;

    assert_eq!(rig.elapsed(), LEASE);
}

#[tokio::test(start_paused = true)]
async fn run_gives_the_result_of_long_work() {
    let rig = Rig::new().await;

    let outcome = rig.far.mutex("job").run(|_| sleep(HOUR)).await;

    outcome.unwrap();
    assert!(!is_busy(&rig.near.mutex("job")).await);
    assert_eq!(rig.elapsed(), HOUR);
}

#[tokio::test(start_paused = true)]
async fn run_stops_the_work_of_a_silenced_holder_after_half_the_grace() {
    let rig = Rig::new().await;
    let guard = hold(&rig.far.mutex("job")).await;
    rig.link.silence();

    let outcome = guard.run(|_| pending::<()>()).await;

    assert_lost(outcome, LossReason::Expired);
    assert_eq!(rig.elapsed(), LEASE + ms(500));
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_asked_elsewhere_answers_by_its_own_runtimes_clock() {
    let rig = Rig::new().await;
    sleep(HOUR).await;
    let guard = hold(&rig.far.mutex("job")).await;
    sleep(secs(1)).await;

    let ask = || {
        let other = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        [
            guard.remaining(),
            other.block_on(async { guard.remaining() }),
        ]
    };
    let answers = thread::scope(|scope| scope.spawn(ask).join().unwrap());

    assert_eq!(answers, [LEASE - secs(1); 2]);
    assert_eq!(rig.elapsed(), HOUR + secs(1));
}

#[tokio::test(start_paused = true)]
async fn blocking_code_locks_and_releases_while_the_clock_waits() {
    let rig = Rig::new().await;
    let mutex = rig.far.mutex("job");

    let work = move || leasehold::block_on(leasehold::block_on(mutex.lock())?.release());
    tokio::task::spawn_blocking(work).await.unwrap().unwrap();

    assert_eq!(rig.elapsed(), secs(0));
}
