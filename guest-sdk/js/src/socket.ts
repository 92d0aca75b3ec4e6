import * as host from "hostler:http/realtime@0.1.0";

import { type Data, decoder, toBytes } from "./bytes.ts";
import { ask } from "./error.ts";
import { receiveResponse } from "./wire.ts";

function message(data: Data): host.Message {
  return typeof data === "string" ? { tag: "text", val: data } : { tag: "binary", val: toBytes(data) };
}

function accept(kind: string, subprotocols: string[]): Response {
  return receiveResponse(ask(host.accept, kind, { subprotocols, wholeStreams: false })) as unknown as Response;
}

/** The connection that this call has accepted, or whose event it is handling. The host holds it between events. */
export const socket = {
  /** Accepts a WebSocket, which opens when this response reaches the client. Any other request is `invalid`. */
  accept: (options?: { protocols?: string[] }): Response => accept("websocket", options?.protocols ?? []),
  /** Answers with server-sent events: what is sent or published from now on. */
  eventStream: (): Response => accept("event-stream", []),
  /** Waits while the client is behind. */
  send: (data: Data): void => ask(host.send, message(data)),
  close: (code = 1000, reason = ""): void => ask(host.close, code, reason),
  subscribe: (topic: string): void => ask(host.subscribe, topic),
  unsubscribe: (topic: string): void => ask(host.unsubscribe, topic),
  /** Needs no connection. Returns how many subscribers the message is queued for. */
  publish: (topic: string, data: Data): number => ask(host.publish, topic, message(data)),

  /** All that lasts between events, since each may reach another instance. It is undefined at first. */
  state<T = unknown>(): T | undefined {
    const bytes = ask(host.state);
    return bytes.length > 0 ? JSON.parse(decoder.decode(bytes)) : undefined;
  },
  /** Keeps up to 64 KiB of JSON. */
  setState: (state: unknown): void => ask(host.setState, toBytes(JSON.stringify(state) ?? "")),
};

export type Socket = typeof socket;
