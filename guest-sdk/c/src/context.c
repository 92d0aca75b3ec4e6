// Facts about the current request.

#include "abi.h"

typedef void getter(const char *key, size_t len, abi_variant *out);

typedef struct {
    const hostler_bytes (*pairs)[2];
    size_t count;
} abi_params;

typedef struct {
    uint8_t protocol, capabilities;
    hostler_bytes peer;
    abi_variant certificate;
} abi_connection;

IMPORT("context", "config") getter hostler__config;
IMPORT("context", "secret") getter hostler__secret;
IMPORT("context", "setting") getter hostler__setting;
IMPORT("context", "get") getter hostler__get;
IMPORT("context", "set") void hostler__set(const char *key, size_t, const char *value, size_t, abi_done *out);
IMPORT("context", "params") void hostler__params(abi_params *out);
IMPORT("context", "request-id") void hostler__request_id(hostler_bytes *out);
IMPORT("context", "current-connection") void hostler__connection(abi_connection *out);
IMPORT("context", "claims") void hostler__claims(abi_variant *out);
IMPORT("context", "session") void hostler__session(abi_variant *out);
IMPORT("context", "set-session") void hostler__set_session(const char *text, size_t len, abi_done *out);

// A client can put %00 in a parameter, and the part before it must not pass for the whole.
static const char *whole(hostler_bytes text) { return strlen(text.data) == text.len ? text.data : NULL; }

static const char *optional(void (*get)(abi_variant *)) {
    abi_variant found;
    get(&found);
    return found.kind ? whole(found.bytes) : NULL;
}

static const char *lookup(getter *get, const char *key) {
    if (hostler__check(key)) return NULL;
    abi_variant found;
    get(STRING(key), &found);
    return found.kind ? whole(found.bytes) : NULL;
}

const char *hostler_config(const char *key) { return lookup(hostler__config, key); }
const char *hostler_secret(const char *name) { return lookup(hostler__secret, name); }
const char *hostler_setting(const char *key) { return lookup(hostler__setting, key); }
const char *hostler_attached(const char *key) { return lookup(hostler__get, key); }
const char *hostler_claims(void) { return optional(hostler__claims); }
const char *hostler_session(void) { return optional(hostler__session); }

const char *hostler_param(const char *name) {
    abi_params params;
    hostler__params(&params);
    for (size_t i = 0; i < params.count; i++) {
        if (strcmp(params.pairs[i][0].data, name) == 0) return whole(params.pairs[i][1]);
    }
    return NULL;
}

const char *hostler_request_id(void) {
    hostler_bytes id;
    hostler__request_id(&id);
    return id.data;
}

const char *hostler_peer(void) {
    abi_connection connection;
    hostler__connection(&connection);
    return connection.peer.data;
}

hostler_error hostler_attach(const char *key, const char *value) {
    if (hostler__check(key) || hostler__check(value)) return HOSTLER_INVALID;
    abi_done done;
    hostler__set(STRING(key), STRING(value), &done);
    return ERROR_OF(done);
}

hostler_error hostler_set_session(const char *text) { return hostler__give_text(hostler__set_session, text); }
