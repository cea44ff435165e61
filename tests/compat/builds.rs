//! Compiles the peer against the working tree and against each release.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::releases::RELEASES;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PEER: &str = "compat_peer";

/// The peer, compiled against one version of the library.
pub struct Build {
    pub name: String,
    pub program: PathBuf,
    /// The root of that version's files.
    pub tree: PathBuf,
}

/// The builds that play a scenario's first and second part.
pub type Pair = (&'static Build, &'static Build);

struct Builds {
    working_tree: Build,
    releases: Vec<Build>,
}

pub fn working_tree() -> &'static Build {
    &builds().working_tree
}

pub fn releases() -> &'static [Build] {
    &builds().releases
}

/// Each release with the working tree, both ways round.
pub fn pairs() -> Vec<Pair> {
    let both_ways = |release| [(release, working_tree()), (working_tree(), release)];
    releases().iter().flat_map(both_ways).collect()
}

fn builds() -> &'static Builds {
    // The error is kept, so that every test fails with its cause.
    static BUILDS: LazyLock<Result<Builds>> = LazyLock::new(|| {
        ensure!(!RELEASES.is_empty(), "no release is listed");
        let releases = RELEASES.iter().copied().map(build_release);
        Ok(Builds {
            releases: releases.collect::<Result<_>>()?,
            working_tree: build_working_tree()?,
        })
    });
    BUILDS.as_ref().unwrap_or_else(|error| panic!("{error:#}"))
}

/// With the features of `scripts/test-compat`, so that only the peer is left to compile.
fn build_working_tree() -> Result<Build> {
    let args = ["test", "--no-run", "--all-features", "--test", PEER];
    Ok(Build {
        name: "the working tree".into(),
        program: compile(Path::new(ROOT), &args).context("cannot build the working tree's peer")?,
        tree: ROOT.into(),
    })
}

/// As a binary of the release's own package, the peer gets the versions in its `Cargo.lock` and
/// needs none of its dev-dependencies.
fn build_release(commit: &str) -> Result<Build> {
    let tree = check_out(commit)?;
    copy_peer(&tree.join("src/bin").join(PEER))?;
    // A target directory of its own, since cargo cannot tell two trees of one package apart.
    let target = "--target-dir=target";
    let features = "--features=cache,cluster,sentinel";
    let args = ["build", "--locked", target, features, "--bin", PEER];
    let program = compile(&tree, &args);
    Ok(Build {
        name: format!("release {commit:.7}"),
        program: program.with_context(|| format!("cannot build the peer of release {commit}"))?,
        tree,
    })
}

fn check_out(commit: &str) -> Result<PathBuf> {
    let git = || {
        let mut git = Command::new("git");
        git.current_dir(ROOT);
        git
    };
    run(git().args(["cat-file", "-e", &format!("{commit}^{{commit}}")])).with_context(|| {
        format!(
            "the release {commit} is not in this checkout's git history. \
             If the clone is shallow, run `git fetch --unshallow`"
        )
    })?;
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compat");
    let tree = cache.join(commit);
    if !tree.exists() {
        // Unpacked aside, so that an interrupted run leaves no half of a tree.
        fs::create_dir_all(&cache)?;
        let scratch = TempDir::new_in(&cache)?;
        let (archive, files) = (scratch.path().join("tar"), scratch.path().join("files"));
        fs::create_dir(&files)?;
        run(git().args(["archive", commit, "--output"]).arg(&archive))?;
        run(Command::new("tar")
            .current_dir(&files)
            .arg("-xf")
            .arg(&archive))?;
        fs::rename(files, &tree)?;
    }
    Ok(tree)
}

fn copy_peer(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)?;
    for file in fs::read_dir(Path::new(ROOT).join("tests/compat/peer"))? {
        let file = file?;
        let (source, copy) = (fs::read(file.path())?, directory.join(file.file_name()));
        // Writing it again unchanged would have cargo compile it again.
        if fs::read(&copy).ok().as_ref() != Some(&source) {
            fs::write(copy, source)?;
        }
    }
    Ok(())
}

/// Runs cargo, and gives the path of the peer that it built.
fn compile(tree: &Path, args: &[&str]) -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(tree).args(args);
    cargo.arg("--message-format=json-render-diagnostics");
    // Some build scripts watch what cargo tells a test about its package, and would run again.
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    run(&mut cargo)?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == PEER)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo named no executable")
}

fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = (command.output()).with_context(|| format!("cannot run {program:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program:?} failed: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}
