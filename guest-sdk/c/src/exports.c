// Calls from the host, from their arguments to what they return.

#include <stdio.h>

#include "abi.h"

typedef struct {
    bool is_some;
    abi_response response;
} abi_reply;

static void end_call(void) {
    fflush(stdout);
    hostler__drop_bodies();
    hostler__forget_error();
    hostler__end_arena();
}

static hostler_error lower_reply(hostler_response response, abi_reply *reply) {
    stream_end end = hostler__end_stream();
    reply->is_some = end == NOT_STREAMED;
    if (!response.status && response.error) return response.error;
    if (end == FINISHED) return HOSTLER_OK;
    if (end == ABORTED) return hostler__raise(HOSTLER_OTHER, "after hostler_stream, return hostler_finish()");
    if (response.status < 100 || response.status > 999)
        return hostler__raise(HOSTLER_OTHER, "the response has no valid status");
    reply->response = (abi_response){.status = (uint16_t)response.status, .headers = response.headers.encoded};
    return hostler__lower_body(response.body, &reply->response.body);
}

void *hostler__serve(hostler_handler *handler, const uint32_t flat[REQUEST_WORDS]) {
    static RESULT(abi_reply) returned;
    hostler__begin_arena();
    hostler_request request = hostler__lift_request(flat);
    hostler_error error = lower_reply(handler(&request), &returned.value);
    if ((returned.is_error = error)) returned.error = hostler__lower_error(error);
    end_call();
    return &returned;
}

void *hostler__dispatch(hostler_listener *listener, uint32_t kind, uint32_t a, uint32_t b, uint32_t c) {
    // The contract's first three cases are those of hostler_event_kind. The ones between them and this are WebTransport's.
    enum { CLOSE = 7 };
    static abi_done returned;
    hostler__begin_arena();
    hostler_error error = HOSTLER_OK;
    if (kind == HOSTLER_OPEN) {
        error = listener(&(hostler_event){.kind = HOSTLER_OPEN, .data = hostler_string("")});
    } else if (kind == HOSTLER_TEXT || kind == HOSTLER_BINARY) {
        error = listener(&(hostler_event){.kind = (hostler_event_kind)kind, .data = {(const char *)a, b}});
    } else if (kind == CLOSE) {
        error = listener(&(hostler_event){.kind = HOSTLER_CLOSE, .data = {(const char *)b, c}, .code = a});
    }
    if ((returned.is_error = error)) returned.error = hostler__lower_error(error);
    end_call();
    return &returned;
}
