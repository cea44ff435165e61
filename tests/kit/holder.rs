use std::io::ErrorKind;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use leasehold::testing::{Holder, Program, Server, revoke};
use leasehold::{Client, LossReason};

use crate::PATIENCE;
use crate::ps::state;

const TTL: Duration = Duration::from_secs(2);

fn holder_that_reports_its_loss() -> Program<1> {
    Program::new(async |[url]| {
        let guard = Client::connect(&url)
            .await?
            .mutex("job")
            .ttl(TTL)
            .lock()
            .await?;
        println!("holding {}", guard.fencing_token());
        println!("lost {:?}", guard.lost().await);
        Ok(())
    })
}

#[tokio::test]
async fn the_next_holder_takes_over_from_a_killed_one() -> Result<()> {
    let job = holder_that_reports_its_loss();
    let server = Server::start()?;
    let mutex = Client::connect(server.url()).await?.mutex("job");
    let mut holder = job.spawn([&server.url()])?;
    let token: u64 = holder.wait_for("holding")?.parse()?;
    assert!(mutex.try_lock().await?.is_none());

    holder.kill()?;
    assert!(mutex.lock_timeout(PATIENCE).await?.fencing_token() > token);
    assert_eq!(
        holder.wait_for("lost").unwrap_err().kind(),
        ErrorKind::UnexpectedEof
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_frozen_holder_loses_the_lock_and_says_so_after_the_thaw() -> Result<()> {
    let job = holder_that_reports_its_loss();
    let server = Server::start()?;
    let mut holder = job.spawn([&server.url()])?;
    holder.wait_for("holding")?;

    holder.freeze()?;
    let _next = Client::connect(server.url())
        .await?
        .mutex("job")
        .lock_timeout(PATIENCE)
        .await?;
    holder.thaw()?;
    assert_eq!(holder.wait_for("lost")?, "Expired");
    Ok(())
}

#[test]
fn each_program_of_a_test_runs_its_own_closure_with_its_own_arguments() -> Result<()> {
    let first = Program::new(async |[]| {
        println!("ran first");
        Ok(())
    });
    let second = Program::new(async |[a, b]| {
        println!("ran {a:?} {b:?}");
        Ok(())
    });
    assert_eq!(
        second.spawn(["--help $HOME\n", ""])?.wait_for("ran")?,
        r#""--help $HOME\n" """#
    );
    assert_eq!(first.spawn([])?.wait_for("ran")?, "first");
    Ok(())
}

#[test]
fn a_program_defined_on_another_thread_is_refused_with_the_remedy() -> Result<()> {
    for thread in [
        std::thread::Builder::new(),
        std::thread::Builder::new().name("pool".into()),
    ] {
        let program = thread
            .spawn(|| Program::new(async |[]| Ok(())))?
            .join()
            .unwrap();
        let error = program.spawn([]).unwrap_err().to_string();
        assert!(error.contains("at the top of the test"), "{error}");
    }
    Ok(())
}

#[test]
fn a_command_that_ends_early_is_quoted() -> Result<()> {
    let mut command = Command::new("echo");
    command.arg("no such table");
    let error = Holder::spawn(command)?.wait_for("holding").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
    assert!(error.to_string().contains("no such table"), "{error}");
    Ok(())
}

fn expect_state(pid: &str, expected: Option<char>) {
    let started = Instant::now();
    while state(pid) != expected {
        assert!(
            started.elapsed() < PATIENCE,
            "{:?}, not {expected:?}",
            state(pid)
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The `wrapper` runs a shell that starts a second one, which prints its id and then sleeps.
fn signals_reach_the_program_inside(wrapper: &[&str]) -> Result<()> {
    let mut command = Command::new("env");
    let script = "sh -c 'echo pid $$; exec sleep 100'; echo done";
    command.args(wrapper).args(["sh", "-c", script]);
    let mut holder = Holder::spawn(command)?;
    let pid = holder.wait_for("pid")?;

    holder.freeze()?;
    expect_state(&pid, Some('T'));
    holder.thaw()?;
    expect_state(&pid, Some('S'));
    holder.kill()?;
    expect_state(&pid, None);
    let end = holder.wait_for("done").unwrap_err();
    assert_eq!(end.kind(), ErrorKind::UnexpectedEof);
    Ok(())
}

#[test]
fn signals_reach_a_program_inside_a_shell_script() -> Result<()> {
    signals_reach_the_program_inside(&[])
}

#[test]
#[cfg(target_os = "linux")]
fn signals_reach_a_program_whose_wrapper_starts_its_own_process_group() -> Result<()> {
    signals_reach_the_program_inside(&["timeout", "100"])
}

#[test]
fn a_holder_can_be_frozen_while_it_starts_a_process() -> Result<()> {
    let mut command = Command::new("sh");
    command.args(["-c", "while :; do sleep 0; done"]);
    let holder = Holder::spawn(command)?;
    let (report, reports) = std::sync::mpsc::channel();
    // On a thread, since a freeze that hangs cannot be given up.
    std::thread::spawn(move || {
        while report.send(holder.freeze().and(holder.thaw())).is_ok() {
            std::thread::sleep(Duration::from_micros(fastrand::u64(..3000)));
        }
    });
    for _ in 0..200 {
        reports.recv_timeout(PATIENCE)??;
    }
    Ok(())
}

#[test]
fn a_frozen_server_dies_with_the_process_that_started_it() -> Result<()> {
    let owner = Program::new(async |[]| {
        let server = Server::start()?;
        let mut connection = redis::Client::open(server.url())?.get_connection()?;
        let (_, dir): (String, String) = redis::cmd("CONFIG")
            .arg("GET")
            .arg("dir")
            .query(&mut connection)?;
        server.freeze()?;
        println!("directory {dir}\nlistening {}", server.addr());
        std::future::pending().await
    });
    let mut owner = owner.spawn([])?;
    let directory = owner.wait_for("directory")?;
    let mut connection = TcpStream::connect(owner.wait_for("listening")?)?;

    owner.kill()?;
    let started = Instant::now();
    connection.set_read_timeout(Some(PATIENCE))?;
    let end = std::io::Read::read(&mut connection, &mut [0]);
    assert!(
        !matches!(end, Ok(1..)) && started.elapsed() < PATIENCE,
        "{end:?}"
    );
    Ok(std::fs::remove_dir_all(directory)?)
}

#[tokio::test]
async fn a_revoked_lock_is_lost_and_a_wrong_key_is_an_error() -> Result<()> {
    let server = Server::start()?;
    let client = Client::builder(server.url())
        .prefix("shop:")
        .connect()
        .await?;
    let guard = client.mutex("job").ttl(2 * TTL).lock().await?;

    assert_eq!(
        revoke(&server.url(), "job").unwrap_err().kind(),
        ErrorKind::NotFound
    );
    revoke(&server.url(), "shop:job")?;
    assert_eq!(guard.lost().await, LossReason::Vanished);
    Ok(())
}
