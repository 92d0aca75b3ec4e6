import type { App } from "hostler";

export default {
  async middleware(request, next) {
    const response = await next(request);
    response.headers.set("x-hello", "from the middleware");
    return response;
  },
} satisfies App;
