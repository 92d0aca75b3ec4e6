//! Measures the CPU that Hostler and its peers spend on a request, and Hostler's memory, deploys and tenants.
//! `benches/README.md` gives the method.

mod bare;
mod cases;
mod chart;
mod cpu;
mod issuer;
mod language;
mod load;
mod measure;
mod report;
mod rig;
mod servers;
mod stats;
mod suites;
mod trials;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::report::Report;
use crate::rig::Rig;
use crate::trials::SharedFleet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Compares the CPU that Hostler and its peers spend on a request, and measures Hostler's memory, deploys and tenants
#[derive(Parser)]
#[command(bin_name = "benches/run", args_conflicts_with_subcommands = true)]
struct Cli {
    /// Words from the names of cases: `h1 tiny echo` runs tiny and echo on H1, in every suite
    filters: Vec<String>,
    /// Print the names of the chosen cases, and run nothing
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    plan: measure::Plan,
    /// Measure this binary instead of the one just built
    #[arg(long, value_name = "FILE")]
    hostler: Option<PathBuf>,
    /// Draw the ratios that have targets, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the workloads natively: hyper for H1 and H2, quinn and h3 for H3, yawc for WebSockets
    Bare(bare::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Cli::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(cli: Cli) -> Result<ExitCode> {
    if let Some(Command::Bare(options)) = cli.command {
        return bare::serve(options).await.map(|()| ExitCode::SUCCESS);
    }

    // Dropping the comparison stops its servers and removes its files, which dying of the signal would not.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = compare(cli) => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn compare(cli: Cli) -> Result<ExitCode> {
    let chosen = cases::select(&cli.filters)?;
    if cli.list {
        chosen.names().iter().for_each(|name| println!("{name}"));
        return Ok(ExitCode::SUCCESS);
    }

    let rig = Rig::new(cli.hostler)?;
    let mut report = Report::begin(&rig);
    if !chosen.cases.is_empty() {
        report.begin_cases(&cli.plan);
    }
    for case in &chosen.cases {
        report.add(case, &measure::case(case, &rig, &cli.plan).await);
    }
    if !chosen.trials.is_empty() {
        report.begin_trials(&cli.plan);
    }
    let mut fleet = SharedFleet::default();
    for trial in chosen.trials {
        report.add_trial(trial, trial.run(&rig, &cli.plan, &mut fleet).await);
    }
    if let Some(file) = cli.chart {
        std::fs::write(file, chart::draw(&report.bars))?;
    }
    Ok(report.finish())
}
