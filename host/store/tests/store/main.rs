//! One suite for the store. A test in `both!` runs on SQLite and on a PostgreSQL of its own.

macro_rules! both {
    ($($name:ident),* $(,)?) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $name() {
                super::$name(&crate::support::Place::sqlite()).await;
            }
        )*}
        mod on_postgres {$(
            #[tokio::test]
            async fn $name() {
                super::$name(&crate::support::Place::postgres().await).await;
            }
        )*}
    };
}

mod fleet;
mod keys;
mod moving;
mod sql;
mod state;
mod support;
