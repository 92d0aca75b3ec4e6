// The contract app: a handler, a middleware and a socket listener.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hostler.h"

__attribute__((noinline)) static _Noreturn void misbehave(void) {
    fputs("thrown on purpose\n", stderr);
    abort();
}

static const char *after(const char *prefix, const char *text) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static hostler_response inspect(hostler_request *request) {
    const char *probe = hostler_header(request->headers, "x-probe");
    const char *query = request->query ? hostler_format("?%s", request->query) : "";
    hostler_response response = hostler_text(
        201, hostler_format("method=%s\ntarget=%s%s\nprobe=%s\n", request->method, request->path, query, probe ? probe : ""));
    hostler_add_header(&response.headers, "set-cookie", "a=1");
    hostler_add_header(&response.headers, "set-cookie", "b=2");
    return response;
}

static hostler_response echo(hostler_request *request) {
    hostler_bytes body;
    hostler_error error = hostler_read_all(request->body, &body);
    return error ? hostler_fail(error) : hostler_reply(200, NULL, body);
}

static hostler_response length(hostler_request *request) {
    char chunk[32 * 1024];
    size_t total = 0, count;
    hostler_error error;
    while (!(error = hostler_read(request->body, chunk, sizeof chunk, &count)) && count) total += count;
    return error ? hostler_fail(error) : hostler_text(200, hostler_format("%zu", total));
}

static hostler_response stream(bool breaks) {
    hostler_stream(hostler_text(200, "one\n"));
    if (breaks) misbehave();
    hostler_pause(300);
    hostler_printf("two\n");
    return hostler_finish();
}

static hostler_response found(hostler_bytes value) { return hostler_reply(value.data ? 200 : 404, NULL, value); }

static hostler_response store(hostler_request *request, const char *key) {
    hostler_bytes value;
    if (strcmp(request->method, "PUT") != 0) {
        hostler_error error = hostler_kv_get(key, &value);
        return error ? hostler_fail(error) : found(value);
    }
    hostler_error error = hostler_read_all(request->body, &value);
    if (!error) error = hostler_kv_set(key, value, 0);
    return error ? hostler_fail(error) : (hostler_response){.status = 204};
}

static hostler_response query(void) {
    hostler_rows rows;
    hostler_error error = hostler_sql(&rows, "SELECT ? + 1", hostler_sql_integer(41));
    return error ? hostler_fail(error) : hostler_text(200, hostler_format("%" PRId64, rows.rows[0].values[0].integer));
}

static hostler_response fetch(const char *url) {
    hostler_request request = hostler_request_to("POST", url);
    request.body = hostler_body_of(hostler_string("ping"));
    hostler_response response = hostler_fetch(&request, 0);
    return response.error ? hostler_text(502, "failed") : (hostler_response){.status = response.status, .body = response.body};
}

static hostler_response print(void) {
    puts("to stdout");
    fputs("to stderr\n", stderr);
    return (hostler_response){.status = 200};
}

static hostler_response draw(void) {
    uint64_t secret;
    if (getentropy(&secret, sizeof secret) != 0) abort();
    return hostler_text(200, hostler_format("%d %016" PRIx64, rand(), secret));
}

static hostler_response handle(hostler_request *request) {
    static int count;
    const char *path = request->path, *key;
    if (!strcmp(path, "/")) return hostler_text(200, "Hello from Hostler!\n");
    if (after("/inspect", path)) return inspect(request);
    if (!strcmp(path, "/echo")) return echo(request);
    if (!strcmp(path, "/length")) return length(request);
    if (!strcmp(path, "/stream")) return stream(false);
    if (!strcmp(path, "/break")) return stream(true);
    if (!strcmp(path, "/count")) return hostler_text(200, hostler_format("%d", ++count));
    if ((key = after("/config/", path))) return found(hostler_string(hostler_config(key)));
    if ((key = after("/kv/", path))) return store(request, key);
    if (!strcmp(path, "/sql")) return query();
    if (!strcmp(path, "/fetch")) return fetch(request->query);
    if (!strcmp(path, "/log")) return print();
    if (!strcmp(path, "/throw")) misbehave();
    if (!strcmp(path, "/random")) return draw();
    if (!strcmp(path, "/socket")) return hostler_accept(NULL);
    return (hostler_response){.status = 404};
}
HOSTLER_HANDLER(handle)

static hostler_response gate(hostler_request *request) {
    if (hostler_header(request->headers, "x-deny")) return hostler_text(403, "denied");
    const char *name = hostler_setting("name");
    hostler_set_header(&request->headers, "x-probe", name);
    hostler_response response = hostler_next(request);
    hostler_add_header(&response.headers, "x-trail", name);
    return response;
}
HOSTLER_MIDDLEWARE(gate)

static hostler_error answer(const hostler_event *event) {
    if (event->kind == HOSTLER_BINARY) return hostler_send(HOSTLER_BINARY, event->data);
    if (event->kind != HOSTLER_TEXT) return HOSTLER_OK;
    hostler_bytes state;
    hostler_error error = hostler_state(&state);
    if (error) return error;
    const char *number = hostler_format("%d", atoi(state.data) + 1);
    error = hostler_set_state(hostler_string(number));
    return error ? error : hostler_send(HOSTLER_TEXT, hostler_string(hostler_format("%s:%s", number, event->data.data)));
}
HOSTLER_EVENTS(answer)
