//! Metrics and spans, in the forms that other systems read.

pub mod otlp;
pub mod prometheus;
