// Requests to the rest of the chain, and to the outside.

#include "abi.h"

typedef void sender(HOSTLER__REQUEST, bool has_timeout, uint32_t timeout_ms, abi_answer *out);

IMPORT("next", "run") sender hostler__next_run;
IMPORT("next", "answer") void hostler__next_answer(uint32_t kind, const char *detail, size_t len, abi_response *out);
IMPORT("outbound", "send") sender hostler__outbound_send;

static hostler_response send_by(sender *send, const hostler_request *request, uint32_t timeout_ms) {
    uint32_t f[REQUEST_WORDS];
    hostler_error error = hostler__lower_request(request, f);
    if (error) return hostler_fail(error);
    abi_answer answer;
    send(f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7], f[8], f[9], f[10], f[11], f[12], timeout_ms, timeout_ms, &answer);
    return hostler__lift_answer(&answer);
}

hostler_response hostler_next(const hostler_request *request) {
    hostler_response response = send_by(hostler__next_run, request, 0);
    hostler_error error = response.error;
    if (!error) return response;
    abi_variant failure = hostler__lower_error(error);
    abi_response answer;
    hostler__next_answer(failure.kind, SPREAD(failure.bytes), &answer);
    response = hostler__lift_response(answer);
    response.error = error;
    return response;
}

hostler_response hostler_fetch(const hostler_request *request, uint32_t timeout_ms) {
    return send_by(hostler__outbound_send, request, timeout_ms);
}
