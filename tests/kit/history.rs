use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use leasehold::Client;
use leasehold::testing::{History, Hold, Program, Server, revoke};

use crate::A_WHILE;

/// So long that no renewal notices a removed key during a test.
const TTL: Duration = Duration::from_secs(600);

struct Scene {
    client: Client,
    server: Server,
    history: History,
}

impl Scene {
    async fn start() -> Result<Self> {
        let server = Server::start()?;
        let client = Client::builder(server.url()).ttl(TTL).connect().await?;
        Ok(Self {
            client,
            server,
            history: History::new()?,
        })
    }

    async fn lock(&self, who: &str) -> Result<Hold> {
        Ok(self
            .history
            .exclusive(who, "job", self.client.mutex("job").lock())
            .await?)
    }

    async fn read(&self, who: &str) -> Result<Hold> {
        Ok(self
            .history
            .shared(who, "job", self.client.rwlock("job").read())
            .await?)
    }

    async fn write(&self, who: &str) -> Result<Hold> {
        Ok(self
            .history
            .exclusive(who, "job", self.client.rwlock("job").write())
            .await?)
    }

    async fn permits(&self, who: &str, count: u32) -> Result<Hold> {
        let semaphore = self.client.semaphore("job", 3);
        Ok(self
            .history
            .permits(who, "job", count, 3, semaphore.acquire_many(count))
            .await?)
    }

    fn revoke(&self) -> Result<()> {
        Ok(revoke(&self.server.url(), "job")?)
    }

    fn revoke_on_the_record(&self) -> Result<()> {
        let _removal = self.history.removal("server", "key deleted", "job");
        self.revoke()
    }

    fn assert_violation(&self, words: &[&str]) {
        let violation = self.history.check().unwrap_err().to_string();
        assert!(
            words.iter().all(|word| violation.contains(word)),
            "{violation}"
        );
    }
}

async fn write(hold: &Hold, accepted: bool) {
    let outcome = if accepted { Ok(()) } else { Err(()) };
    assert_eq!(hold.write(async { outcome }).await, outcome);
}

#[tokio::test]
async fn holders_that_take_turns_pass_and_other_names_do_not_count() -> Result<()> {
    let scene = Scene::start().await?;
    let _other = scene
        .history
        .exclusive("c", "other", scene.client.mutex("other").lock())
        .await?;
    for who in ["a", "b"] {
        let hold = scene.lock(who).await?;
        write(&hold, true).await;
        write(&hold, true).await;
        hold.release().await?;
    }
    let summary = scene.history.check()?;
    assert_eq!(
        (summary.grants, summary.accepted_writes, summary.losses),
        (3, 4, 0)
    );
    Ok(())
}

#[tokio::test]
async fn an_overlap_is_rejected_and_an_ordinary_fault_does_not_excuse_it() -> Result<()> {
    let scene = Scene::start().await?;
    let first = scene.lock("a").await?;
    let _fault = scene.history.fault("a", "frozen");
    scene.revoke()?;
    let _second = scene.lock("b").await?;
    drop(first);
    scene.assert_violation(&["overlap", "\"a\"", "\"b\""]);
    Ok(())
}

#[tokio::test]
async fn a_removal_excuses_one_lease_only() -> Result<()> {
    let scene = Scene::start().await?;
    let first = scene.lock("a").await?;
    let _removal = scene.history.removal("server", "key deleted", "job");
    scene.revoke()?;
    let second = scene.lock("b").await?;
    tokio::time::sleep(A_WHILE).await;
    drop(first);
    let summary = scene.history.check()?;
    assert_eq!(summary.excused_overlaps, 1);
    assert!(summary.longest_overlap >= A_WHILE);

    scene.revoke()?;
    let _third = scene.lock("c").await?;
    drop(second);
    scene.assert_violation(&["overlap", "\"b\"", "\"c\""]);
    Ok(())
}

#[tokio::test]
async fn a_removal_at_another_time_or_of_another_name_excuses_nothing() -> Result<()> {
    let scene = Scene::start().await?;
    drop(scene.history.removal("server", "too early", "job"));
    let first = scene.lock("a").await?;
    drop(scene.history.removal("server", "elsewhere", "other"));
    scene.revoke()?;
    let _second = scene.lock("b").await?;
    drop(scene.history.removal("server", "too late", "job"));
    drop(first);
    scene.assert_violation(&["overlap"]);
    Ok(())
}

