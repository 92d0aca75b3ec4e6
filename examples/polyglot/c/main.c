#include "hostler.h"

static hostler_response sign(hostler_request *request) {
    hostler_add_header(&request->headers, "x-seen-by", "c");
    hostler_response response = hostler_next(request);
    hostler_add_header(&response.headers, "x-seen-by", "c");
    return response;
}
HOSTLER_MIDDLEWARE(sign)
