// The app's key-value store.

#include "abi.h"

// An option as parameters, where 0 or NULL is none.
#define TTL(milliseconds) (milliseconds) != 0, (milliseconds)
#define MAYBE(bytes) (bytes).data != NULL, SPREAD(bytes)

typedef RESULT(abi_variant) abi_found;
typedef RESULT(int64_t) abi_sum;
typedef RESULT(hostler_page) abi_page;

IMPORT("kv", "get") void hostler__kv_get(const char *key, size_t, abi_found *out);
IMPORT("kv", "set") void hostler__kv_set(const char *key, size_t, const char *value, size_t, bool, uint64_t ttl, abi_done *out);
IMPORT("kv", "delete") void hostler__kv_delete(const char *key, size_t, abi_done *out);
IMPORT("kv", "increment") void hostler__kv_increment(const char *key, size_t, int64_t by, bool, uint64_t ttl, abi_sum *out);
IMPORT("kv", "swap")
void hostler__kv_swap(const char *key, size_t, bool, const char *old, size_t, bool, const char *value, size_t, bool,
                      uint64_t ttl, abi_done *out);
IMPORT("kv", "keys")
void hostler__kv_keys(const char *prefix, size_t, bool, const char *after, size_t, uint32_t limit, abi_page *out);

hostler_error hostler_kv_get(const char *key, hostler_bytes *value) {
    *value = (hostler_bytes){0};
    if (hostler__check(key)) return HOSTLER_INVALID;
    abi_found found;
    hostler__kv_get(STRING(key), &found);
    if (!found.is_error && found.value.kind) *value = found.value.bytes;
    return ERROR_OF(found);
}

hostler_error hostler_kv_set(const char *key, hostler_bytes value, uint64_t ttl_ms) {
    if (!value.data) return hostler_kv_delete(key);
    if (hostler__check(key)) return HOSTLER_INVALID;
    abi_done done;
    hostler__kv_set(STRING(key), SPREAD(value), TTL(ttl_ms), &done);
    return ERROR_OF(done);
}

hostler_error hostler_kv_delete(const char *key) { return hostler__give_text(hostler__kv_delete, key); }

hostler_error hostler_kv_increment(const char *key, int64_t by, uint64_t ttl_ms, int64_t *sum) {
    *sum = 0;
    if (hostler__check(key)) return HOSTLER_INVALID;
    abi_sum result;
    hostler__kv_increment(STRING(key), by, TTL(ttl_ms), &result);
    if (!result.is_error) *sum = result.value;
    return ERROR_OF(result);
}

hostler_error hostler_kv_swap(const char *key, hostler_bytes old, hostler_bytes value, uint64_t ttl_ms, bool *was_swapped) {
    *was_swapped = false;
    if (hostler__check(key)) return HOSTLER_INVALID;
    abi_done done;
    hostler__kv_swap(STRING(key), MAYBE(old), MAYBE(value), TTL(ttl_ms), &done);
    *was_swapped = !done.is_error && done.value;
    return ERROR_OF(done);
}

hostler_error hostler_kv_keys(const char *prefix, const char *after, uint32_t limit, hostler_page *page) {
    *page = (hostler_page){0};
    if (hostler__check(prefix) || (after && hostler__check(after))) return HOSTLER_INVALID;
    hostler_bytes last = hostler_string(after);
    abi_page result;
    hostler__kv_keys(STRING(prefix), MAYBE(last), limit, &result);
    if (!result.is_error) *page = result.value;
    return ERROR_OF(result);
}
