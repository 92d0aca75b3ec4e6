//! Field names and the authority, which one request mostly shares with the last. Parsing loops over every byte, and in a
//! guest each turn of a loop also checks the epoch.

use std::cell::RefCell;

use bytes::Bytes;
use http::HeaderName;
use http::header::InvalidHeaderName;
use http::uri::{Authority, InvalidUri};

const SLOTS: usize = 256;
/// No longer name is kept.
const LONGEST: usize = 64;

thread_local! {
    static NAMES: RefCell<[Option<HeaderName>; SLOTS]> = const { RefCell::new([const { None }; SLOTS]) };
    static AUTHORITY: RefCell<Option<Authority>> = const { RefCell::new(None) };
}

/// Eight bytes at a time, where wasi-libc's `memcmp` takes one.
fn is_same(a: &[u8], b: &[u8]) -> bool {
    let word = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
    a.len() == b.len()
        && match a.last_chunk().zip(b.last_chunk()) {
            Some((x, y)) => {
                word(x) == word(y) && a.as_chunks().0.iter().map(word).eq(b.as_chunks().0.iter().map(word))
            }
            None => a.iter().eq(b),
        }
}

pub fn name(text: &[u8]) -> Result<HeaderName, InvalidHeaderName> {
    let Some((first, last)) = text.first_chunk().zip(text.last_chunk()).filter(|_| text.len() <= LONGEST)
    else {
        return HeaderName::from_bytes(text);
    };
    let mixed = (u32::from_le_bytes(*first).rotate_left(5) ^ u32::from_le_bytes(*last))
        .wrapping_add(text.len() as u32);
    NAMES.with_borrow_mut(|names| {
        match &mut names[(mixed.wrapping_mul(0x9e37_79b1) >> 24) as usize % SLOTS] {
            Some(known) if is_same(known.as_ref(), text) => Ok(known.clone()),
            slot => Ok(slot.insert(HeaderName::from_bytes(text)?).clone()),
        }
    })
}

pub fn authority(text: String) -> Result<Authority, InvalidUri> {
    AUTHORITY.with_borrow_mut(|last| match last {
        Some(known) if is_same(known.as_str().as_bytes(), text.as_bytes()) => Ok(known.clone()),
        _ => Ok(last.insert(Authority::from_maybe_shared(Bytes::from(text))?).clone()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_share_a_slot_stay_apart() {
        for round in 0..2 {
            for number in 0..2000 {
                let text = format!("x-ab{}{number}{}yz-x", "m".repeat(number % 70), "n".repeat(round));
                assert_eq!([name(text.as_bytes()).unwrap(), name(text.as_bytes()).unwrap()], [&*text; 2]);
                assert_eq!(authority(text.clone()).unwrap().as_str(), text);
            }
        }
    }
}
