//! About 2 MB of code, for timing a deploy. Padding would cost the host's compiler nothing, so this is
//! 1,536 distinct functions with loops, branches and calls, all reachable from the handler.

use wasip2::http::types::{Fields, IncomingRequest, OutgoingBody, OutgoingResponse, ResponseOutparam};

type Stage = fn(&[u8], &mut Vec<u64>) -> u64;

/// Lists `stage` with 4ⁿ distinct constants, for n stars.
macro_rules! stages {
    ($all:ident, $id:expr;) => {
        $all.push(stage::<{ $id }>)
    };
    ($all:ident, $id:expr; * $($stars:tt)*) => {
        stages!($all, $id * 4; $($stars)*);
        stages!($all, $id * 4 + 1; $($stars)*);
        stages!($all, $id * 4 + 2; $($stars)*);
        stages!($all, $id * 4 + 3; $($stars)*);
    };
}

struct Large;

wasip2::http::proxy::export!(Large);

impl wasip2::exports::http::incoming_handler::Guest for Large {
    /// Answers `large` and a digest of the path.
    fn handle(request: IncomingRequest, out: ResponseOutparam) {
        let path = request.path_with_query().unwrap_or_default();
        let mut stack = Vec::new();
        let digest = all_stages().iter().fold(0, |digest, stage| digest ^ stage(path.as_bytes(), &mut stack));

        let response = OutgoingResponse::new(Fields::new());
        let body = response.body().expect("the body is taken once");
        ResponseOutparam::set(out, Ok(response));
        let text = format!("large {digest:016x}");
        // Either step fails only when the client has left, and then nobody is there to tell.
        let sent = body.write().expect("the stream is taken once").blocking_write_and_flush(text.as_bytes());
        if sent.is_ok() {
            let _ = OutgoingBody::finish(body, None);
        }
    }
}

fn all_stages() -> Vec<Stage> {
    let mut all = Vec::<Stage>::new();
    stages!(all, 1; * * * * *);
    stages!(all, 8; * * * *);
    stages!(all, 9; * * * *);
    all
}

/// A small stack machine. `ID` goes into its constants, so that no two copies can be merged.
fn stage<const ID: u64>(program: &[u8], stack: &mut Vec<u64>) -> u64 {
    let key = ID.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut value = key;
    for &byte in program {
        let operand = u64::from(byte);
        match (operand ^ value) % 8 {
            0 => stack.push(value ^ key.rotate_left(7)),
            1 => value = value.wrapping_add(stack.pop().unwrap_or(key >> 3)),
            2 => value = stack.iter().fold(value, |sum, item| (sum ^ item).wrapping_mul(key)),
            3 => stack.iter_mut().for_each(|item| *item = item.rotate_left(ID as u32) ^ value),
            4 => value ^= stack.iter().filter(|&&item| item % ID > operand).count() as u64,
            5 => stack.truncate((value % (ID + 1)) as usize % 16),
            6 => stack.extend_from_slice(&[value, key.swap_bytes(), operand]),
            _ => value = stack.get(byte as usize % 8).map_or(!value, |item| item / (operand + ID)),
        }
        value = (value ^ (value >> 29)).wrapping_mul(key.reverse_bits() | 1);
    }
    value
}
