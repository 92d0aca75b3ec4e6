// A plain wasi:http 0.2 hello. It makes the calls that wit-bindgen's bindings do, without needing that tool.

#include <stdint.h>
#include <stdlib.h>

#define IMPORT(interface, name) __attribute__((import_module("wasi:" interface "@0.2.12"), import_name(name)))
#define HTTP(name) IMPORT("http/types", name)

// Large enough for any of these calls' results. The value of those that have one is a handle.
typedef struct {
    _Alignas(8) uint8_t is_error;
    uint32_t handle, rest[10];
} result;

typedef struct {
    const char *data;
    size_t len;
} text;

#define TEXT(literal) literal, sizeof literal - 1

HTTP("[resource-drop]incoming-request") void drop_request(uint32_t request);
HTTP("[static]fields.from-list") void fields_from_list(const text *entries, size_t count, result *out);
HTTP("[constructor]outgoing-response") uint32_t new_response(uint32_t fields);
HTTP("[method]outgoing-response.body") void response_body(uint32_t response, result *out);
HTTP("[static]response-outparam.set")
void set_response(uint32_t outparam, int is_error, uint32_t response, int, int64_t, int, int, int, int);
HTTP("[method]outgoing-body.write") void body_stream(uint32_t body, result *out);
HTTP("[static]outgoing-body.finish") void finish_body(uint32_t body, int has_trailers, uint32_t trailers, result *out);
IMPORT("io/streams", "[method]output-stream.blocking-write-and-flush")
void write_stream(uint32_t stream, const char *data, size_t len, result *out);
IMPORT("io/streams", "[resource-drop]output-stream") void drop_stream(uint32_t stream);

__attribute__((export_name("cabi_realloc"))) void *resize(void *old, size_t old_size, size_t align, size_t size) {
    (void)old_size, (void)align;
    return realloc(old, size);
}

static uint32_t take(const result *out) {
    if (out->is_error) abort();
    return out->handle;
}

__attribute__((export_name("wasi:http/incoming-handler@0.2.12#handle"))) void handle(uint32_t request, uint32_t outparam) {
    result out;
    drop_request(request);
    fields_from_list((const text[]){{TEXT("content-type")}, {TEXT("text/plain")}}, 1, &out);
    uint32_t response = new_response(take(&out));
    response_body(response, &out);
    uint32_t body = take(&out);
    set_response(outparam, 0, response, 0, 0, 0, 0, 0, 0);
    body_stream(body, &out);
    uint32_t stream = take(&out);
    write_stream(stream, TEXT("Hello from Hostler!\n"), &out);
    drop_stream(stream);
    finish_body(body, 0, 0, &out);
}
