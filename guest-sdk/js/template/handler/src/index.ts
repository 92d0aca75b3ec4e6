import type { App } from "hostler";

export default {
  fetch() {
    return new Response("Hello from Hostler!\n");
  },
} satisfies App;
