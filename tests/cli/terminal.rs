//! `leasehold run` typed into an interactive shell, on a real pseudo-terminal.

use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use pty_process::blocking::Pty;

use crate::process::*;
use crate::support::*;

struct Shell {
    bash: Child,
    pty: Arc<Pty>,
    /// What the terminal has been sent and the test has not yet passed.
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Shell {
    async fn start(redis: &Redis) -> Self {
        let (pty, pts) = pty_process::blocking::open().unwrap();
        let mut bash = Command::new("bash");
        isolate(&mut bash, &redis.url());
        bash.args(["--norc", "--noprofile", "--noediting", "+o", "history"]);
        bash.env("PS1", "[$?] ready> ").env("L", BINARY);
        let bash = pty_process::blocking::Command::from(bash)
            .spawn(pts)
            .unwrap();
        let (pty, screen) = (Arc::new(pty), Arc::<Mutex<Vec<u8>>>::default());
        let (source, sink) = (pty.clone(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(count @ 1..) = (&*source).read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        let shell = Self { bash, pty, screen };
        shell.prompts(0).await;
        // Otherwise a command's own text could pass for its output.
        shell.types("stty -echo\n");
        shell.prompts(0).await;
        shell
    }

    fn types(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    /// Waits for `text`, and gives what came between the last such wait and it.
    async fn shows(&self, text: &str) -> String {
        eventually(&format!("the terminal to show {text:?}"), || {
            self.screen().contains(text)
        })
        .await;
        let before = self.screen().split_once(text).unwrap().0.to_owned();
        self.screen
            .lock()
            .unwrap()
            .drain(..before.len() + text.len());
        before
    }

    /// Waits for the prompt, which must show this status.
    async fn prompts(&self, status: u8) -> String {
        let before = self.shows(" ready> ").await;
        assert!(before.ends_with(&format!("[{status}]")), "{before:?}");
        before
    }

    /// Types a command whose job says `started` and its pid, then echoes lines with `heard`.
    async fn starts_echo(&self, options: &str) -> nix::unistd::Pid {
        let script = "echo started $$; while read -r line; do echo heard $line; done";
        self.types(&format!("$L run {options} -- sh -c '{script}'\n"));
        self.shows("started").await;
        pids(&self.shows("\n").await)[0]
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        println!("The terminal was left with: {:?}", self.screen());
        // A hangup, unlike a kill, is passed on to the shell's jobs.
        let pid = nix::unistd::Pid::from_raw(self.bash.id().cast_signed());
        let _ = nix::sys::signal::kill(pid, nix::sys::signal::SIGHUP);
        let _ = self.bash.wait();
    }
}

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";
const STOPPED: u8 = 128 + nix::sys::signal::SIGTSTP as u8;

#[tokio::test]
async fn an_interactive_command_reads_the_terminal_and_gives_it_back_to_its_script() {
    let redis = Redis::start();
    let shell = Shell::start(&redis).await;
    shell.types("sh -c '$L run load -- sed s/^/job:/; read -r line; echo script:$line'\n");
    shell.types("one\n");
    shell.shows("job:one").await;
    assert!(redis.exists("load"));

    shell.types(CTRL_D);
    shell.types("two\n");
    shell.shows("script:two").await;
    shell.prompts(0).await;
    assert!(!redis.exists("load"));
}

#[tokio::test]
async fn a_command_in_a_pipeline_gets_the_terminal_when_it_asks_for_a_password() {
    let redis = Redis::start();
    let shell = Shell::start(&redis).await;
    let script = "cat; read -r word </dev/tty; echo password:$word";
    shell.types(&format!("echo piped | $L run load -- sh -c '{script}'\n"));
    shell.shows("piped").await;
    shell.types("sesame\n");
    shell.shows("password:sesame").await;
    shell.prompts(0).await;
}

#[tokio::test]
async fn ctrl_c_ends_the_job_frees_the_lock_and_stops_the_script_around_it() {
    let redis = Redis::start();
    let shell = Shell::start(&redis).await;
    // With its input elsewhere, the job is not in the foreground and the signal is passed on.
    for input in ["", "</dev/null"] {
        let job = format!("$L run --ttl 2m load -- sh -c \"echo started; exec sleep 60\" {input}");
        shell.types(&format!("bash -c '{job}; echo went on'\n"));
        shell.shows("started").await;
        shell.types(CTRL_C);
        assert!(!shell.prompts(130).await.contains("went on"));
        assert!(!redis.exists("load"));
    }
}

#[tokio::test]
async fn a_job_that_handles_ctrl_c_gets_it_once_and_keeps_the_lock() {
    let redis = Redis::start();
    let shell = Shell::start(&redis).await;
    let script = "trap \"echo caught\" INT; echo started; until read -r _; do :; done";
    shell.types(&format!("$L run load -- sh -c '{script}'\n"));
    shell.shows("started").await;
    shell.types(CTRL_C);
    shell.shows("caught").await;
    assert!(redis.exists("load"));
    shell.types("\n");
    assert!(!shell.prompts(0).await.contains("caught"));
}

#[tokio::test]
async fn the_wait_shows_the_holder_the_place_and_the_time_until_ctrl_c() {
    let redis = Redis::start();
    let client = builder(&redis.url()).label("night\x1b[2Jly");
    let mutex = client.connect().await.unwrap().mutex("load");
    let guard = hold(&mutex).await;
    let ahead = redis.enqueue(&mutex).await;
    let shell = Shell::start(&redis).await;

    shell.types("$L run load -- echo ran\n");
    shell.shows("for load: place 2 of 2, held by ").await;
    let holder = format!("pid {} (night\\u{{1b}}[2Jly)", std::process::id());
    shell.shows(&holder).await;
    drop(guard);
    let _guard = granted(ahead).await;
    let line = shell.shows("s for load: place 1 of 1").await;
    let seconds = line.rsplit_once("waiting ").unwrap().1;
    assert!(seconds.parse::<u32>().unwrap() >= 1);

    shell.types(CTRL_C);
    let rest = shell.prompts(130).await;
    assert!(
        rest.rsplit_once("\r\x1b[K")
            .is_some_and(|(_, left)| !left.contains("waiting"))
    );
    assert_eq!(redis.waiters(), 0);
}

#[tokio::test]
async fn after_ctrl_z_a_prompt_fg_resumes_the_job_with_its_lock() {
    let redis = Redis::start();
    let shell = Shell::start(&redis).await;
    let job = shell.starts_echo("--ttl 2m load").await;
    for _ in 0..2 {
        shell.types(CTRL_Z);
        assert!(
            shell
                .prompts(STOPPED)
                .await
                .contains("not renewed while suspended")
        );
        assert_eq!(state(job), Some('T'));

        shell.types("fg\nagain\n");
        shell.shows("heard again").await;
    }
    shell.types(CTRL_D);
    shell.prompts(0).await;
}

#[tokio::test]
async fn a_job_left_suspended_is_dead_before_a_rival_gets_the_lock() {
    let redis = Redis::start();
    let shell = Shell::start(&redis).await;
    let job = shell.starts_echo("--ttl 4s --grace 1300ms load").await;
    shell.types(CTRL_Z);
    shell.prompts(STOPPED).await;

    let _guard = hold(&redis.client().await.mutex("load")).await;
    assert!(are_gone(&[job]));
    shell.types("fg\n");
    assert!(shell.prompts(74).await.contains("was lost"));
}

#[tokio::test]
async fn a_background_job_that_reads_the_terminal_stops_until_fg() {
    let redis = Redis::start();
    let shell = Shell::start(&redis).await;
    shell.types("set -b; $L run --ttl 2m load -- sed s/^/job:/ &\n");
    shell.shows("Stopped").await;
    shell.types("fg\nline\n");
    shell.shows("job:line").await;
    shell.types(CTRL_D);
    shell.prompts(0).await;
}

#[tokio::test]
async fn a_pager_gets_the_terminal_back_from_a_job_that_asked_for_a_password() {
    let redis = Redis::start();
    let shell = Shell::start(&redis).await;
    let job = "read -r word; echo $word; while echo row; do sleep 0.1; done; exit 0";
    let pager = "read -r word; read -r key </dev/tty; echo paged:$word:$key";
    shell.types(&format!(
        "$L run --ttl 2m load -- sh -c '{job}' | sh -c '{pager}'\n"
    ));
    shell.types("sesame\nq\n");
    shell.shows("paged:sesame:q").await;
    eventually("the lock to be freed", || !redis.exists("load")).await;
}

#[tokio::test]
async fn a_job_that_is_killed_does_not_leave_the_terminal_in_its_own_mode() {
    let redis = Redis::start();
    let shell = Shell::start(&redis).await;
    let script = "stty -icanon; echo started; exec sleep 60";
    shell.types(&format!("$L run --ttl 2m load -- sh -c '{script}'\n"));
    shell.shows("started").await;

    let token = json(&redis.url(), "status load").await["holders"][0]["token"].clone();
    answer(&redis.url(), &format!("break load --token {token}")).await;
    shell.prompts(74).await;
    shell.types("stty -a\n");
    assert!(shell.prompts(0).await.contains(" icanon"));
}
