import type { App } from "hostler";

export default {
  fetch(request) {
    return new Response(`JavaScript answers a request that came through ${request.headers.get("x-seen-by")}.\n`);
  },
} satisfies App;
