// Handlers, middleware and socket listeners for Hostler.
//
// Free nothing: what these functions return is in an arena that lasts until the current request or event ends. Copy what a
// global must keep. They copy what they are given, so a buffer on the stack is fine. Text must be UTF-8, or the call fails
// with HOSTLER_INVALID.
#ifndef HOSTLER_H
#define HOSTLER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HOSTLER_CHECKED __attribute__((warn_unused_result))
#define HOSTLER_PRINTF __attribute__((format(printf, 1, 2)))

// ---- Memory and errors

// Bytes from the SDK are followed by a NUL, so text among them is a C string. `data` is NULL for none.
typedef struct {
    const char *data;
    size_t len;
} hostler_bytes;

typedef enum {
    HOSTLER_OK,
    // The client has left, or the body has been passed on.
    HOSTLER_CLOSED,
    HOSTLER_TOO_LARGE,
    HOSTLER_TIMEOUT,
    HOSTLER_DENIED,
    HOSTLER_UNAVAILABLE,
    // Something further along the chain crashed.
    HOSTLER_FAILED,
    HOSTLER_INVALID,
    // An outbound request got no answer.
    HOSTLER_UPSTREAM,
    // A write broke a constraint of the app's database.
    HOSTLER_CONFLICT,
    // The tenant's data is at its budget.
    HOSTLER_FULL,
    HOSTLER_OTHER,
} hostler_error;

// Zeroed memory from the arena. It is never NULL: at the memory limit, the call aborts.
void *hostler_alloc(size_t size) __attribute__((returns_nonnull));
char *hostler_format(const char *format, ...) HOSTLER_PRINTF;
// A view of a C string, without its NUL.
hostler_bytes hostler_string(const char *text);
// The error's name, or its detail if it is the latest and has one.
const char *hostler_error_text(hostler_error error);

// ---- Requests and responses

// Zeroed, it has no fields. Changing one leaves its copies as they were.
typedef struct {
    hostler_bytes encoded;
} hostler_headers;

// NULL is an empty body. One from the host stays there until it is read, so passing it on copies nothing.
typedef struct hostler_body hostler_body;

typedef struct {
    const char *method;
    bool is_https;
    const char *authority;
    // Normalised, and still percent-encoded.
    const char *path;
    // What follows the `?`, or NULL.
    const char *query;
    hostler_headers headers;
    hostler_body *body;
} hostler_request;

typedef struct {
    // With 0, the host answers with its own status for `error`.
    int status;
    hostler_headers headers;
    hostler_body *body;
    hostler_error error;
} hostler_response;

// The first value of a field, or NULL. Names match in any case.
const char *hostler_header(hostler_headers headers, const char *name);
// Steps through the fields, from a `cursor` of 0, and says whether there was another.
bool hostler_each_header(hostler_headers headers, size_t *cursor, const char **name, const char **value);
void hostler_add_header(hostler_headers *headers, const char *name, const char *value);
// Replaces all the fields of that name. NULL removes them.
void hostler_set_header(hostler_headers *headers, const char *name, const char *value);

HOSTLER_CHECKED hostler_body *hostler_body_of(hostler_bytes bytes);
// Waits for up to `size` more bytes. `count` is 0 at the end, and on an error.
HOSTLER_CHECKED hostler_error hostler_read(hostler_body *body, void *buffer, size_t size, size_t *count);
// Collects what is left. The body keeps those bytes, so it can still be passed on, and more than once.
HOSTLER_CHECKED hostler_error hostler_read_all(hostler_body *body, hostler_bytes *bytes);

// A `text/plain` response.
HOSTLER_CHECKED hostler_response hostler_text(int status, const char *text);
// `type` may be NULL.
HOSTLER_CHECKED hostler_response hostler_reply(int status, const char *type, hostler_bytes body);
// The host's response for an error. After hostler_stream, it aborts the stream.
HOSTLER_CHECKED hostler_response hostler_fail(hostler_error error);

// ---- Streamed replies

// Sends the response's head now, and its body as the start. The handler then ends with `return hostler_finish()`.
hostler_error hostler_stream(hostler_response start);
// These wait while the client is behind, and fail once it has left. They take nothing from the arena.
hostler_error hostler_write(hostler_bytes chunk);
hostler_error hostler_printf(const char *format, ...) HOSTLER_PRINTF;
hostler_error hostler_pause(uint32_t milliseconds);
// Returning any other response aborts the stream.
HOSTLER_CHECKED hostler_response hostler_finish(void);

