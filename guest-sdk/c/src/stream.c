// A reply that is written over time.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "abi.h"

typedef RESULT(uint32_t) abi_writer;

IMPORT("streaming", "respond") void hostler__respond(uint32_t status, const char *headers, size_t len, abi_writer *out);
IMPORT("streaming", "[method]writer.write") void hostler__writer_write(uint32_t writer, const char *, size_t, abi_done *out);
IMPORT("streaming", "[method]writer.pause") void hostler__writer_pause(uint32_t writer, uint32_t milliseconds, abi_done *out);
IMPORT("streaming", "[static]writer.finish") void hostler__writer_finish(uint32_t writer, const char *, size_t, abi_done *out);
IMPORT("streaming", "[resource-drop]writer") void hostler__writer_drop(uint32_t writer);

// A stream that has failed cannot be finished, so a handler that checks no write still never ends one cleanly by mistake.
static hostler_error failure;
static uint32_t writer;
static bool is_finished;

static hostler_error ready(void) {
    if (failure || writer) return failure;
    return hostler__raise(HOSTLER_OTHER, "no stream is open; call hostler_stream first");
}

hostler_error hostler_stream(hostler_response start) {
    if (writer || is_finished) return hostler__raise(HOSTLER_OTHER, "the head is out already");
    if (!start.status && start.error) return failure = start.error;
    abi_writer opened;
    hostler__respond((uint16_t)start.status, SPREAD(start.headers.encoded), &opened);
    if ((failure = ERROR_OF(opened))) return failure;
    writer = opened.value;
    char chunk[16 * 1024];
    size_t count;
    while (!failure && !(failure = hostler_read(start.body, chunk, sizeof chunk, &count)) && count) {
        hostler_write((hostler_bytes){chunk, count});
    }
    return failure;
}

hostler_error hostler_write(hostler_bytes chunk) {
    hostler_error error = ready();
    if (error) return error;
    abi_done done;
    hostler__writer_write(writer, SPREAD(chunk), &done);
    return failure = ERROR_OF(done);
}

hostler_error hostler_printf(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) abort();
    hostler_error error = hostler_write((hostler_bytes){text, (size_t)length});
    free(text);
    return error;
}

hostler_error hostler_pause(uint32_t milliseconds) {
    hostler_error error = ready();
    if (error) return error;
    abi_done done;
    hostler__writer_pause(writer, milliseconds, &done);
    return failure = ERROR_OF(done);
}

hostler_response hostler_finish(void) {
    hostler_error error = ready();
    if (error) return hostler_fail(error);
    abi_done done;
    hostler__writer_finish(writer, NULL, 0, &done);
    writer = 0, is_finished = true;
    return hostler_fail(ERROR_OF(done));
}

stream_end hostler__end_stream(void) {
    stream_end end = writer ? ABORTED : is_finished ? FINISHED : NOT_STREAMED;
    if (writer) hostler__writer_drop(writer);
    writer = 0, is_finished = false, failure = HOSTLER_OK;
    return end;
}
