// The contract app: a handler, a middleware and a socket listener in one.
import type { App, Env } from "hostler";

import { hono } from "./hono.ts";

type Route = (request: Request, env: Env, rest: string) => Response | Promise<Response>;

const encoder = new TextEncoder();
let count = 0;

function found(body: BodyInit | undefined): Response {
  return new Response(body, { status: body === undefined ? 404 : 200 });
}

/** Streams "one", pauses, and then streams what `last` gives. */
function twoLines(pause: number, last: () => string): Response {
  return new Response(
    new ReadableStream({
      async start(controller) {
        controller.enqueue(encoder.encode("one\n"));
        await new Promise((resolve) => setTimeout(resolve, pause));
        controller.enqueue(encoder.encode(last()));
        controller.close();
      },
    }),
  );
}

function misbehave(): never {
  throw new Error("thrown on purpose");
}

const routes: Record<string, Route> = {
  "": () => new Response("Hello from Hostler!\n"),
  inspect(request) {
    const { pathname, search } = new URL(request.url);
    const probe = request.headers.get("x-probe") ?? "";
    const headers = new Headers({ "set-cookie": "a=1" });
    headers.append("set-cookie", "b=2");
    const text = `method=${request.method}\ntarget=${pathname}${search}\nprobe=${probe}\n`;
    return new Response(text, { status: 201, headers });
  },
  echo: async (request) => new Response(await request.arrayBuffer()),
  async length(request) {
    let length = 0;
    for await (const chunk of request.body ?? []) length += chunk.length;
    return new Response(`${length}`);
  },
  stream: () => twoLines(300, () => "two\n"),
  break: () => twoLines(50, misbehave),
  count: () => new Response(`${++count}`),
  config: (_, env, key) => found(env.config(key)),
  async kv(request, env, key) {
    if (request.method !== "PUT") return found(env.kv.get(key));
    env.kv.set(key, await request.bytes());
    return new Response(null, { status: 204 });
  },
  sql: (_, env) => new Response(`${env.sql.query("SELECT ? + 1 AS sum", 41).rows[0].sum}`),
  async fetch(request) {
    try {
      const response = await fetch(new URL(request.url).search.slice(1), { method: "POST", body: "ping" });
      return new Response(response.body, { status: response.status });
    } catch {
      return new Response("failed", { status: 502 });
    }
  },
  log() {
    console.log("to stdout");
    console.error("to stderr");
    return new Response();
  },
  throw: misbehave,
  random: () => new Response(`${Math.random()} ${crypto.randomUUID().replaceAll("-", "")}`),
  socket: (_, env) => env.socket.accept(),
  hono: (request, env) => hono.fetch(request, env),
};

export default {
  fetch(request, env) {
    const [, name, ...rest] = new URL(request.url).pathname.split("/");
    const route = name.startsWith("inspect") ? "inspect" : name;
    return Object.hasOwn(routes, route) ? routes[route](request, env, rest.join("/")) : found(undefined);
  },

  async middleware(request, next, env) {
    if (request.headers.has("x-deny")) return new Response("denied", { status: 403 });
    const name = env.setting("name") ?? "";
    request.headers.set("x-probe", name);
    const response = await next(request);
    response.headers.append("x-trail", name);
    return response;
  },

  socket: {
    message(socket, data) {
      if (typeof data !== "string") return socket.send(data);
      const number = (socket.state<number>() ?? 0) + 1;
      socket.setState(number);
      socket.send(`${number}:${data}`);
    },
  },
} satisfies App;
