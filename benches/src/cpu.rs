//! Cores and on-CPU time, as Linux reports them under `/proc`.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// The nanoseconds that each thread of a process tree has run, in user and kernel mode together.
///
/// `schedstat` is exact, where the times in `stat` come in steps of 10 ms.
pub struct Snapshot(HashMap<PathBuf, u64>);

impl Snapshot {
    pub fn take(pid: u32) -> Result<Self> {
        let mut threads = HashMap::new();
        let mut pids = vec![pid];
        while let Some(pid) = pids.pop() {
            // A thread or a child may exit at any point of the walk.
            for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let numbers = |file| {
                    let text = fs::read_to_string(task.path().join(file)).unwrap_or_default();
                    text.split_whitespace().filter_map(|word| word.parse().ok()).collect::<Vec<u64>>()
                };
                threads.extend(numbers("schedstat").first().map(|&nanos| (task.path(), nanos)));
                pids.extend(numbers("children").into_iter().map(|child| child as u32));
            }
        }
        ensure!(threads.values().any(|&nanos| nanos > 0), "/proc/{pid}/task/*/schedstat shows no CPU time");
        Ok(Self(threads))
    }

    pub fn since(&self, earlier: &Self) -> Duration {
        let gain = |(thread, nanos): (_, &u64)| nanos.saturating_sub(*earlier.0.get(thread).unwrap_or(&0));
        Duration::from_nanos(self.0.iter().map(gain).sum())
    }
}

/// The first and the last core that this process may use. Neighbours are more often halves of one core.
pub fn two_cores() -> Result<(u32, u32)> {
    let status = fs::read_to_string("/proc/self/status").context("the benchmarks need Linux")?;
    let list = field(&status, "Cpus_allowed_list").context("/proc/self/status lists no cores")?;
    let cores = list.split([',', '-']).map(str::parse).collect::<Result<Vec<u32>, _>>()?;
    ensure!(cores.len() > 1, "the server and the load need a core each, but only core {list} is allowed");
    Ok((cores[0], cores[cores.len() - 1]))
}

/// Confines every thread of a process to these cores.
pub fn pin(pid: u32, cores: &[u32]) -> Result<()> {
    let cores: Vec<_> = cores.iter().map(u32::to_string).collect();
    let pinned = Command::new("taskset").args(["-acp", &cores.join(","), &pid.to_string()]).output();
    let pinned = pinned.context("cannot run taskset; install util-linux")?;
    ensure!(pinned.status.success(), "{}", String::from_utf8_lossy(&pinned.stderr));
    Ok(())
}

pub fn model() -> Option<String> {
    field(&fs::read_to_string("/proc/cpuinfo").ok()?, "model name").map(String::from)
}

/// Reads a `name: value` line.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()))
}
