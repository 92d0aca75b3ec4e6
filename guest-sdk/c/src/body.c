// Bodies: bytes in the arena, or the host's `content`.

#include "abi.h"

typedef struct {
    bool is_some;
    uint64_t value;
} abi_length;
typedef RESULT(abi_variant) abi_chunk;

IMPORT("types", "[method]content.length") void hostler__content_length(uint32_t content, abi_length *out);
IMPORT("types", "[method]content.read") void hostler__content_read(uint32_t content, size_t limit, abi_chunk *out);
IMPORT("types", "[resource-drop]content") void hostler__content_drop(uint32_t content);

// A claimed length is believed up to the larger of these, and beyond that only as the bytes come.
enum { LEAST_ROOM = 16 * 1024, MOST_ROOM = 16 * 1024 * 1024 };

struct hostler_body {
    // The contract's three cases, and one for a body that the host has taken back.
    enum { EMPTY, BYTES, HELD, PASSED_ON } kind;
    hostler_bytes bytes;
    uint32_t handle;
    hostler_body *older;
};

// Those of this call that came with a handle.
static hostler_body *held;

hostler_body *hostler__lift_body(abi_variant lifted) {
    if (lifted.kind == EMPTY) return NULL;
    hostler_body *body = hostler_alloc(sizeof *body);
    if (lifted.kind == BYTES) {
        *body = (hostler_body){.kind = BYTES, .bytes = lifted.bytes};
    } else {
        *body = (hostler_body){.kind = HELD, .handle = lifted.handle, .older = held};
        held = body;
    }
    return body;
}

hostler_body *hostler_body_of(hostler_bytes bytes) {
    if (!bytes.len) return NULL;
    return hostler__lift_body((abi_variant){.kind = BYTES, .bytes = {hostler__copy(bytes), bytes.len}});
}

hostler_error hostler__lower_body(hostler_body *body, abi_variant *lowered) {
    *lowered = (abi_variant){.kind = EMPTY};
    if (!body) return HOSTLER_OK;
    if (body->kind == PASSED_ON) {
        return hostler__raise(HOSTLER_OTHER, "the body has been passed on; to use it twice, call hostler_read_all first");
    }
    if (body->kind == HELD) {
        *lowered = (abi_variant){.kind = HELD, .handle = body->handle};
        body->kind = PASSED_ON;
    } else if (body->bytes.len) {
        *lowered = (abi_variant){.kind = BYTES, .bytes = body->bytes};
    }
    return HOSTLER_OK;
}

void hostler__drop_bodies(void) {
    for (; held; held = held->older) {
        if (held->kind == HELD) hostler__content_drop(held->handle);
    }
}

hostler_error hostler_read(hostler_body *body, void *buffer, size_t size, size_t *count) {
    *count = 0;
    if (!body || !size) return HOSTLER_OK;
    if (body->kind == PASSED_ON) return HOSTLER_CLOSED;
    if (body->kind == BYTES) {
        *count = size < body->bytes.len ? size : body->bytes.len;
        memcpy(buffer, body->bytes.data, *count);
        body->bytes = (hostler_bytes){body->bytes.data + *count, body->bytes.len - *count};
        return HOSTLER_OK;
    }
    abi_chunk chunk;
    hostler__land_in(buffer, size);
    hostler__content_read(body->handle, size, &chunk);
    hostler__land_in(NULL, 0);
    if (!chunk.is_error && chunk.value.kind) *count = chunk.value.bytes.len;
    return ERROR_OF(chunk);
}

static hostler_error collect(hostler_body *body) {
    abi_length length;
    hostler__content_length(body->handle, &length);
    // One byte more leaves room to find the end.
    size_t room = !length.is_some ? LEAST_ROOM : length.value < MOST_ROOM ? (size_t)length.value + 1 : MOST_ROOM;
    size_t filled = 0, count;
    char *data = hostler__resize(NULL, room);
    do {
        if (filled == room) data = hostler__resize(data, room *= 2);
        hostler_error error = hostler_read(body, data + filled, room - filled, &count);
        if (error) return error;
        filled += count;
    } while (count);
    hostler__content_drop(body->handle);
    body->kind = BYTES;
    body->bytes = (hostler_bytes){hostler__resize(data, filled), filled};
    return HOSTLER_OK;
}

hostler_error hostler_read_all(hostler_body *body, hostler_bytes *bytes) {
    *bytes = hostler_string("");
    if (!body) return HOSTLER_OK;
    hostler_error error = body->kind == PASSED_ON ? HOSTLER_CLOSED : body->kind == HELD ? collect(body) : HOSTLER_OK;
    if (!error) *bytes = body->bytes;
    return error;
}