// ---- The rest of the chain, and calling out

// A failure further along comes back as the host's response for it, with `error` set.
HOSTLER_CHECKED hostler_response hostler_next(const hostler_request *request);
// A request to an http or https URL, with no fields and no body yet.
HOSTLER_CHECKED hostler_request hostler_request_to(const char *method, const char *url);
// Waits for the head, with 0 for no limit of its own. With no answer, `error` is set and `status` is 0.
HOSTLER_CHECKED hostler_response hostler_fetch(const hostler_request *request, uint32_t timeout_ms);

// ---- Context. Each gives NULL if there is no such value, or it has a NUL in it.

// From the app's `[config]`.
const char *hostler_config(const char *key);
// From `hostler secrets`.
const char *hostler_secret(const char *name);
// From `with` where the manifest uses this component.
const char *hostler_setting(const char *key);
// Of the manifest's route, percent-decoded.
const char *hostler_param(const char *name);
// The id that the app's log files this request under.
const char *hostler_request_id(void);
// The client's `ip:port`, or `unix`.
const char *hostler_peer(void);
// The JSON object of the token that a `bearer` or `introspect` layer has verified.
const char *hostler_claims(void);
// The text in the client's cookie, if a `session` layer has found its signature good. Setting "" ends the session.
const char *hostler_session(void);
HOSTLER_CHECKED hostler_error hostler_set_session(const char *text);
// Values that layers attach for the rest of the chain.
const char *hostler_attached(const char *key);
HOSTLER_CHECKED hostler_error hostler_attach(const char *key, const char *value);

// ---- Key-value. A `ttl_ms` of 0 keeps a key for good, and bytes whose `data` is NULL stand for no such key.

HOSTLER_CHECKED hostler_error hostler_kv_get(const char *key, hostler_bytes *value);
HOSTLER_CHECKED hostler_error hostler_kv_set(const char *key, hostler_bytes value, uint64_t ttl_ms);
HOSTLER_CHECKED hostler_error hostler_kv_delete(const char *key);
// Adds to a number in decimal text. The time to live applies only if this makes the key.
HOSTLER_CHECKED hostler_error hostler_kv_increment(const char *key, int64_t by, uint64_t ttl_ms, int64_t *sum);
// Stores `value` if the key has `old`.
HOSTLER_CHECKED hostler_error hostler_kv_swap(const char *key, hostler_bytes old, hostler_bytes value, uint64_t ttl_ms,
                                              bool *was_swapped);

typedef struct {
    const hostler_bytes *keys;
    size_t count;
    bool has_more;
} hostler_page;

// Up to `limit` keys, and at most 1,000, in the order of their bytes. `after` is NULL, or the last key of the page before.
HOSTLER_CHECKED hostler_error hostler_kv_keys(const char *prefix, const char *after, uint32_t limit, hostler_page *page);

// ---- SQL. `BEGIN` starts a transaction, which the end of the request rolls back unless it has committed.

typedef struct {
    enum : uint8_t { HOSTLER_SQL_NULL, HOSTLER_SQL_INTEGER, HOSTLER_SQL_REAL, HOSTLER_SQL_TEXT, HOSTLER_SQL_BLOB } kind;
    union {
        int64_t integer;
        double real;
        // Of a text or a blob.
        hostler_bytes bytes;
    };
} hostler_value;

#define hostler_sql_null() ((hostler_value){.kind = HOSTLER_SQL_NULL})
#define hostler_sql_integer(number) ((hostler_value){.kind = HOSTLER_SQL_INTEGER, .integer = (number)})
#define hostler_sql_real(number) ((hostler_value){.kind = HOSTLER_SQL_REAL, .real = (number)})
#define hostler_sql_blob(blob) ((hostler_value){.kind = HOSTLER_SQL_BLOB, .bytes = (blob)})
// NULL is SQL's.
hostler_value hostler_sql_text(const char *text);

typedef struct {
    const hostler_value *values;
    size_t count;
} hostler_row;

