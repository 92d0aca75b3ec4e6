// Between the SDK's requests and responses and the contract's records.

#include <strings.h>

#include "abi.h"

// In the contract's order. The case after them holds any other.
static const char *const methods[] = {"GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS"};
enum { OTHER_METHOD = sizeof methods / sizeof *methods };

static hostler_bytes list_at(const uint32_t *flat) { return (hostler_bytes){(const char *)flat[0], flat[1]}; }

static void put_list(uint32_t *flat, hostler_bytes list) { flat[0] = (uint32_t)list.data, flat[1] = list.len; }

static void split_target(hostler_request *request, char *target) {
    char *mark = strchr(target, '?');
    if (mark) *mark = '\0';
    request->path = target;
    request->query = mark ? mark + 1 : NULL;
}

hostler_request hostler__lift_request(const uint32_t *flat) {
    hostler_request request = {
        .method = flat[AT_METHOD] < OTHER_METHOD ? methods[flat[AT_METHOD]] : (const char *)flat[AT_METHOD + 1],
        .is_https = flat[AT_SCHEME],
        .authority = (const char *)flat[AT_AUTHORITY],
        .headers = {list_at(flat + AT_HEADERS)},
        .body = hostler__lift_body((abi_variant){.kind = (uint8_t)flat[AT_BODY], .bytes = list_at(flat + AT_BODY + 1)}),
    };
    split_target(&request, (char *)flat[AT_TARGET]);
    return request;
}

// A URL that is not http or https gives a request with no authority, which cannot be sent.
hostler_request hostler_request_to(const char *method, const char *url) {
    hostler_request request = {.method = hostler__copy(hostler_string(method))};
    request.is_https = url && strncasecmp(url, STRING("https://")) == 0;
    if (!request.is_https && (!url || strncasecmp(url, STRING("http://")) != 0)) return request;
    const char *authority = strchr(url, '/') + 2, *target = authority + strcspn(authority, "/?#");
    request.authority = hostler__copy((hostler_bytes){authority, (size_t)(target - authority)});
    split_target(&request, hostler__copy((hostler_bytes){target, strcspn(target, "#")}));
    return request;
}

static hostler_bytes join_target(const hostler_request *request) {
    hostler_bytes path = hostler_string(request->path && *request->path ? request->path : "/");
    if (!request->query) return path;
    size_t length = path.len + 1 + strlen(request->query);
    char *target = hostler__reserve(length);
    stpcpy(stpcpy(stpcpy(target, path.data), "?"), request->query);
    return (hostler_bytes){target, length};
}

hostler_error hostler__lower_request(const hostler_request *request, uint32_t *flat) {
    if (!request->authority) return hostler__raise(HOSTLER_INVALID, "the URL is not http or https");
    hostler_bytes target = join_target(request);
    abi_variant body;
    hostler_error error = hostler__check(request->method);
    if (!error) error = hostler__check(request->authority);
    if (!error) error = hostler__check_bytes(target);
    if (!error) error = hostler__lower_body(request->body, &body);
    if (error) return error;

    uint32_t method = 0;
    while (method < OTHER_METHOD && strcmp(methods[method], request->method) != 0) method++;
    flat[AT_METHOD] = method, flat[AT_SCHEME] = request->is_https, flat[AT_BODY] = body.kind;
    put_list(flat + AT_METHOD + 1, hostler_string(request->method));
    put_list(flat + AT_AUTHORITY, hostler_string(request->authority));
    put_list(flat + AT_TARGET, target);
    put_list(flat + AT_HEADERS, request->headers.encoded);
    put_list(flat + AT_BODY + 1, body.bytes);
    return HOSTLER_OK;
}

hostler_response hostler__lift_response(abi_response response) {
    return (hostler_response){
        .status = response.status, .headers = {response.headers}, .body = hostler__lift_body(response.body)};
}

hostler_response hostler__lift_answer(const abi_answer *answer) {
    return answer->is_error ? hostler_fail(hostler__lift_error(answer->error)) : hostler__lift_response(answer->value);
}

hostler_response hostler_reply(int status, const char *type, hostler_bytes body) {
    hostler_response response = {.status = status, .body = hostler_body_of(body)};
    hostler_add_header(&response.headers, "content-type", type);
    return response;
}

hostler_response hostler_text(int status, const char *text) {
    return hostler_reply(status, "text/plain", hostler_string(text));
}

hostler_response hostler_fail(hostler_error error) { return (hostler_response){.error = error}; }
