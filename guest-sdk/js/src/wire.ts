// Between Request and Response and the contract's records.
import { respond, Writer } from "hostler:http/streaming@0.1.0";
import type { WireBody, WireRequest, WireResponse } from "hostler:http/types@0.1.0";

import { encoder } from "./bytes.ts";
import { ask } from "./error.ts";
import { borrow, own, release } from "./scope.ts";
import { fromBlock } from "./web/headers.ts";
import { Request } from "./web/request.ts";
import { Response } from "./web/response.ts";
import { collect, drain, type Source } from "./web/source.ts";

const METHODS = ["GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS"];
const BY_TAG = Object.fromEntries(METHODS.map((method) => [method.toLowerCase(), method]));
const EMPTY: WireBody = { tag: "empty" };

function receiveBody(body: WireBody): Source {
  return body.tag === "empty" ? null : body.tag === "held" ? own(body.val) : body.val;
}

function sendBody(source: Exclude<Source, ReadableStream>): WireBody {
  if (typeof source === "string") return { tag: "bytes", val: encoder.encode(source) };
  if (source === null) return EMPTY;
  return source instanceof Uint8Array ? { tag: "bytes", val: source } : { tag: "held", val: release(source) };
}

export function receiveRequest(wire: WireRequest): Request {
  // The constructor would parse and check what the host already has.
  const request: Request = Object.create(Request.prototype);
  request._isTaken = false;
  request._headers = fromBlock(wire.headers);
  request._source = receiveBody(wire.body);
  request._url = wire.scheme + "://" + wire.authority + wire.target;
  request._method = wire.method.val ?? BY_TAG[wire.method.tag];
  return request;
}

export async function sendRequest(request: Request): Promise<WireRequest> {
  // Cut and not parsed, so that the next in the chain sees the very target that came.
  const parts = /^(https?):\/\/([^/?#]*)([^#]*)/.exec(request._url);
  if (!parts) throw new TypeError("a request's URL must begin with http:// or https://");
  const source = request._take();
  const method = request._method;
  return {
    method: METHODS.includes(method) ? { tag: method.toLowerCase() } : { tag: "other", val: method },
    scheme: parts[1],
    authority: parts[2],
    target: parts[3],
    headers: request._headers._encode(),
    body: sendBody(source instanceof ReadableStream ? await collect(source) : source),
  };
}

export function receiveResponse(wire: WireResponse): Response {
  const response = new Response();
  response._status = wire.status;
  response._headers = fromBlock(wire.headers);
  response._source = receiveBody(wire.body);
  return response;
}

/** A promise, of nothing, if the response is streamed. */
export function sendResponse(response: unknown): WireResponse | Promise<undefined> {
  if (!(response instanceof Response)) throw new TypeError("the app must return a Response, or a promise of one");
  const source = response._take();
  const headers = response._headers._encode();
  if (source instanceof ReadableStream) return stream(response._status, headers, source);
  return { status: response._status, headers, body: sendBody(source) };
}

async function stream(status: number, headers: Uint8Array, source: ReadableStream): Promise<undefined> {
  const writer = own(ask(respond, status, headers));
  await drain(source, (chunk) => ask(() => borrow(writer).write(chunk)));
  ask(Writer.finish, release(writer), new Uint8Array());
}
