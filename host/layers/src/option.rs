//! Forms that options share.

use std::fmt::Display;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

/// Written as text.
#[derive(Clone, Debug)]
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map(Self).map_err(|error| de::Error::custom(format!("{text:?}: {error}")))
    }
}

/// Every request may be compared with each.
const MAX_WORDS: usize = 1000;

/// A list, or its only member.
#[derive(Clone, Debug, Default)]
pub struct Words(pub Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "write text, or a list of texts")]
        enum Written {
            One(String),
            Many(Vec<String>),
        }
        match Written::deserialize(deserializer)? {
            Written::One(word) => Ok(Self(vec![word])),
            Written::Many(words) if words.len() <= MAX_WORDS => Ok(Self(words)),
            Written::Many(_) => Err(de::Error::custom(format!("a list may have {MAX_WORDS} entries"))),
        }
    }
}

/// Text, or `false` for none.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "write text, or false for none")]
pub enum Switch {
    Text(String),
    Flag(bool),
}

impl Switch {
    /// `true` and nothing both mean `usual`.
    pub fn or<'a>(this: &'a Option<Self>, usual: Option<&'a str>) -> Option<&'a str> {
        match this {
            Some(Self::Text(text)) => Some(text),
            Some(Self::Flag(false)) => None,
            _ => usual,
        }
    }
}

pub fn field(text: &str) -> Result<http::HeaderValue, String> {
    text.parse().map_err(|_| format!("{text:?} is not one line of ASCII text"))
}
