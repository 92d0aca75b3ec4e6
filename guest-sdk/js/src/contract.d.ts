// The part of hostler.wit that the SDK uses, as componentize-js presents it. A failed call throws, with a `payload`.

declare module "hostler:http/types@0.1.0" {
  export class Content {
    read(max: number): Uint8Array<ArrayBuffer> | undefined;
    [Symbol.dispose](): void;
  }
  export type Failure = { tag: string; val?: string };
  export type WireBody =
    | { tag: "empty" }
    | { tag: "bytes"; val: Uint8Array<ArrayBuffer> }
    | { tag: "held"; val: Content };
  export interface WireRequest {
    method: { tag: string; val?: string };
    scheme: string;
    authority: string;
    target: string;
    headers: Uint8Array;
    body: WireBody;
  }
  export interface WireResponse {
    status: number;
    headers: Uint8Array;
    body: WireBody;
  }
}

declare module "hostler:http/context@0.1.0" {
  export function currentConnection(): { peer: string };
  export function requestId(): string;
  export function params(): [string, string][];
  export function config(key: string): string | undefined;
  export function secret(name: string): string | undefined;
  export function setting(key: string): string | undefined;
  export function get(key: string): string | undefined;
  export function set(key: string, value: string): void;
  export function claims(): string | undefined;
  export function session(): string | undefined;
  export function setSession(text: string): void;
}

declare module "hostler:http/streaming@0.1.0" {
  export class Writer {
    write(chunk: Uint8Array): void;
    static finish(writer: Writer, trailers: Uint8Array): void;
    [Symbol.dispose](): void;
  }
  export function respond(status: number, headers: Uint8Array): Writer;
}

declare module "hostler:http/realtime@0.1.0" {
  import type { WireResponse } from "hostler:http/types@0.1.0";
  export type Message = { tag: "text"; val: string } | { tag: "binary"; val: Uint8Array };
  export function accept(kind: string, options: { subprotocols: string[]; wholeStreams: boolean }): WireResponse;
  export function publish(topic: string, message: Message): number;
  export function subscribe(topic: string): void;
  export function unsubscribe(topic: string): void;
  export function send(message: Message): void;
  export function close(code: number, reason: string): void;
  export function state(): Uint8Array;
  export function setState(state: Uint8Array): void;
}

declare module "hostler:http/next@0.1.0" {
  import type { Failure, WireRequest, WireResponse } from "hostler:http/types@0.1.0";
  export function run(request: WireRequest, timeoutMs: number | undefined): WireResponse;
  export function answer(error: Failure): WireResponse;
}

declare module "hostler:http/outbound@0.1.0" {
  import type { WireRequest, WireResponse } from "hostler:http/types@0.1.0";
  export class Pending {
    static wait(pending: Pending): WireResponse;
    [Symbol.dispose](): void;
  }
  export function start(request: WireRequest, timeoutMs: number | undefined): Pending;
}

declare module "hostler:http/kv@0.1.0" {
  type Bytes = Uint8Array | undefined;
  export function get(key: string): Uint8Array<ArrayBuffer> | undefined;
  export function set(key: string, value: Uint8Array, ttlMs: number | undefined): void;
  function remove(key: string): boolean;
  export { remove as delete };
  export function increment(key: string, by: number, ttlMs: number | undefined): bigint;
  export function swap(key: string, old: Bytes, value: Bytes, ttlMs: number | undefined): boolean;
  export function keys(prefix: string, after: string | undefined, limit: number): { keys: string[]; more: boolean };
}

declare module "hostler:http/sql@0.1.0" {
  export type Value = { tag: string; val?: bigint | number | string | Uint8Array };
  export function query(text: string, parameters: Value[]): { columns: string[]; rows: Value[][]; changed: bigint };
  export function script(statements: string): void;
}
