// The component model's canonical ABI, as far as hostler:http needs it, and what the SDK's files share.
#ifndef HOSTLER_ABI_H
#define HOSTLER_ABI_H

#include <string.h>

#include "hostler.h"

#define IMPORT(interface, name) __attribute__((import_module("hostler:http/" interface "@0.1.0"), import_name(name)))
// A list or a string as two parameters.
#define SPREAD(bytes) (bytes).data, (bytes).len
#define STRING(text) (text), strlen(text)

// A variant whose cases hold a list, a handle or nothing, as those of option, body and error do.
typedef struct {
    uint8_t kind;
    union {
        hostler_bytes bytes;
        uint32_t handle;
    };
} abi_variant;

// Its payload is aligned as the host aligns it.
#define RESULT(type) \
    struct { \
        bool is_error; \
        union { \
            type value; \
            abi_variant error; \
        }; \
    }
#define ERROR_OF(result) ((result).is_error ? hostler__lift_error((result).error) : HOSTLER_OK)

typedef struct {
    uint16_t status;
    hostler_bytes headers;
    abi_variant body;
} abi_response;

typedef RESULT(bool) abi_done;
typedef RESULT(abi_response) abi_answer;

// A request is 13 parameters, among which its fields start at these places.
enum { AT_METHOD = 0, AT_SCHEME = 3, AT_AUTHORITY = 4, AT_TARGET = 6, AT_HEADERS = 8, AT_BODY = 10, REQUEST_WORDS = 13 };

// arena.c
void hostler__begin_arena(void);
void hostler__end_arena(void);
// Not zeroed, but followed by a NUL.
char *hostler__reserve(size_t size);
char *hostler__copy(hostler_bytes bytes);
// Makes a block from NULL, or resizes the one that this last made, if nothing has been taken from the arena since.
char *hostler__resize(char *block, size_t size);
// Has the host put its next list in `buffer`, if it fits. NULL undoes this.
void hostler__land_in(void *buffer, size_t size);

// error.c
hostler_error hostler__raise(hostler_error error, const char *detail);
hostler_error hostler__lift_error(abi_variant error);
abi_variant hostler__lower_error(hostler_error error);
void hostler__forget_error(void);
// The host traps on a string that is not UTF-8. These refuse NULL too.
hostler_error hostler__check_bytes(hostler_bytes text);
hostler_error hostler__check(const char *text);
// Calls an import that takes one text.
hostler_error hostler__give_text(void (*import)(const char *, size_t, abi_done *), const char *text);

// body.c
hostler_body *hostler__lift_body(abi_variant body);
hostler_error hostler__lower_body(hostler_body *body, abi_variant *lowered);
void hostler__drop_bodies(void);

// message.c
hostler_request hostler__lift_request(const uint32_t *flat);
hostler_error hostler__lower_request(const hostler_request *request, uint32_t *flat);
hostler_response hostler__lift_response(abi_response response);
hostler_response hostler__lift_answer(const abi_answer *answer);

// stream.c
typedef enum { NOT_STREAMED, FINISHED, ABORTED } stream_end;
stream_end hostler__end_stream(void);

#endif
