// The memory of one call, which is also where the host puts lists and strings.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "abi.h"

// A small request fits in the first area, and so never calls malloc. Anything over a quarter of one gets its own block.
enum { AREA = 16 * 1024, ALIGN = _Alignof(max_align_t) };

typedef struct block {
    struct block *older;
    _Alignas(ALIGN) char data[];
} block;

static _Alignas(ALIGN) char first[AREA];
static char *next = first, *end = first + AREA;
static block *blocks;
// The host reads a reply after its call has returned, so the arena is emptied only when it is next needed.
static bool is_stale;
static bool has_started;
static void *landing;
static size_t landing_size;

// The first WASI call makes the adapter take its stack and state through cabi_realloc, and it keeps those for good.
__attribute__((constructor(101))) static void start(void) {
    unsigned seeds[2];
    if (getentropy(seeds, sizeof seeds) != 0) abort();
    has_started = true;
    srand(seeds[0]);
    srandom(seeds[1]);
    // A trap loses what is buffered.
    setvbuf(stdout, NULL, _IOLBF, 0);
}

void hostler__begin_arena(void) {
    if (!is_stale) return;
    while (blocks) {
        block *older = blocks->older;
        free(blocks);
        blocks = older;
    }
    next = first, end = first + AREA, is_stale = false;
}

void hostler__end_arena(void) { is_stale = true; }

// It prints nothing, since it may run within cabi_realloc. Its name is in the backtrace.
__attribute__((noinline)) static _Noreturn void out_of_memory(void) { abort(); }

char *hostler__resize(char *data, size_t size) {
    if (size >= SIZE_MAX - sizeof(block)) out_of_memory();
    block *older = data ? blocks->older : blocks;
    block *resized = realloc(data ? blocks : NULL, sizeof(block) + size + 1);
    if (!resized) out_of_memory();
    resized->older = older;
    resized->data[size] = '\0';
    blocks = resized;
    return resized->data;
}

char *hostler__reserve(size_t size) {
    hostler__begin_arena();
    if (size > AREA / 4) return hostler__resize(NULL, size);
    size_t taken = (size + ALIGN) & ~(size_t)(ALIGN - 1);
    if (taken > (size_t)(end - next)) {
        next = hostler__resize(NULL, AREA);
        end = next + AREA;
    }
    char *data = next;
    next += taken;
    data[size] = '\0';
    return data;
}

void hostler__land_in(void *buffer, size_t size) { landing = buffer, landing_size = size; }

// The host never resizes what it has asked for, since its strings are UTF-8 already.
__attribute__((export_name("cabi_realloc"))) void *hostler__realloc(void *old, size_t old_size, size_t align, size_t size) {
    (void)old, (void)old_size, (void)align;
    if (!has_started) return malloc(size);
    return landing && size <= landing_size ? landing : hostler__reserve(size);
}

char *hostler__copy(hostler_bytes bytes) {
    char *copy = hostler__reserve(bytes.len);
    return bytes.len ? memcpy(copy, bytes.data, bytes.len) : copy;
}

void *hostler_alloc(size_t size) { return memset(hostler__reserve(size), 0, size); }

char *hostler_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0) abort();
    char *text = hostler__reserve((size_t)length);
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

hostler_bytes hostler_string(const char *text) { return (hostler_bytes){text, text ? strlen(text) : 0}; }
