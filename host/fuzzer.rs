//! The loop and the mutations that every fuzzer shares. Each crate links to this file, so that its package is whole.
//!
//! A fuzzer is a test that tries a few inputs from a fixed seed. With `FUZZ_SECONDS` it runs for that long from a
//! random one, and `FUZZ_SEED` chooses the first. Each input has its own seed, so one that fails can be tried alone.
#![allow(dead_code, reason = "no crate uses all of it")]

use std::collections::BTreeMap;
use std::io::{Write, stderr};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

pub use fastrand::Rng;

/// Far above what any input takes, even unoptimised on a busy machine.
const SLOW: Duration = Duration::from_secs(10);

/// `case` makes one input, checks it, and says what became of it. The tally shows how deep the inputs get.
pub fn run(name: &str, inputs: u64, mut case: impl FnMut(&mut Rng) -> &'static str) {
    let setting = |key| std::env::var(key).ok().map(|text| text.parse::<u64>().expect(key));
    let period = setting("FUZZ_SECONDS").map(Duration::from_secs);
    let first = setting("FUZZ_SEED").unwrap_or_else(|| period.map_or(0, |_| fastrand::u64(..1 << 62)));
    // Past the test harness's capture, which loses what it holds if the process ends.
    let say = |text: String| _ = writeln!(stderr(), "{name}: {text}");
    if period.is_some() {
        say(format!("from FUZZ_SEED={first}"));
    }
    let (start, mut tally) = (Instant::now(), BTreeMap::<_, u64>::new());
    std::thread::scope(|scope| {
        let (begin, begun) = channel();
        scope.spawn(move || {
            let mut current = first;
            loop {
                match begun.recv_timeout(SLOW) {
                    Ok(seed) => current = seed,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        say(format!("FUZZ_SEED={current} takes over {SLOW:?}"));
                        std::process::exit(1);
                    }
                }
            }
        });
        let goes_on = |done: &u64| period.map_or(*done < inputs, |period| start.elapsed() < period);
        for seed in (0..).take_while(goes_on).map(|done| first.wrapping_add(done)) {
            _ = begin.send(seed);
            let outcome = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
            let outcome = outcome.unwrap_or_else(|panic| {
                say(format!("FUZZ_SEED={seed} fails"));
                resume_unwind(panic)
            });
            *tally.entry(outcome).or_default() += 1;
        }
    });
    if period.is_some() {
        say(format!("{} inputs in {:.0?}: {tally:?}", tally.values().sum::<u64>(), start.elapsed()));
    }
}

pub fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

/// Fewer than `most` of the words, joined.
pub fn phrase(rng: &mut Rng, words: &[&str], most: usize) -> String {
    (0..rng.usize(..most)).map(|_| pick(rng, words)).collect()
}

/// Damages half of all inputs, and says whether it did. `words` are those that mean something to the parser.
pub fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>, words: &[impl AsRef<[u8]>]) -> bool {
    if rng.bool() {
        return false;
    }
    for _ in 0..pick(rng, &[1, 1, 1, 2, 3, 8]) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + pick(rng, &[0, 1, 1, 2, 5, 30]));
        let new = match rng.u8(..16) {
            0 => {
                bytes.truncate(start);
                continue;
            }
            1..3 => Vec::new(),
            3..5 => vec![rng.u8(..)],
            5..7 => bytes[start..end].iter().map(|byte| byte ^ (1 << rng.u8(..8))).collect(),
            7 => bytes[start..end].repeat(pick(rng, &[2, 3, 100])),
            8..10 => bytes.iter().skip(rng.usize(..=bytes.len())).take(rng.usize(..60)).copied().collect(),
            _ => words[rng.usize(..words.len())].as_ref().to_vec(),
        };
        bytes.splice(start..end, new);
    }
    true
}

/// Into chunks of random sizes, none empty.
pub fn cut(rng: &mut Rng, mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let (most, mut chunks) = (pick(rng, &[1, 3, 16, 200, 5000]), Vec::new());
    while !bytes.is_empty() {
        let (chunk, rest) = bytes.split_at(rng.usize(1..=most).min(bytes.len()));
        chunks.push(chunk.to_vec());
        bytes = rest;
    }
    chunks
}
