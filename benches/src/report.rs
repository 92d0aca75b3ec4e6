//! Prints the results as Markdown, each case as soon as it ends.

use std::process::ExitCode;

use anyhow::Result;

use crate::cases::Case;
use crate::chart::Bar;
use crate::cpu;
use crate::measure::{Outcome, Plan, Run};
use crate::rig::Rig;
use crate::servers::Server;
use crate::stats::Spread;
use crate::trials::{Finding, Target, Trial};

const COLUMNS: [&str; 8] = [
    "case",
    "server",
    "CPU µs per request",
    "Hostler serves per CPU second",
    "target",
    "requests/s",
    "core busy",
    "failures",
];

#[derive(Default)]
pub struct Report {
    met: usize,
    missed: usize,
    unjudged: usize,
    problems: Vec<String>,
    pub bars: Vec<Bar>,
}

impl Report {
    pub fn begin(rig: &Rig) -> Self {
        let model = cpu::model().unwrap_or_else(|| "Unknown CPU".into());
        println!("{model}; servers on core {}, load on core {}.", rig.server_core, rig.load_core);
        Self::default()
    }

    pub fn begin_cases(&self, plan: &Plan) {
        println!("\nMedian (min–max) of {} × {} s, interleaved.\n", plan.rounds, plan.seconds);
        println!("| {} |\n|---|---|--:|--:|---|--:|--:|--:|", COLUMNS.join(" | "));
    }

    /// Takes Hostler's outcome first, then the peers'.
    pub fn add(&mut self, case: &Case, outcomes: &[(Server, Outcome)]) {
        let meets = |(server, outcome): &(Server, Outcome)| {
            Some(ratio(&outcomes[0].1, outcome)?.median >= case.target(*server)?)
        };
        for (index, row @ (server, outcome)) in outcomes.iter().enumerate() {
            let name = server.name(case);
            let ratio = if index == 0 { None } else { ratio(&outcomes[0].1, outcome) };
            let target = match (case.target(*server), case.takes_lowest_bar()) {
                (Some(target), false) => Some(format!("{target}×: {}", self.judge(meets(row)))),
                (Some(target), true) => Some(format!("{target}×")),
                (None, true) if index == 0 => {
                    Some(format!("the lower bar: {}", self.judge(any(outcomes[1..].iter().map(meets)))))
                }
                (None, _) => None,
            };
            self.bars.extend(ratio.zip(case.target(*server)).map(|(ratio, target)| Bar {
                label: format!("{case}: {name}"),
                ratio,
                target,
            }));
            let ratio = ratio.map(|r| format!("{:.2}× ({:.2}–{:.2})", r.median, r.min, r.max));
            let [cpu, rate, busy, failures] = figures(outcome);
            let (ratio, target) = (ratio.unwrap_or_default(), target.unwrap_or_default());
            println!("| {case} | {name} | {cpu} | {ratio} | {target} | {rate} | {busy} | {failures} |");
            self.problems.extend(problem(outcome).map(|problem| format!("{case}, {name}: {problem}")));
        }
    }

    pub fn begin_trials(&self, plan: &Plan) {
        println!("\nMedian (min–max) of {} round(s).\n", plan.rounds);
        println!("| case | figure | result | target | details | failures |\n|---|---|--:|---|---|--:|");
    }

    pub fn add_trial(&mut self, trial: Trial, outcome: Result<Finding>) {
        let Target { figure, bound, unit } = trial.target();
        let (met, [result, details, failures]) = match outcome {
            Ok(Finding { figure: Spread { median, min, max }, conclusive, details, tallies }) => {
                let failures = tallies.iter().map(|tally| tally.failures).sum();
                let cause = tallies.iter().find_map(|tally| tally.cause.as_ref());
                self.problems
                    .extend(cause.map(|cause| format!("{trial}: {failures} requests failed: {cause}")));
                let result = format!("{median:.2}{unit} ({min:.2}–{max:.2})");
                (
                    (conclusive && failures == 0).then(|| bound.is_none_or(|bound| bound.admits(median))),
                    [result, details, count(failures)],
                )
            }
            Err(error) => {
                self.problems.push(format!("{trial}: {error:#}"));
                (None, ["", "", "**broken**"].map(String::from))
            }
        };
        let target = bound.map(|bound| format!("{bound}{unit}: {}", self.judge(met))).unwrap_or_default();
        println!("| {trial} | {figure} | {result} | {target} | {details} | {failures} |");
    }

