// The component's exports. Each is synchronous to the host: the engine runs its event loop until the promise settles.
import { answer, run } from "hostler:http/next@0.1.0";
import type { Failure, WireRequest } from "hostler:http/types@0.1.0";

import { env } from "./env.ts";
import { ask, HostError, report, toFailure } from "./error.ts";
import type { App, SocketEvents } from "./index.ts";
import { end, supervise } from "./scope.ts";
import { socket } from "./socket.ts";
import { Request } from "./web/request.ts";
import type { Response } from "./web/response.ts";
import { timeLeft } from "./web/timers.ts";
import { receiveRequest, receiveResponse, sendRequest, sendResponse } from "./wire.ts";

type Outcome = { tag: "ok"; val: unknown } | { tag: "err"; val: Failure };
type Event =
  | { tag: "open" }
  | { tag: "text"; val: string }
  | { tag: "binary"; val: Uint8Array<ArrayBuffer> }
  | { tag: "close"; val: { code: number; reason: string } };
/** `App` as the SDK sees it, with its own classes for the standard's. */
interface Guest {
  fetch?(request: Request, environment: typeof env): unknown;
  middleware?(request: Request, rest: typeof next, environment: typeof env): unknown;
  socket?: App["socket"];
}

function succeed(val: unknown): Outcome {
  end();
  return { tag: "ok", val };
}

function fail(error: unknown): Outcome {
  end();
  return { tag: "err", val: report(error) };
}

/** Makes no promise unless the app does: each costs about as much as the rest of a small reply. */
function exported<T>(begin: (input: T) => unknown, finish: (result: unknown) => unknown) {
  return (input: T): Outcome | Promise<Outcome> => {
    try {
      const result = begin(input);
      const reply = isPromise(result) ? result.then(finish) : finish(result);
      return isPromise(reply) ? supervise(reply).then(succeed, fail) : succeed(reply);
    } catch (error) {
      return fail(error);
    }
  };
}

function isPromise(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === "function";
}

function missing(name: string): never {
  throw new TypeError(`the app's default export has no \`${name}\``);
}

async function next(request: Request): Promise<Response> {
  if (!(request instanceof Request)) throw new TypeError("`next` takes the Request to pass on");
  const wire = await sendRequest(request);
  try {
    return receiveResponse(ask(run, wire, timeLeft(request._signal)));
  } catch (error) {
    if (!(error instanceof HostError)) throw error;
    return receiveResponse(answer(toFailure(error)));
  }
}

function dispatch(listener: SocketEvents, event: Event): unknown {
  switch (event.tag) {
    case "open":
      return listener.open?.(socket, env);
    case "text":
    case "binary":
      return listener.message?.(socket, event.val, env);
    case "close":
      return listener.close?.(socket, event.val, env);
  }
}

export function adapt(app: Guest): object {
  const handle = (wire: WireRequest) => (app.fetch ? app.fetch(receiveRequest(wire), env) : missing("fetch"));
  const call = (wire: WireRequest) =>
    app.middleware ? app.middleware(receiveRequest(wire), next, env) : missing("middleware");
  const on = (event: Event) => dispatch(app.socket ?? missing("socket"), event);
  return {
    handler: { handle: exported(handle, sendResponse) },
    middleware: { call: exported(call, sendResponse) },
    events: { on: exported(on, () => undefined) },
  };
}
