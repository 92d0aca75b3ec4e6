// Header fields, which stay in the contract's encoding: two lengths, the name and the value.

#include <strings.h>

#include "abi.h"

typedef struct {
    hostler_bytes name, value;
} field;

static bool step(hostler_headers headers, size_t *cursor, field *found) {
    if (*cursor >= headers.encoded.len) return false;
    uint32_t lengths[2];
    memcpy(lengths, headers.encoded.data + *cursor, sizeof lengths);
    const char *name = headers.encoded.data + *cursor + sizeof lengths;
    *found = (field){{name, lengths[0]}, {name + lengths[0], lengths[1]}};
    *cursor += sizeof lengths + lengths[0] + lengths[1];
    return true;
}

static char *put(char *at, field added) {
    uint32_t lengths[2] = {added.name.len, added.value.len};
    memcpy(at, lengths, sizeof lengths);
    memcpy(at += sizeof lengths, added.name.data, added.name.len);
    memcpy(at += added.name.len, added.value.data, added.value.len);
    return at + added.value.len;
}

static bool is_named(field found, hostler_bytes name) {
    return found.name.len == name.len && strncasecmp(found.name.data, name.data, name.len) == 0;
}

const char *hostler_header(hostler_headers headers, const char *name) {
    hostler_bytes wanted = hostler_string(name);
    field found;
    for (size_t cursor = 0; step(headers, &cursor, &found);) {
        if (is_named(found, wanted)) return hostler__copy(found.value);
    }
    return NULL;
}

bool hostler_each_header(hostler_headers headers, size_t *cursor, const char **name, const char **value) {
    field found;
    if (!step(headers, cursor, &found)) return false;
    *name = hostler__copy(found.name);
    *value = hostler__copy(found.value);
    return true;
}

static void rewrite(hostler_headers *headers, const char *name, const char *value, bool replaces) {
    field added = {hostler_string(name), hostler_string(value)}, found;
    char *start = hostler__reserve(headers->encoded.len + 2 * sizeof(uint32_t) + added.name.len + added.value.len), *at = start;
    for (size_t cursor = 0; step(*headers, &cursor, &found);) {
        if (!replaces || !is_named(found, added.name)) at = put(at, found);
    }
    if (value) at = put(at, added);
    headers->encoded = (hostler_bytes){start, (size_t)(at - start)};
}

void hostler_add_header(hostler_headers *headers, const char *name, const char *value) { rewrite(headers, name, value, false); }

void hostler_set_header(hostler_headers *headers, const char *name, const char *value) { rewrite(headers, name, value, true); }
