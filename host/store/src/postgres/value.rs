//! Between SQLite's five kinds of value, which guests use, and PostgreSQL's types.

use std::error::Error;
use std::fmt::Write;

use bytes::BytesMut;
use hostler_core::data::Value;
use rusqlite::types::ValueRef;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

type Converted<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// It travels as text, which the server reads as whatever type it expects.
#[derive(Debug)]
pub struct Parameter<'a>(pub ValueRef<'a>);

impl ToSql for Parameter<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self.0 {
            ValueRef::Null => return Ok(IsNull::Yes),
            ValueRef::Integer(number) => write!(out, "{number}")?,
            ValueRef::Real(number) => write!(out, "{number:?}")?,
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => out.extend_from_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn encode_format(&self, expected: &Type) -> Format {
        if *expected == Type::BYTEA { Format::Binary } else { Format::Text }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

pub struct Cell(pub Value);

impl FromSql<'_> for Cell {
    fn from_sql(kind: &Type, raw: &[u8]) -> Converted<Self> {
        Ok(Self(match *kind {
            Type::VOID => Value::Null,
            Type::BOOL => Value::Integer(bool::from_sql(kind, raw)?.into()),
            Type::INT2 => Value::Integer(i16::from_sql(kind, raw)?.into()),
            Type::INT4 => Value::Integer(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Value::Integer(i64::from_sql(kind, raw)?),
            Type::FLOAT4 => Value::Real(f32::from_sql(kind, raw)?.into()),
            Type::FLOAT8 => Value::Real(f64::from_sql(kind, raw)?),
            Type::NUMERIC => numeric(raw).ok_or("a numeric value is out of range; cast it to text")?,
            Type::BYTEA => Value::Blob(raw.into()),
            // Its first byte is the version of its format.
            Type::JSONB => Value::Text(str::from_utf8(raw.get(1..).unwrap_or_default())?.into()),
            _ => Value::Text(str::from_utf8(raw)?.into()),
        }))
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self(Value::Null))
    }

    fn accepts(kind: &Type) -> bool {
        let numbers =
            [Type::BOOL, Type::INT2, Type::INT4, Type::INT8, Type::FLOAT4, Type::FLOAT8, Type::NUMERIC];
        numbers.iter().chain(&[Type::VOID, Type::BYTEA, Type::JSON, Type::JSONB]).any(|known| known == kind)
            || <&str as FromSql>::accepts(kind)
            || matches!(kind.kind(), Kind::Enum(_))
    }
}

/// What `sum` and `avg` return: a count of digits, the weight of the first, a sign, a scale, and the digits, in base 10,000.
fn numeric(raw: &[u8]) -> Option<Value> {
    let words = Vec::from_iter(raw.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)));
    let [_, weight, sign, scale, digits @ ..] = &words[..] else { return None };
    let mut text = String::from(match sign {
        0 => "0",
        0x4000 => "-0",
        _ => return None,
    });
    digits.iter().for_each(|digit| _ = write!(text, "{digit:04}"));
    let exponent = 4 * (i32::from(*weight) + 1 - digits.len() as i32);
    if *scale == 0 {
        return Some(Value::Integer(
            text.parse::<i64>().ok()?.checked_mul(10i64.checked_pow(exponent.try_into().ok()?)?)?,
        ));
    }
    format!("{text}e{exponent}").parse().ok().map(Value::Real)
}
