// The engine's own Request, Response, Headers and fetch are handles into wasi:http, so the SDK's take their place.
import { fetch } from "./fetch.ts";
import { Headers } from "./headers.ts";
import { Request } from "./request.ts";
import { Response } from "./response.ts";
import { abortAfter, clearTimer, startInterval, startTimeout } from "./timers.ts";

Object.assign(globalThis, {
  fetch,
  Headers,
  Request,
  Response,
  setTimeout: startTimeout,
  setInterval: startInterval,
  clearTimeout: clearTimer,
  clearInterval: clearTimer,
});
AbortSignal.timeout = abortAfter;

for (const [value, { prototype }] of Object.entries({ Headers, Request, Response })) {
  Object.defineProperty(prototype, Symbol.toStringTag, { value, configurable: true });
}

/** The engine's streams lack `for await`. */
async function* values(this: ReadableStream, options?: { preventCancel?: boolean }): AsyncGenerator<unknown> {
  const reader = this.getReader();
  try {
    for (let step = await reader.read(); !step.done; step = await reader.read()) yield step.value;
  } finally {
    const cancelled = options?.preventCancel ? undefined : reader.cancel();
    reader.releaseLock();
    await cancelled;
  }
}

Object.assign(ReadableStream.prototype, { values, [Symbol.asyncIterator]: values });
