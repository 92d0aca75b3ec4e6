//! A stored REST API. Its docs, its validation and its MCP tools all come from the types below.

use std::cell::Cell;

use hostler_sdk::api::{Api, Created, Json, NoContent, Path, Query};
use hostler_sdk::mcp::{self, Call, Change, Mcp, Nothing};
use hostler_sdk::{Error, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const OPEN: &str = "todo://open";

#[derive(Serialize, JsonSchema)]
struct Todo {
    id: i64,
    title: String,
    done: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Draft {
    /// What has to be done.
    #[schemars(length(min = 1, max = 200), example = &"Feed the horses")]
    title: String,
    #[serde(default)]
    done: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Id {
    #[schemars(range(min = 1, max = 1_000_000_000))]
    id: i64,
}

#[derive(Deserialize, JsonSchema)]
struct Filter {
    /// Only those that are done, or only those that are not.
    done: Option<bool>,
    /// Only those with a higher id. A page has 100.
    #[schemars(range(min = 0, max = 1_000_000_000))]
    after: Option<i64>,
}

fn api() -> Api {
    Api::default()
        .tag("todos")
        .get("/todos", "List the todos", list_todos)
        .post("/todos", "Add a todo", add_todo)
        .get("/todos/{id}", "Read a todo", get_todo)
        .put("/todos/{id}", "Replace a todo", replace_todo)
        .delete("/todos/{id}", "Delete a todo", delete_todo)
}
hostler_sdk::api!(api);

fn list_todos(Query(Filter { done, after }): Query<Filter>) -> Result<Json<Vec<Todo>>, Error> {
    let statement =
        "SELECT * FROM todos WHERE done = coalesce(?, done) AND id > coalesce(?, 0) ORDER BY id LIMIT 100";
    read(statement, &[done.into(), after.into()]).map(Json)
}

fn add_todo(Json(draft): Json<Draft>) -> Result<Created<Todo>, Error> {
    let added = write(
        "INSERT INTO todos (title, done) VALUES (?, ?) RETURNING *",
        &[draft.title.into(), draft.done.into()],
    )?;
    added.map(Created).ok_or(Error::Failed)
}

fn get_todo(Path(Id { id }): Path<Id>) -> Result<Option<Json<Todo>>, Error> {
    Ok(read("SELECT * FROM todos WHERE id = ?", &[id.into()])?.pop().map(Json))
}

fn replace_todo(Path(Id { id }): Path<Id>, Json(draft): Json<Draft>) -> Result<Option<Json<Todo>>, Error> {
    let statement = "UPDATE todos SET title = ?, done = ? WHERE id = ? RETURNING *";
    Ok(write(statement, &[draft.title.into(), draft.done.into(), id.into()])?.map(Json))
}

fn delete_todo(Path(Id { id }): Path<Id>) -> Result<Option<NoContent>, Error> {
    Ok(write("DELETE FROM todos WHERE id = ? RETURNING *", &[id.into()])?.map(|_| NoContent))
}

/// The routes are tools already. This adds a resource that clients can watch.
fn offer() -> Mcp {
    Mcp::default().resource(OPEN, "What is still to do", "text/markdown", open_todos)
}
hostler_sdk::mcp!(offer);

fn open_todos(_: Nothing, _: &Call) -> Result<String, Error> {
    let Json(open) = list_todos(Query(Filter { done: Some(false), after: None }))?;
    Ok(open.iter().map(|todo| format!("- {}\n", todo.title)).collect())
}

fn write(statement: &str, parameters: &[sql::Value]) -> Result<Option<Todo>, Error> {
    let todo = read(statement, parameters)?.pop();
    mcp::changed(&Change::Resource(OPEN.into()))?;
    Ok(todo)
}

fn read(statement: &str, parameters: &[sql::Value]) -> Result<Vec<Todo>, Error> {
    thread_local!(static HAS_TABLE: Cell<bool> = const { Cell::new(false) });
    if !HAS_TABLE.get() {
        sql::script(
            "CREATE TABLE IF NOT EXISTS todos (id INTEGER PRIMARY KEY AUTOINCREMENT, title TEXT NOT NULL, done INTEGER NOT NULL)",
        )?;
        HAS_TABLE.set(true);
    }
    let todo = |row: &Vec<sql::Value>| {
        Some(Todo { id: row[0].as_integer()?, title: row[1].as_text()?.into(), done: row[2].as_bool()? })
    };
    sql::query(statement, parameters)?.rows.iter().map(|row| todo(row).ok_or(Error::Failed)).collect()
}
