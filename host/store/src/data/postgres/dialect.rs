//! Which of a guest's statements may run on PostgreSQL, what each does, and the few SQLite spellings that are translated.
//!
//! A statement is sent as it has been read here, and the server takes only one at a time. So its first words are the ones
//! that were checked, even if the rest is misread.

use hostler_core::data::Value;

use super::tokens::{Token, tokens};
use crate::{Error, Result};

const OBJECTS: &str = "TABLE INDEX UNIQUE VIEW MATERIALIZED SEQUENCE TYPE DOMAIN";
/// They would lift the server's limits, use up its locks, write where no budget counts, or run text that
/// has not been read here.
const REFUSED: &str = "set_config pg_settings pg_notify pg_logical_emit_message pg_advisory pg_try_advisory lo_creat lo_create lo_from_bytea \
                       query_to_xml query_to_xml_and_xmlschema ts_stat ts_rewrite";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Read,
    Write,
    /// A write that may run when the budget is full.
    Shrink,
    /// `CREATE … IF NOT EXISTS`, which is a write only the first time.
    Ensure,
    /// It cannot be in a transaction.
    Vacuum,
    Begin,
    /// Makes, releases or returns to a savepoint.
    Savepoint,
    Commit,
    Rollback,
}

#[derive(Debug)]
pub struct Statement {
    pub text: String,
    pub effect: Effect,
    pub may_add_objects: bool,
}

/// With `parameters`, there must be one statement, which uses them all.
pub fn translate(text: &str, parameters: Option<&[Value]>) -> Result<Vec<Statement>> {
    let tokens = tokens(text);
    let pieces = Vec::from_iter(tokens.split(|token| token.text == ";").filter(|piece| !piece.is_empty()));
    if parameters.is_some() && pieces.len() != 1 {
        return Err(Error::Refused("a query is one statement; `script` runs several".into()));
    }
    let translate = |tokens: &[Token]| {
        let may_add_objects =
            !tokens[0].is("INSERT MERGE") && tokens.iter().any(|token| token.is("CREATE ALTER INTO"));
        Ok(Statement {
            effect: effect(tokens)?,
            text: spell(tokens, parameters.unwrap_or_default())?,
            may_add_objects,
        })
    };
    pieces.into_iter().map(translate).collect()
}

fn effect(tokens: &[Token]) -> Result<Effect> {
    let refused = |what: &[Token]| {
        let words = Vec::from_iter(what.iter().take(2).map(|token| token.text));
        Err(Error::Refused(format!("`{:.60}` is not allowed on a fleet", words.join(" "))))
    };
    for (at, token) in tokens.iter().enumerate() {
        let is_escaped = token.is("u")
            && tokens
                .get(at + 2)
                .is_some_and(|name| tokens[at + 1].text == "&" && name.text.starts_with('"'));
        let name = token.text.trim_matches('"').to_ascii_lowercase();
        let is_named =
            |refused: &str| name == refused || (refused.ends_with("advisory") && name.starts_with(refused));
        if is_escaped || REFUSED.split(' ').any(is_named) {
            return refused(&tokens[at..=at]);
        }
    }
    let is = |at: usize, words| tokens.get(at).is_some_and(|token| token.is(words));
    let has = |words| tokens.iter().any(|token| token.is(words));
    let is_ending = tokens.iter().skip(1).all(|token| token.is("TRANSACTION WORK"));
    Ok(if is(0, "SELECT VALUES TABLE WITH EXPLAIN (") {
        if has("INSERT UPDATE DELETE MERGE INTO SHARE CREATE REFRESH nextval setval") {
            Effect::Write
        } else {
            Effect::Read
        }
    } else if is(0, "DELETE TRUNCATE") || (is(0, "DROP") && is(1, OBJECTS)) {
        Effect::Shrink
    } else if is(0, "CREATE") && is(1, OBJECTS) && (is(2, "IF") || is(3, "IF")) {
        Effect::Ensure
    } else if is(0, "INSERT UPDATE MERGE ANALYZE REFRESH")
        || (is(0, "CREATE ALTER") && is(1, OBJECTS))
        || (is(0, "CREATE") && is(1, "OR") && is(3, "VIEW"))
        || (is(0, "SET") && is(1, "CONSTRAINTS"))
    {
        Effect::Write
    } else if is(0, "VACUUM") {
        Effect::Vacuum
    } else if is(0, "BEGIN START") {
        Effect::Begin
    } else if is(0, "SAVEPOINT RELEASE") || (is(0, "ROLLBACK") && has("TO")) {
        Effect::Savepoint
    } else if is(0, "COMMIT END") && is_ending {
        Effect::Commit
    } else if is(0, "ROLLBACK") && is_ending {
        Effect::Rollback
    } else {
        return refused(tokens);
    })
}

