//! What a process holds, as Linux reports it under `/proc`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cpu::field;

pub struct Status(PathBuf);

impl Status {
    pub fn of(pid: u32) -> Self {
        Self(format!("/proc/{pid}").into())
    }

    /// One of the sizes in proc_pid_status(5).
    pub fn mebibytes(&self, name: &str) -> Result<f64> {
        let status = fs::read_to_string(self.0.join("status"))?;
        let kib = field(&status, name).and_then(|value| value.strip_suffix(" kB")?.parse::<f64>().ok());
        Ok(kib.with_context(|| format!("{}/status has no {name}", self.0.display()))? / 1024.0)
    }

    pub fn threads(&self) -> Result<usize> {
        Ok(fs::read_dir(self.0.join("task"))?.count())
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(self.0.join("fd"))?.count())
    }

    /// The file behind each mapping, or an empty path.
    pub fn mappings(&self) -> Result<Vec<PathBuf>> {
        let maps = fs::read_to_string(self.0.join("maps"))?;
        Ok(maps.lines().map(|line| line.find('/').map_or("", |at| &line[at..]).into()).collect())
    }
}
