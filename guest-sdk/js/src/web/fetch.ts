import { Pending, start } from "hostler:http/outbound@0.1.0";

import { ask, HostError } from "../error.ts";
import { drop, own, release } from "../scope.ts";
import { receiveResponse, sendRequest } from "../wire.ts";
import { Request, type RequestInit } from "./request.ts";
import type { Response } from "./response.ts";
import { startTimeout, timedOut, timeLeft } from "./timers.ts";

export async function fetch(input: Request | URL | string, init?: RequestInit): Promise<Response> {
  const request = new Request(input, init);
  const signal = request._signal;
  signal?.throwIfAborted();
  const limit = timeLeft(signal);
  try {
    const pending = own(ask(start, await sendRequest(request), limit));
    // Waiting blocks, so other calls, such as those in one `Promise.all`, get a turn to start first.
    await new Promise((resolve) => startTimeout(resolve));
    if (signal?.aborted) {
      drop(pending);
      throw signal.reason;
    }
    const response = receiveResponse(ask(Pending.wait, release(pending)));
    response._url = request._url;
    return response;
  } catch (error) {
    if (!(error instanceof HostError)) throw error;
    if (error.code === "timeout" && limit !== undefined) throw timedOut();
    throw new TypeError(`fetch failed: ${error.message}`, { cause: error });
  }
}
