import * as host from "hostler:http/context@0.1.0";

import { ask } from "./error.ts";
import { kv } from "./kv.ts";
import { socket } from "./socket.ts";
import { sql } from "./sql.ts";

/** The host, as the current request sees it. Nothing here works while the app loads, since that is at build time. */
export const env = {
  kv,
  sql,
  socket,
  /** From the app's `[config]`. */
  config: (key: string): string | undefined => host.config(key),
  /** From `hostler secrets`. */
  secret: (name: string): string | undefined => host.secret(name),
  /** From `with = { … }` where the manifest uses this component. */
  setting: (key: string): string | undefined => host.setting(key),
  /** The route's parameters, percent-decoded. */
  params: (): Record<string, string> => Object.fromEntries(host.params()),
  /** The id that the app's log files this request under. */
  requestId: (): string => host.requestId(),
  /** The client, as `ip:port` or `unix`. */
  peer: (): string => host.currentConnection().peer,
  /** A value that an earlier layer has attached to the request. */
  get: (key: string): string | undefined => host.get(key),
  set: (key: string, value: string): void => ask(host.set, key, value),
  /** Those of the token that a `bearer` or `introspect` layer has verified. */
  claims(): Record<string, unknown> | undefined {
    const json = host.claims();
    return json === undefined ? undefined : JSON.parse(json);
  },
  /** The text in the client's cookie, if a `session` layer has found its signature good. */
  session: (): string | undefined => host.session(),
  /** Empty text ends the session. */
  setSession: (text: string): void => ask(host.setSession, text),
};

export type Env = typeof env;
