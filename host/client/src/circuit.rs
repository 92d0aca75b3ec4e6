//! Stops calls to something that keeps failing, and later lets exactly one through to see whether it has recovered. Both
//! the breaker and the balancer's ejection are this. It reads no clock.

use std::time::Instant;

use hostler_core::Period;
use serde::Deserialize;

/// When a circuit opens, and for how long.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct Trip {
    failures: u32,
    window: u32,
    pause: Period,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    failures: u32,
    of: Option<u32>,
    pause: Period,
}

impl TryFrom<Written> for Trip {
    type Error = &'static str;

    fn try_from(Written { failures, of, pause }: Written) -> Result<Self, Self::Error> {
        Self::new(failures, of.unwrap_or(failures), pause)
            .ok_or("`failures` is from 1 to `of`, which is at most 128")
    }
}

impl Trip {
    /// At `failures` among the last `window` calls.
    pub const fn new(failures: u32, window: u32, pause: Period) -> Option<Self> {
        if 0 < failures && failures <= window && window <= u128::BITS {
            Some(Self { failures, window, pause })
        } else {
            None
        }
    }
}

#[derive(Default)]
pub struct Circuit {
    /// A bit for each recent call, the last one lowest, set for a failure.
    history: u128,
    open_until: Option<Instant>,
    is_probing: bool,
    /// Changes when it opens or closes, so that the outcomes of calls from before do not count.
    era: u32,
}

#[derive(Clone, Copy)]
pub struct Pass {
    era: u32,
    is_probe: bool,
}

impl Circuit {
    pub fn has_just_failed(&self) -> bool {
        self.history & 1 == 1 || self.open_until.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.open_until.is_none()
    }

    pub fn admit(&mut self, now: impl FnOnce() -> Instant) -> Option<Pass> {
        let is_probe = !self.is_closed();
        if self.open_until.is_some_and(|until| self.is_probing || now() < until) {
            return None;
        }
        self.is_probing = is_probe;
        Some(Pass { era: self.era, is_probe })
    }

    /// For a call that is made although the circuit is open, since there is no other choice.
    pub fn force(&self) -> Pass {
        Pass { era: self.era, is_probe: false }
    }

    /// `None` for a call that was given up, which shows nothing.
    pub fn record(
        &mut self,
        pass: Pass,
        has_failed: Option<bool>,
        trip: &Trip,
        now: impl FnOnce() -> Instant,
    ) {
        if pass.era != self.era {
            return;
        }
        self.is_probing &= !pass.is_probe;
        let Some(has_failed) = has_failed else { return };
        self.history =
            (self.history << 1 | u128::from(has_failed)) & (u128::MAX >> (u128::BITS - trip.window));
        let must_open =
            has_failed && (pass.is_probe || (self.is_closed() && self.history.count_ones() >= trip.failures));
        if must_open || (!has_failed && !self.is_closed()) {
            let open_until = must_open.then(|| now() + trip.pause.get());
            *self = Self { open_until, era: self.era.wrapping_add(1), ..Self::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const TRIP: Trip = Trip::new(10, 20, Period::seconds(5)).unwrap();

    #[test]
    fn it_opens_at_its_rate_and_one_probe_decides() {
        let (start, mut circuit) = (Instant::now(), Circuit::default());
        let at = |seconds| move || start + Duration::from_secs(seconds);
        let call = |circuit: &mut Circuit, seconds, has_failed| {
            circuit
                .admit(at(seconds))
                .map(|pass| circuit.record(pass, has_failed, &TRIP, at(seconds)))
                .is_some()
        };
        let slow = circuit.admit(at(0)).unwrap();
        assert!((0..300).all(|number| call(&mut circuit, 0, Some(number % 3 == 0))));
        assert_eq!((0..100).filter(|_| call(&mut circuit, 0, Some(true))).count(), 5);
        circuit.record(slow, Some(false), &TRIP, at(1));
        assert!(!call(&mut circuit, 4, Some(false)));

        // A probe that is given up lets another try, and one that fails starts the pause again.
        assert!(
            call(&mut circuit, 5, None)
                && call(&mut circuit, 5, Some(true))
                && !call(&mut circuit, 9, Some(false))
        );
        let probe = circuit.admit(at(10)).unwrap();
        assert!(!call(&mut circuit, 60, Some(false)));
        circuit.record(probe, Some(false), &TRIP, at(60));
        assert_eq!((0..100).filter(|_| call(&mut circuit, 60, Some(true))).count(), 10);
    }

    #[test]
    fn an_open_circuit_never_has_two_probes() {
        let (mut rng, mut now) = (fastrand::Rng::with_seed(13), Instant::now());
        let (mut circuit, mut passes, mut probes) = (Circuit::default(), Vec::<Pass>::new(), 0);
        for _ in 0..100_000 {
            now += Duration::from_millis(rng.u64(..200));
            if rng.bool() {
                let is_closed = circuit.is_closed();
                passes.extend(circuit.admit(|| now).inspect(|pass| assert_eq!(pass.is_probe, !is_closed)));
            } else if !passes.is_empty() {
                let pass = passes.swap_remove(rng.usize(..passes.len()));
                probes += usize::from(pass.is_probe);
                circuit.record(
                    pass,
                    rng.choice([None, Some(true), Some(true), Some(false)]).unwrap(),
                    &TRIP,
                    || now,
                );
            }
            assert!(passes.iter().filter(|pass| pass.is_probe).count() <= 1);
        }
        assert!(probes > 100);
    }
}
