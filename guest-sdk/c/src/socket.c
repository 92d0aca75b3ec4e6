// Connections that the host holds, and topics.

#include "abi.h"

// A message is its case, then its data, then 8 parameters that only a server event uses.
#define MESSAGE_TYPES bool is_binary, const char *, size_t, int, int, int, int, int, int, int, int
#define MESSAGE(kind, bytes) (kind) == HOSTLER_BINARY, SPREAD(bytes), 0, 0, 0, 0, 0, 0, 0, 0

typedef RESULT(hostler_bytes) abi_state;

IMPORT("realtime", "accept")
void hostler__accept(uint32_t kind, const hostler_bytes *subprotocols, size_t, bool whole_streams, abi_answer *out);
IMPORT("realtime", "send") void hostler__send(MESSAGE_TYPES, abi_done *out);
IMPORT("realtime", "publish") void hostler__publish(const char *topic, size_t, MESSAGE_TYPES, abi_done *out);
IMPORT("realtime", "subscribe") void hostler__subscribe(const char *topic, size_t, abi_done *out);
IMPORT("realtime", "unsubscribe") void hostler__unsubscribe(const char *topic, size_t, abi_done *out);
IMPORT("realtime", "close") void hostler__close(uint32_t code, const char *reason, size_t, abi_done *out);
IMPORT("realtime", "state") void hostler__state(abi_state *out);
IMPORT("realtime", "set-state") void hostler__set_state(const char *state, size_t, abi_done *out);

// Cases of the contract's kind.
enum { WEBSOCKET = 0, EVENT_STREAM = 2 };

static hostler_response open_connection(uint32_t kind, const char *subprotocol) {
    if (subprotocol && hostler__check(subprotocol)) return hostler_fail(HOSTLER_INVALID);
    hostler_bytes name = hostler_string(subprotocol);
    abi_answer answer;
    hostler__accept(kind, &name, subprotocol ? 1 : 0, false, &answer);
    return hostler__lift_answer(&answer);
}

hostler_response hostler_accept(const char *subprotocol) { return open_connection(WEBSOCKET, subprotocol); }

hostler_response hostler_event_stream(void) { return open_connection(EVENT_STREAM, NULL); }

static hostler_error check_message(hostler_event_kind kind, hostler_bytes message) {
    if (kind == HOSTLER_TEXT) return hostler__check_bytes(message);
    return kind == HOSTLER_BINARY ? HOSTLER_OK : hostler__raise(HOSTLER_INVALID, "a message is text or binary");
}

hostler_error hostler_send(hostler_event_kind kind, hostler_bytes message) {
    if (check_message(kind, message)) return HOSTLER_INVALID;
    abi_done done;
    hostler__send(MESSAGE(kind, message), &done);
    return ERROR_OF(done);
}

hostler_error hostler_publish(const char *topic, hostler_event_kind kind, hostler_bytes message) {
    if (hostler__check(topic) || check_message(kind, message)) return HOSTLER_INVALID;
    abi_done done;
    hostler__publish(STRING(topic), MESSAGE(kind, message), &done);
    return ERROR_OF(done);
}

hostler_error hostler_subscribe(const char *topic) { return hostler__give_text(hostler__subscribe, topic); }

hostler_error hostler_unsubscribe(const char *topic) { return hostler__give_text(hostler__unsubscribe, topic); }

hostler_error hostler_close(uint32_t code, const char *reason) {
    if (!reason) reason = "";
    if (hostler__check(reason)) return HOSTLER_INVALID;
    abi_done done;
    hostler__close(code, STRING(reason), &done);
    return ERROR_OF(done);
}

hostler_error hostler_state(hostler_bytes *state) {
    abi_state result;
    hostler__state(&result);
    *state = result.is_error ? hostler_string("") : result.value;
    return ERROR_OF(result);
}

hostler_error hostler_set_state(hostler_bytes state) {
    abi_done done;
    hostler__set_state(SPREAD(state), &done);
    return ERROR_OF(done);
}