    /// Fails on a failed request or server. A missed target is a result, so it does not.
    pub fn finish(self) -> ExitCode {
        let Self { met, missed, unjudged, problems, .. } = self;
        if met + missed + unjudged > 0 {
            println!("\nTargets: {met} met, {missed} missed, {unjudged} not measured.");
        }
        if problems.is_empty() {
            return ExitCode::SUCCESS;
        }
        println!("\nFailed:\n");
        problems.iter().for_each(|problem| println!("- {}", problem.trim_end().replace('\n', "\n  ")));
        ExitCode::FAILURE
    }

    fn judge(&mut self, met: Option<bool>) -> &'static str {
        let (count, verdict) = match met {
            Some(true) => (&mut self.met, "met"),
            Some(false) => (&mut self.missed, "**missed**"),
            None => (&mut self.unjudged, "not measured"),
        };
        *count += 1;
        verdict
    }
}

/// To clear any bar is to clear the lowest. A bar that was not measured may be the lowest, so it leaves a miss open.
fn any(mut bars: impl Iterator<Item = Option<bool>> + Clone) -> Option<bool> {
    if bars.clone().any(|met| met == Some(true)) {
        Some(true)
    } else {
        bars.all(|met| met.is_some()).then_some(false)
    }
}

/// Divides within each round, so that what slows the whole machine for a while cancels out.
fn ratio(hostler: &Outcome, peer: &Outcome) -> Option<Spread> {
    match (hostler, peer) {
        // An error can be cheaper than an answer, so runs with failures prove nothing.
        (Outcome::Measured(ours), Outcome::Measured(theirs)) if failures(ours) + failures(theirs) == 0 => {
            Spread::of(ours.iter().zip(theirs).map(|(a, b)| b.micros_per_request() / a.micros_per_request()))
        }
        _ => None,
    }
}

/// The cells for CPU per request, rate, use of the core and failures.
fn figures(outcome: &Outcome) -> [String; 4] {
    let runs = match outcome {
        Outcome::NotInstalled => return ["not installed", "", "", ""].map(String::from),
        Outcome::Broken(_) => return ["", "", "", "**broken**"].map(String::from),
        Outcome::Measured(runs) => runs,
    };
    let spread = |figure: fn(&Run) -> f64| Spread::of(runs.iter().map(figure)).expect("a case has a round");
    let cpu = spread(Run::micros_per_request);
    let (rate, busy) = (spread(Run::rate), spread(Run::busy));
    [
        format!("{:.1} ({:.1}–{:.1})", cpu.median, cpu.min, cpu.max),
        format!("{:.0}", rate.median),
        format!("{:.0}%", busy.median * 100.0),
        count(failures(runs)),
    ]
}

fn count(failures: u64) -> String {
    if failures == 0 { "0".into() } else { format!("**{failures}**") }
}

fn problem(outcome: &Outcome) -> Option<String> {
    match outcome {
        Outcome::NotInstalled => None,
        Outcome::Broken(error) => Some(format!("{error:#}")),
        Outcome::Measured(runs) => {
            let cause = runs.iter().find_map(|run| run.tally.cause.as_ref())?;
            Some(format!("{} requests failed; in the first such run: {cause}", failures(runs)))
        }
    }
}

fn failures(runs: &[Run]) -> u64 {
    runs.iter().map(|run| run.tally.failures).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_bar_is_missed_only_if_every_bar_is() {
        assert_eq!(any([Some(false), Some(true)].into_iter()), Some(true));
        assert_eq!(any([None, Some(true)].into_iter()), Some(true));
        assert_eq!(any([None, Some(false)].into_iter()), None);
        assert_eq!(any([Some(false), Some(false)].into_iter()), Some(false));
    }
}
