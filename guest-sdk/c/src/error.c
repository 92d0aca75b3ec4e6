// Errors, and the check that keeps bad text from being a trap.

#include "abi.h"

static hostler_error latest;
static const char *latest_detail;

hostler_error hostler__raise(hostler_error error, const char *detail) {
    latest_detail = detail;
    return latest = error;
}

void hostler__forget_error(void) { hostler__raise(HOSTLER_OK, NULL); }

// hostler_error has the contract's cases in their order, after HOSTLER_OK.
hostler_error hostler__lift_error(abi_variant lifted) {
    hostler_error error = (hostler_error)(lifted.kind + 1);
    bool has_detail = error >= HOSTLER_INVALID && error != HOSTLER_FULL;
    return hostler__raise(error, has_detail ? hostler__copy(lifted.bytes) : NULL);
}

abi_variant hostler__lower_error(hostler_error error) {
    if (error == HOSTLER_OK || error > HOSTLER_OTHER) error = HOSTLER_OTHER;
    return (abi_variant){.kind = (uint8_t)(error - 1), .bytes = hostler_string(hostler_error_text(error))};
}

const char *hostler_error_text(hostler_error error) {
    static const char *const names[] = {"no error", "closed",  "too large", "timeout",  "denied", "unavailable",
                                        "failed",   "invalid", "upstream",  "conflict", "full",   "other"};
    if (error == latest && latest_detail) return latest_detail;
    return names[error > HOSTLER_OTHER ? HOSTLER_OTHER : error];
}

static bool is_utf8(const uint8_t *at, const uint8_t *end) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    while (at < end) {
        uint32_t point = *at++;
        if (point < 0x80) continue;
        int more = point >= 0xf0 ? 3 : point >= 0xe0 ? 2 : 1;
        if (point < 0xc0 || point >= 0xf8 || end - at < more) return false;
        point &= 0x3fu >> more;
        for (int i = 0; i < more; i++) {
            if ((*at & 0xc0) != 0x80) return false;
            point = point << 6 | (*at++ & 0x3f);
        }
        if (point < least[more] || point > 0x10ffff || (point >= 0xd800 && point < 0xe000)) return false;
    }
    return true;
}

hostler_error hostler__check_bytes(hostler_bytes text) {
    if (!text.data) return hostler__raise(HOSTLER_INVALID, "a text is missing");
    const uint8_t *start = (const uint8_t *)text.data;
    return is_utf8(start, start + text.len) ? HOSTLER_OK : hostler__raise(HOSTLER_INVALID, "a text is not UTF-8");
}

hostler_error hostler__check(const char *text) { return hostler__check_bytes(hostler_string(text)); }

hostler_error hostler__give_text(void (*import)(const char *, size_t, abi_done *), const char *text) {
    if (hostler__check(text)) return HOSTLER_INVALID;
    abi_done done;
    import(STRING(text), &done);
    return ERROR_OF(done);
}