#[tokio::test]
async fn a_falling_token_is_rejected_even_after_a_removal() -> Result<()> {
    let scene = Scene::start().await?;
    let mut redis = redis::Client::open(scene.server.url())?.get_connection()?;
    drop(scene.lock("a").await?);
    // Put the counter ahead of the server's clock, so that losing it makes the tokens fall.
    let counters: Vec<String> = redis::cmd("KEYS")
        .arg("leasehold:fence:*")
        .query(&mut redis)?;
    redis::cmd("SET")
        .arg(&counters[0])
        .arg(1_u64 << 52)
        .exec(&mut redis)?;
    scene.lock("b").await?.release().await?;

    let _removal = scene.history.removal("server", "flushed", "job");
    redis::cmd("FLUSHALL").exec(&mut redis)?;
    drop(scene.lock("c").await?);
    scene.assert_violation(&["token order", "\"b\"", "\"c\""]);
    Ok(())
}

#[tokio::test]
async fn a_stale_write_must_be_refused() -> Result<()> {
    let scene = Scene::start().await?;
    let first = scene.lock("a").await?;
    scene.revoke_on_the_record()?;
    let second = scene.lock("b").await?;
    write(&second, true).await;
    write(&first, false).await;
    assert_eq!(scene.history.check()?.refused_writes, 1);

    write(&first, true).await;
    scene.assert_violation(&["stale write", "\"a\"", "\"b\""]);
    Ok(())
}

#[tokio::test]
async fn a_loss_is_recorded_and_drawn_with_its_reason() -> Result<()> {
    let scene = Scene::start().await?;
    let mutex = scene
        .client
        .mutex("job")
        .max_hold(Duration::from_millis(50));
    let hold = scene
        .history
        .exclusive("<a> & \0", "job", mutex.lock())
        .await?;
    drop(scene.history.fault("server", "restarted"));
    hold.lost().await;
    drop(hold);

    assert_eq!(scene.history.check()?.losses, 1);
    let svg = scene.history.to_svg()?;
    for part in [
        ">&lt;a&gt; &amp; \u{fffd}<",
        ">server<",
        ">restarted<",
        ">MaxHold<",
    ] {
        assert!(svg.contains(part), "no {part} in {svg}");
    }
    Ok(())
}

#[tokio::test]
async fn an_overlap_between_processes_is_found() -> Result<()> {
    let child = Program::new(async |[url, history]| {
        let mutex = Client::connect(&url).await?.mutex("job");
        let _hold = History::open(&history)?
            .exclusive("child", "job", mutex.lock())
            .await?;
        println!("holding");
        std::future::pending().await
    });
    let scene = Scene::start().await?;
    let hold = scene.lock("parent").await?;
    scene.revoke()?;
    let mut child = child.spawn([&scene.server.url(), scene.history.path()])?;
    child.wait_for("holding")?;
    child.kill()?;
    drop(hold);
    scene.assert_violation(&["overlap", "parent", "child"]);
    Ok(())
}

#[tokio::test]
async fn a_torn_record_is_skipped_but_an_empty_or_foreign_file_fails() -> Result<()> {
    let scene = Scene::start().await?;
    scene.assert_violation(&["no grant"]);

    drop(scene.lock("a").await?);
    let recorded = std::fs::read(scene.history.path())?;
    let first_record = recorded.split(|&byte| byte == b'\n').nth(1).unwrap();
    let mut file = std::fs::File::options()
        .append(true)
        .open(scene.history.path())?;
    for length in 0..first_record.len() {
        file.write_all(&[b"\n", &first_record[..length]].concat())?;
    }
    drop(scene.lock("b").await?);
    assert_eq!(scene.history.check()?.grants, 2);

    file.write_all(b"\nsomething else")?;
    scene.assert_violation(&["cannot read"]);
    Ok(())
}

