//! The `kv` and `sql` interfaces.

use std::time::Duration;

use hostler_core::data::{Operation, Outcome, Query, Rows, Value};
use hostler_core::{Cause, Failure};

use super::bindings::hostler::http::{kv, sql};
use super::{Answer, answer};
use crate::meter;
use crate::state::State;

impl State {
    pub(crate) async fn apply(&mut self, operation: Operation) -> Result<Outcome, Failure> {
        let data = self.app().data()?;
        if let Operation::Get { key } = &operation
            && let Some(value) = data.peek(key)
        {
            return Ok(Outcome::Value(value));
        }
        data.apply(operation).await
    }

    async fn run(&mut self, text: String, parameters: Option<Vec<Value>>) -> Result<Rows, Failure> {
        let data = self.app().data()?.clone();
        let current = self.current.as_mut().ok_or(Cause::Closed)?;
        let query = Query {
            text,
            parameters,
            time: current.call.site.guest.limits().cpu.get(),
            memory: self.memory.limit,
        };
        let (rows, ran) = current.handles.sql.get_or_insert_with(|| data.sql()).run(query).await;
        meter::charge(ran);
        rows
    }
}

fn ttl(millis: Option<u64>) -> Option<Duration> {
    millis.map(Duration::from_millis)
}

impl kv::Host for State {
    async fn get(&mut self, key: String) -> Answer<Option<Vec<u8>>> {
        answer(self.apply(Operation::Get { key }).await.map(Outcome::value))
    }

    async fn set(&mut self, key: String, value: Vec<u8>, ttl_ms: Option<u64>) -> Answer<()> {
        answer(self.apply(Operation::Set { key, value: value.into(), ttl: ttl(ttl_ms) }).await.map(drop))
    }

    async fn delete(&mut self, key: String) -> Answer<bool> {
        answer(self.apply(Operation::Delete { key }).await.map(Outcome::is_done))
    }

    async fn increment(&mut self, key: String, by: i64, ttl_ms: Option<u64>) -> Answer<i64> {
        answer(self.apply(Operation::Increment { key, by, ttl: ttl(ttl_ms) }).await.map(Outcome::number))
    }

    async fn swap(
        &mut self,
        key: String,
        old: Option<Vec<u8>>,
        new: Option<Vec<u8>>,
        ttl_ms: Option<u64>,
    ) -> Answer<bool> {
        let swap =
            Operation::Swap { key, old: old.map(Into::into), new: new.map(Into::into), ttl: ttl(ttl_ms) };
        answer(self.apply(swap).await.map(Outcome::is_done))
    }

    async fn keys(&mut self, prefix: String, after: Option<String>, limit: u32) -> Answer<kv::Page> {
        let page = self.apply(Operation::List { prefix, after, skip: 0, limit }).await.map(Outcome::keys);
        answer(page.map(|(keys, more)| kv::Page { keys, more }))
    }
}

/// The two `Value`s have the same cases.
macro_rules! convert {
    ($from:path => $to:path) => {{
        use {$from as From, $to as To};
        |value| match value {
            From::Null => To::Null,
            From::Integer(number) => To::Integer(number),
            From::Real(number) => To::Real(number),
            From::Text(text) => To::Text(text),
            From::Blob(data) => To::Blob(data),
        }
    }};
}

impl sql::Host for State {
    async fn query(&mut self, statement: String, parameters: Vec<sql::Value>) -> Answer<sql::Rows> {
        let rows = self
            .run(statement, Some(parameters.into_iter().map(convert!(sql::Value => Value)).collect()))
            .await;
        answer(rows.map(|Rows { columns, rows, changed }| {
            let rows = rows
                .into_iter()
                .map(|row| row.into_iter().map(convert!(Value => sql::Value)).collect())
                .collect();
            sql::Rows { columns, rows, changed }
        }))
    }

    async fn script(&mut self, statements: String) -> Answer<()> {
        answer(self.run(statements, None).await.map(drop))
    }
}
