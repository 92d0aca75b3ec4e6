import * as host from "hostler:http/kv@0.1.0";

import { type Bytes, type Data, decoder, toBytes } from "./bytes.ts";
import { ask } from "./error.ts";

export interface Expiry {
  ttlMs?: number;
}

function optional(data: Data | undefined): Bytes | undefined {
  return data === undefined ? undefined : toBytes(data);
}

/** The app's key-value store. Each call is atomic, and a write is on disk when it returns. */
export const kv = {
  get: (key: string): Bytes | undefined => ask(host.get, key),
  text(key: string): string | undefined {
    const value = ask(host.get, key);
    return value && decoder.decode(value);
  },
  set: (key: string, value: Data, expiry?: Expiry): void => ask(host.set, key, toBytes(value), expiry?.ttlMs),
  /** Says whether there was such a key. */
  delete: (key: string): boolean => ask(host.delete, key),
  /** Adds to a number in decimal text, and returns the sum. The expiry applies only if this makes the key. */
  increment: (key: string, by = 1, expiry?: Expiry): number => Number(ask(host.increment, key, by, expiry?.ttlMs)),
  /** Stores `value` if the key has `old`, and says whether it had. Undefined stands for no such key. */
  swap: (key: string, old: Data | undefined, value: Data | undefined, expiry?: Expiry): boolean =>
    ask(host.swap, key, optional(old), optional(value), expiry?.ttlMs),
  /** Up to 1,000 keys, in order. For the next page, pass the last as `after`. */
  keys: (prefix = "", page?: { after?: string; limit?: number }): { keys: string[]; more: boolean } =>
    ask(host.keys, prefix, page?.after, page?.limit ?? 1000),
};
