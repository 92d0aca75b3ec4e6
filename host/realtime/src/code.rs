//! The host's own reasons to end a connection (RFC 6455 §7.4.1, and IANA's registry).

use hostler_core::realtime::Ending;
use hostler_core::{Cause, Failure};

pub const GOING_AWAY: u32 = 1001;
pub const PROTOCOL: u32 = 1002;
/// These two are never sent.
pub const NO_CODE: u32 = 1005;
pub const LOST: u32 = 1006;
pub const NOT_UTF8: u32 = 1007;
pub const POLICY: u32 = 1008;
pub const TOO_LARGE: u32 = 1009;
pub const FAILED: u32 = 1011;
pub const RESTART: u32 = 1012;
pub const TRY_LATER: u32 = 1013;

pub fn ending(code: u32, reason: &str) -> Ending {
    Ending { code, reason: reason.into() }
}

pub fn lost() -> Ending {
    ending(LOST, "")
}

pub fn behind() -> Ending {
    ending(TRY_LATER, "it fell too far behind")
}

/// What a guest says of its own failure is for the log.
pub fn failed(failure: &Failure) -> Ending {
    let code = match failure.cause {
        Cause::Denied | Cause::Malformed => POLICY,
        Cause::BodyTooLarge => TOO_LARGE,
        Cause::Overloaded => TRY_LATER,
        _ => FAILED,
    };
    ending(code, "")
}

pub fn may_be_sent(code: u32) -> bool {
    matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999)
}