typedef struct {
    const hostler_bytes *columns;
    size_t column_count;
    const hostler_row *rows;
    size_t count;
    uint64_t changed;
} hostler_rows;

// One statement, with a value for each `?`: hostler_sql(&rows, "SELECT ? + 1", hostler_sql_integer(41)). `rows` may be NULL.
#define hostler_sql(rows, statement, ...) \
    hostler_sql_with(rows, statement, (const hostler_value[]){__VA_ARGS__}, \
                     sizeof((const hostler_value[]){__VA_ARGS__}) / sizeof(hostler_value))
HOSTLER_CHECKED hostler_error hostler_sql_with(hostler_rows *rows, const char *statement, const hostler_value *values,
                                               size_t count);
// Any number of statements, with no parameters and no rows.
HOSTLER_CHECKED hostler_error hostler_sql_script(const char *statements);

// ---- WebSockets and event streams, which the host holds
//
// A handler returns one of the two responses below, and the function given to HOSTLER_EVENTS gets what happens next. Any
// instance may get any event, so what a connection must remember goes in its state, never in a global. Except for
// hostler_publish, these act on the connection that the call has accepted, or whose event it is handling.

typedef enum { HOSTLER_OPEN, HOSTLER_TEXT, HOSTLER_BINARY, HOSTLER_CLOSE } hostler_event_kind;

typedef struct {
    hostler_event_kind kind;
    // A message, or the reason for a close.
    hostler_bytes data;
    // Of a close; 1006 if the connection was lost.
    uint32_t code;
} hostler_event;

// `subprotocol` may be NULL. For a request that is no handshake, `error` is HOSTLER_INVALID.
HOSTLER_CHECKED hostler_response hostler_accept(const char *subprotocol);
HOSTLER_CHECKED hostler_response hostler_event_stream(void);
// `kind` is HOSTLER_TEXT or HOSTLER_BINARY. It waits while the client is behind.
hostler_error hostler_send(hostler_event_kind kind, hostler_bytes message);
// To the topic's subscribers in this app. Any handler may publish.
hostler_error hostler_publish(const char *topic, hostler_event_kind kind, hostler_bytes message);
hostler_error hostler_subscribe(const char *topic);
hostler_error hostler_unsubscribe(const char *topic);
// After what has been sent. The code is 1000 to 1003, 1007 to 1014, or 3000 to 4999.
hostler_error hostler_close(uint32_t code, const char *reason);
// Up to 64 KiB, and empty at first.
HOSTLER_CHECKED hostler_error hostler_state(hostler_bytes *state);
HOSTLER_CHECKED hostler_error hostler_set_state(hostler_bytes state);

// ---- Exports. A component has those that it names, once each, outside any function.

typedef hostler_response hostler_handler(hostler_request *request);
// An error closes that connection.
typedef hostler_error hostler_listener(const hostler_event *event);

#define HOSTLER_HANDLER(function) HOSTLER__SERVE(hostler__handle, "hostler:http/handler@0.1.0#handle", function)
#define HOSTLER_MIDDLEWARE(function) HOSTLER__SERVE(hostler__call, "hostler:http/middleware@0.1.0#call", function)
#define HOSTLER_EVENTS(function) \
    __attribute__((export_name("hostler:http/events@0.1.0#on"))) void *hostler__on(uint32_t kind, uint64_t a, uint32_t b, \
                                                                                   uint32_t c, uint32_t d) { \
        (void)d; \
        return hostler__dispatch(function, kind, (uint32_t)a, b, c); \
    }

// Names with two underscores are the SDK's own.
#define HOSTLER__REQUEST \
    uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t e, uint32_t f, uint32_t g, uint32_t h, uint32_t i, uint32_t j, \
        uint32_t k, uint32_t l, uint32_t m
#define HOSTLER__SERVE(symbol, name, function) \
    static hostler_handler *const symbol##_function = function; \
    __attribute__((export_name(name))) void *symbol(HOSTLER__REQUEST) { \
        return hostler__serve(symbol##_function, (const uint32_t[]){a, b, c, d, e, f, g, h, i, j, k, l, m}); \
    }
void *hostler__serve(hostler_handler *handler, const uint32_t request[13]);
void *hostler__dispatch(hostler_listener *listener, uint32_t kind, uint32_t a, uint32_t b, uint32_t c);

#endif
