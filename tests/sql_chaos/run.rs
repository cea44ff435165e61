//! One load of the file, in which each loader but the last is struck by a fault.
//!
//! A loader that was struck stays as it is until a successor has committed a batch. So the run
//! goes on only if no successor has to wait for a predecessor.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leasehold::sql::Fence;
use leasehold::testing::{Program, Proxy, Server};
use sqlx::{MySql, Pool, Postgres};
use tempfile::TempDir;

use crate::child::Child;
use crate::csv;
use crate::deployment::{Deployment, Servers};
use crate::loader::{ARRIVED, COMMITTED, GRANTED, Orders};
use crate::observer::{Observer, Statements};
use crate::outcome::Ending;
use crate::report::Report;
use crate::schedule::{Fault, Round, Step, Style};
use crate::settings::Settings;

/// Most rounds wait for this to run out.
const TTL: Duration = Duration::from_secs(1);
/// For a lease that only the loss of its key may end. Its holder learns of that from the database.
const LONG_TTL: Duration = Duration::from_secs(600);

pub struct Plan<'a> {
    pub program: &'a Program<1>,
    pub settings: &'a Settings,
    pub rounds: Vec<Round>,
    pub has_checks: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(plan: &Plan<'_>, deployment: Deployment) -> Result<Report> {
    let servers = Servers::start(deployment);
    match servers {
        Servers::Postgres(..) => Run::<Postgres>::start(plan, &servers).await?.load().await,
        Servers::MySql(_) => Run::<MySql>::start(plan, &servers).await?.load().await,
    }
}

struct Run<'a, DB: Statements> {
    plan: &'a Plan<'a>,
    servers: &'a Servers,
    /// Those that have had their fault, and that no successor has yet committed after.
    struck: Vec<(Round, Child)>,
    observer: Observer<DB>,
    redis: Server,
    directory: TempDir,
    report: Report,
}

impl<'a, DB: Statements> Run<'a, DB> {
    async fn start(plan: &'a Plan<'a>, servers: &'a Servers) -> Result<Self> {
        let pool = Pool::<DB>::connect(&servers.direct_url()).await?;
        Fence::install(&pool).await?;
        let mut run = Self {
            plan,
            servers,
            struck: Vec::new(),
            observer: Observer::new(&pool).await?,
            redis: Server::start()?,
            directory: TempDir::new()?,
            report: Report::default(),
        };
        run.observer.execute(csv::TABLE).await?;
        if !plan.has_checks {
            run.observer.execute(DB::REMOVE_CHECKS).await?;
        }
        csv::create(&run.file(), plan.settings.rows, plan.settings.seed)?;
        Ok(run)
    }

    async fn load(mut self) -> Result<Report> {
        let started = Instant::now();
        for (index, &round) in self.plan.rounds.iter().enumerate() {
            let played = self.play(index, round).await;
            played.with_context(|| format!("in round {index}, {round:?}"))?;
        }
        let mut last = self.take_over(self.plan.rounds.len(), None).await?;
        self.outlast_predecessors(&mut last)?;
        let ending = last.outcome()?.ending;
        ensure!(ending == Ending::Finished, "the last loader was {ending:?}");

        self.report.took = started.elapsed();
        self.report.difference = csv::compare(&self.file(), &self.servers.query(csv::DUMP)?)?;
        Ok(self.report)
    }

    async fn play(&mut self, index: usize, round: Round) -> Result<()> {
        if round.step == Step::InRaise {
            self.observer.execute(DB::HOLD).await?;
        }
        let mut child = self.take_over(index, Some(round)).await?;
        if round.step.follows_a_commit() {
            self.outlast_predecessors(&mut child)?;
        }
        child.wait_for(ARRIVED)?;
        match (round.step, DB::COPYING) {
            (Step::InRaise, _) => self.observer.see(1, DB::HELD_UP).await?,
            (Step::InRows, Some(copying)) => self.observer.see(1, copying).await?,
            _ => {}
        }
        child.strike(round.fault, &self.redis)?;
        if round.step == Step::InRaise {
            self.let_the_raise_end(round).await?;
        }
        self.struck.push((round, child));
        Ok(())
    }

    async fn let_the_raise_end(&mut self, round: Round) -> Result<()> {
        self.observer.execute(DB::LET_GO).await?;
        self.observer.see(0, DB::RAISING).await?;
        // `Fence` raises in a transaction, which a frozen loader cannot commit.
        match (round.fault, round.style, DB::RAISED_BUT_OPEN) {
            (Fault::Freeze, Style::Careful, Some(open)) => self.observer.see(1, open).await,
            _ => Ok(()),
        }
    }

    /// Starts the next loader, and returns once it has the lock.
    async fn take_over(&mut self, index: usize, round: Option<Round>) -> Result<Child> {
        let link = Proxy::start(self.redis.addr())?;
        let orders = Orders {
            redis: link.url(),
            database: self.servers.loader_url(),
            file: self.file(),
            batch_rows: self.plan.settings.batch_rows(),
            ttl: match round.map(|it| it.fault) {
                Some(Fault::Kill | Fault::Freeze | Fault::Cut) => TTL,
                _ => LONG_TTL,
            },
            style: round.map_or(Style::Careful, |it| it.style),
            stop: round.map(|it| (it.step, it.row)),
            gate: self.directory.path().join(format!("gate-{index}")),
        };
        let mut child = Child::spawn(self.plan.program, orders, link)?;
        child.wait_for(GRANTED)?;
        if let Some((round, racer)) = self.struck.last().filter(|it| it.0.fault == Fault::Race) {
            tokio::time::sleep(round.lag).await;
            racer.resume(round.fault)?;
        }
        Ok(child)
    }

    /// Waits for the successor's first batch, and only then lets its predecessors do their worst.
    fn outlast_predecessors(&mut self, successor: &mut Child) -> Result<()> {
        let rounds = Vec::from_iter(self.struck.iter().map(|it| it.0));
        let committed = successor.wait_for(COMMITTED);
        committed.with_context(|| format!("the successor of {rounds:?} made no progress"))?;
        for (round, mut child) in self.struck.drain(..) {
            let mut outcome = None;
            if round.fault != Fault::Kill {
                child.resume(round.fault)?;
                outcome = Some(child.outcome().with_context(|| format!("{round:?}"))?);
            }
            self.report.hits.push((round, outcome));
        }
        Ok(())
    }

    fn file(&self) -> PathBuf {
        self.directory.path().join("items.csv")
    }
}
