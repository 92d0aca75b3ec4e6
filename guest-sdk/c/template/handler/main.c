#include "hostler.h"

static hostler_response hello(hostler_request *request) {
    (void)request;
    return hostler_text(200, "Hello from Hostler!\n");
}
HOSTLER_HANDLER(hello)