fn spell(tokens: &[Token], parameters: &[Value]) -> Result<String> {
    let is = |at: usize, words| tokens.get(at).is_some_and(|token| token.is(words));
    // How deep in brackets a column is defined.
    let columns = (is(0, "CREATE ALTER") && is(1, "TABLE")).then(|| i32::from(is(0, "CREATE")));
    let (mut text, mut depth, mut highest) = (String::new(), 0, 0);
    for (at, token) in tokens.iter().enumerate() {
        depth += i32::from(token.text == "(") - i32::from(token.text == ")");
        text += if token.is_spaced && at > 0 { " " } else { "" };
        let number = match token.text.split_at_checked(1) {
            Some(("?", "")) => Some(highest + 1),
            Some(("?" | "$", digits)) => digits.parse::<usize>().ok(),
            _ => None,
        };
        if let Some(number) = number {
            highest = highest.max(number);
            // A bare NULL takes any type, and a parameter has one.
            let is_null = parameters.get(number.wrapping_sub(1)) == Some(&Value::Null);
            text += &if is_null { " NULL ".into() } else { format!(" ${number} ") };
            continue;
        }
        let is_type =
            Some(depth) == columns && at > 3 && is(at - 2, "( , ADD COLUMN") && !is(at - 1, "COLUMN");
        let is_key =
            || tokens[at..].iter().take_while(|token| !token.is(", ( )")).any(|token| token.is("PRIMARY"));
        let is_option = columns == Some(1)
            && depth == 0
            && tokens[at..].iter().take(5).all(|token| token.is("STRICT WITHOUT ROWID ,"));
        text += match token.text {
            _ if is_type && token.is("INTEGER") && is_key() => "bigint GENERATED BY DEFAULT AS IDENTITY",
            _ if is_type && token.is("INTEGER INT") => "bigint",
            _ if is_type && token.is("REAL") => "double precision",
            _ if is_type && token.is("BLOB") => "bytea",
            _ if is_option || (columns.is_some() && token.is("AUTOINCREMENT")) => " ",
            text => text,
        };
    }
    if highest != parameters.len() {
        return Err(Error::Refused(format!(
            "the statement takes {highest} parameters, and got {}",
            parameters.len()
        )));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sqlite_spellings_are_translated_and_text_is_left_alone() {
        let spelt = |text, values: &[Value]| {
            Vec::from_iter(translate(text, Some(values)).unwrap()[0].text.split_whitespace()).join(" ")
        };
        assert_eq!(
            spelt(
                "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, real REAL, blob blob CHECK (NOT blob = 'INT')) STRICT",
                &[]
            ),
            "CREATE TABLE t (id bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY , real double precision, blob bytea CHECK (NOT blob = 'INT'))"
        );
        assert_eq!(spelt("ALTER TABLE t ADD COLUMN real INT;", &[]), "ALTER TABLE t ADD COLUMN real bigint");
        assert_eq!(
            spelt("SELECT '?', ?, ?, ?1 -- ?", &[Value::Integer(1), Value::Null]),
            "SELECT '?', $1 , NULL , $1"
        );
    }

    #[test]
    fn a_dropped_word_joins_nothing_and_a_hidden_write_is_one() {
        assert!(
            !translate("CREATE TABLE z AS SELECT U&AUTOINCREMENT\"a\"()", None).unwrap()[0]
                .text
                .contains("&\"")
        );
        assert_eq!(
            translate("EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1", None).unwrap()[0].effect,
            Effect::Write
        );
    }

    #[test]
    fn only_statements_on_data_are_allowed() {
        for text in [
            "ALTER ROLE x PASSWORD 'a'",
            "/* SELECT */ SET work_mem = '1TB'",
            "SELECT 1; DO $$ $$",
            "CREATE /* TABLE */ FUNCTION f()",
            "CREATE OR REPLACE FUNCTION f()",
            "COMMIT AND CHAIN",
            "PREPARE TRANSACTION 'a'",
            "LISTEN a",
            "SELECT PG_TRY_ADVISORY_XACT_LOCK(1)",
            "COPY t TO STDOUT",
            "SELECT pg_catalog.\"set_config\"('a', 'b', false)",
            "SELECT U&\"set\\005fconfig\"('a', 'b', false)",
        ] {
            assert!(translate(text, None).unwrap_err().to_string().contains("not allowed"), "{text}");
        }
    }
}
