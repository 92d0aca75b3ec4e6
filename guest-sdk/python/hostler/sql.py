"""The app's SQL database."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from wit_world.imports import sql

from . import errors
from ._host import call, data, integer, text

type Value = int | float | str | bytes | None


@dataclass
class Result:
    columns: list[str]
    rows: list[tuple[Value, ...]]
    changed: int


def query(statement: str, *parameters: Value) -> Result:
    """One statement, with `?` for each parameter."""
    found = call(sql.query, text(statement), [_lower(value) for value in parameters])
    rows = [tuple(getattr(cell, "value", None) for cell in row) for row in found.rows]
    return Result(found.columns, rows, found.changed)


def script(statements: str) -> None:
    """Any number of statements, with no parameters and no rows."""
    call(sql.script, text(statements))


@contextmanager
def transaction() -> Iterator[None]:
    """Commits, unless its block raises."""
    script("BEGIN")
    try:
        yield
        script("COMMIT")
    except BaseException:
        # Some failures have rolled it back already.
        with suppress(errors.Error):
            script("ROLLBACK")
        raise


def _lower(value: Value) -> sql.Value:
    match value:
        case None:
            return sql.Value_Null()
        case int():
            return sql.Value_Integer(integer(value, 8, signed=True))
        case float():
            return sql.Value_Real(value)
        case str():
            return sql.Value_Text(text(value))
        case _:
            return sql.Value_Blob(data(value))
