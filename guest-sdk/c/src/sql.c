// The app's database. hostler_value and hostler_rows lie in memory as the contract's types do, so nothing is converted.

#include "abi.h"

_Static_assert(sizeof(hostler_value) == 16 && sizeof(hostler_rows) == 24, "the host writes these");

typedef RESULT(hostler_rows) abi_rows;

IMPORT("sql", "query") void hostler__sql_query(const char *statement, size_t, const hostler_value *, size_t, abi_rows *out);
IMPORT("sql", "script") void hostler__sql_script(const char *statements, size_t, abi_done *out);

hostler_value hostler_sql_text(const char *text) {
    return (hostler_value){.kind = text ? HOSTLER_SQL_TEXT : HOSTLER_SQL_NULL, .bytes = hostler_string(text)};
}

hostler_error hostler_sql_with(hostler_rows *rows, const char *statement, const hostler_value *values, size_t count) {
    if (rows) *rows = (hostler_rows){0};
    if (hostler__check(statement)) return HOSTLER_INVALID;
    for (size_t i = 0; i < count; i++) {
        if (values[i].kind == HOSTLER_SQL_TEXT && hostler__check_bytes(values[i].bytes)) return HOSTLER_INVALID;
    }
    abi_rows result;
    hostler__sql_query(STRING(statement), count ? values : NULL, count, &result);
    if (rows && !result.is_error) *rows = result.value;
    return ERROR_OF(result);
}

hostler_error hostler_sql_script(const char *statements) { return hostler__give_text(hostler__sql_script, statements); }
