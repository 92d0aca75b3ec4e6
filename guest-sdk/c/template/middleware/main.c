#include "hostler.h"

static hostler_response greet(hostler_request *request) {
    hostler_response response = hostler_next(request);
    hostler_set_header(&response.headers, "x-hello", "from the middleware");
    return response;
}
HOSTLER_MIDDLEWARE(greet)
