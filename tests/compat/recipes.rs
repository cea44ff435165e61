//! The working tree's recipes, beside a release's process that locks the same name as a mutex.

use leasehold::Client;
use leasehold::testing::Server;

use crate::builds::releases;
use crate::fixture::Fixture;
use crate::process::Peer;
use crate::request::{Kind, PREFIX};
use crate::site::Site;
use crate::support::{LONG_TTL, builder, hold, ms, promptly, stays_pending};

async fn run(scenario: impl AsyncFn(Fixture<'_>, Client, Peer)) {
    for release in releases() {
        let server = Server::start().expect("start a server");
        let site = Site::one_server(&server);
        let client = builder(&server.url())
            .prefix(PREFIX)
            .connect()
            .await
            .unwrap();
        let old = Peer::start(release, &site.settings).await;
        scenario(Fixture::new(&site, (release, release)), client, old).await;
    }
}

#[tokio::test]
async fn it_hands_off_to_a_candidate_and_is_seen_waiting_for_the_leader() {
    run(async |fixture, client, old| {
        let (lock, election) = (fixture.lock(Kind::Mutex), client.election(&fixture.name));
        let held = old.hold(&lock).await;
        let release = async {
            fixture.queued(1).await;
            held.release().await;
        };
        let leader = tokio::join!(promptly("the lead", election.campaign("a:b")), release)
            .0
            .unwrap();
        assert_eq!(election.leader().await.unwrap().unwrap().value(), "a:b");
        old.assert_kept_out(&lock).await;

        let _waiter = fixture.enqueue(&old, &lock).await;
        promptly("a waiter", leader.contended()).await;
    })
    .await;
}

#[tokio::test]
async fn it_excludes_and_is_excluded_by_a_job() {
    run(async |fixture, client, old| {
        let (lock, job) = (
            fixture.lock(Kind::Mutex),
            client.once_per(&fixture.name, LONG_TTL),
        );
        let held = old.hold(&lock).await;
        stays_pending("the job", ms(200), job.begin()).await;
        held.release().await;

        let turn = job.begin().await.unwrap().unwrap();
        old.assert_kept_out(&lock).await;
        turn.finish().await.unwrap();
        old.hold(&lock).await.release().await;
    })
    .await;
}

#[tokio::test]
async fn it_does_not_come_between_a_transfer_and_its_acceptance() {
    run(async |fixture, client, old| {
        let (lock, mutex) = (fixture.lock(Kind::Mutex), client.mutex(&fixture.name));
        let transfer = hold(&mutex).await.transfer(LONG_TTL).await.unwrap();
        old.assert_kept_out(&lock).await;
        let waiter = fixture.enqueue(&old, &lock).await;

        let _guard = mutex.accept(transfer).await.unwrap();

        assert!(waiter.is_pending());
    })
    .await;
}

#[tokio::test]
async fn it_is_kept_out_of_a_partition() {
    run(async |fixture, client, old| {
        let mut member = client.partitions(&fixture.name, 1).join().await.unwrap();
        let (_, guard) = promptly("a partition", member.next()).await.unwrap();

        let mut lock = fixture.lock(Kind::Mutex);
        lock.name = guard.name().to_owned();
        old.assert_kept_out(&lock).await;
    })
    .await;
}

#[tokio::test]
async fn it_hands_off_to_a_waiter_that_takes_local_turns_and_is_served_after_them() {
    run(async |fixture, client, old| {
        let lock = fixture.lock(Kind::Mutex);
        // It has to renew a hand-off before it can use it, and that reserves its tokens.
        let mutex = client.mutex(&fixture.name).ttl(LONG_TTL).local_turns(8);
        let held = old.hold(&lock).await;
        let release = async {
            fixture.queued(1).await;
            held.release().await;
        };
        let (first, ()) = tokio::join!(hold(&mutex), release);
        let (token, _waiter) = (first.fencing_token(), fixture.enqueue(&old, &lock).await);

        let (second, ()) = tokio::join!(biased; hold(&mutex), async { drop(first) });

        assert_eq!(second.fencing_token(), token + 1);
        fixture.queued(1).await;
        drop(second);
        fixture.queued(0).await;
        assert!(mutex.try_lock().await.unwrap().is_none());
    })
    .await;
}