#[tokio::test]
async fn readers_pass_beside_each_other_and_after_a_downgrade() -> Result<()> {
    let scene = Scene::start().await?;
    let first = scene
        .write("a")
        .await?
        .downgrade(&scene.client.rwlock("job"))
        .await?;
    let second = scene.read("b").await?;
    // Readers' tokens fence nothing.
    write(&second, true).await;
    write(&first, true).await;
    drop((first, second));
    drop(scene.write("c").await?);

    let summary = scene.history.check()?;
    assert_eq!((summary.grants, summary.shared_grants), (4, 2));
    let svg = scene.history.to_svg()?;
    assert_eq!(svg.matches(", reading<").count(), 2);
    assert!(svg.contains(">sharing<"));
    Ok(())
}

#[tokio::test]
async fn a_writer_beside_a_reader_is_rejected_whichever_came_first() -> Result<()> {
    let scene = Scene::start().await?;
    let reader = scene.read("a").await?;
    scene.read("b").await?.release().await?;
    scene.revoke()?;
    let _writer = scene.write("c").await?;
    drop(reader);
    scene.assert_violation(&["overlap: \"a\"", "reading", "\"c\""]);

    let scene = Scene::start().await?;
    let writer = scene.write("a").await?;
    scene.revoke()?;
    let _reader = scene.read("b").await?;
    drop(writer);
    scene.assert_violation(&["overlap: \"a\"", "\"b\"", "reading"]);
    Ok(())
}

#[tokio::test]
async fn permits_pass_up_to_the_limit_and_are_rejected_beyond_it() -> Result<()> {
    let scene = Scene::start().await?;
    let first = (scene.permits("a", 1).await?, scene.permits("b", 1).await?);
    scene.permits("c", 1).await?.release().await?;
    assert_eq!(scene.history.check()?.shared_grants, 3);
    assert!(scene.history.to_svg()?.contains(", 1 of 3 permits<"));

    // Either of the first two would fit beside it.
    scene.revoke()?;
    let _more = scene.permits("d", 2).await?;
    drop(first);
    scene.assert_violation(&["overlap", "\"a\"", "\"b\"", "\"d\"", "2 of 3 permits"]);
    Ok(())
}

#[tokio::test]
async fn a_removal_excuses_all_who_shared_the_key_but_nobody_after_them() -> Result<()> {
    let scene = Scene::start().await?;
    let readers = (scene.read("a").await?, scene.read("b").await?);
    scene.revoke_on_the_record()?;
    let late_reader = scene.read("c").await?;
    late_reader.release().await?;
    scene.write("d").await?.release().await?;
    drop(readers);
    assert_eq!(scene.history.check()?.excused_overlaps, 1);

    let early_reader = scene.read("e").await?;
    scene.revoke_on_the_record()?;
    let late_reader = scene.read("f").await?;
    scene.revoke()?;
    let _writer = scene.write("g").await?;
    drop((early_reader, late_reader));
    scene.assert_violation(&["overlap: \"f\"", "\"g\""]);
    Ok(())
}

#[tokio::test]
async fn a_split_excuses_every_lease_of_its_time_and_no_later_one() -> Result<()> {
    let scene = Scene::start().await?;
    let split = scene.history.split("servers", "two primaries");
    let mut holds = Vec::new();
    for who in ["a", "b"] {
        holds.push(scene.lock(who).await?);
        scene.revoke()?;
    }
    drop(split);
    let later = scene.lock("c").await?;
    drop(holds);
    assert_eq!(scene.history.check()?.excused_overlaps, 2);

    scene.revoke()?;
    let _last = scene.lock("d").await?;
    drop(later);
    scene.assert_violation(&["overlap: \"c\"", "\"d\""]);
    Ok(())
}

#[tokio::test]
async fn an_overlap_on_any_name_of_a_multi_lock_is_rejected() -> Result<()> {
    let scene = Scene::start().await?;
    let both = scene.client.multi_lock(["job", "another"]);
    let hold = scene.history.multi("a", both.lock()).await?;
    hold.write(async { anyhow::Ok(()) }).await?;
    let summary = scene.history.check()?;
    assert_eq!((summary.grants, summary.accepted_writes), (2, 2));

    scene.revoke()?;
    let _one = scene.lock("b").await?;
    drop(hold);
    scene.assert_violation(&["\"job\": overlap: \"a\"", "\"b\""]);
    Ok(())
}
