// What an app imports as "hostler".
import type { Env } from "./env.ts";
import type { Socket } from "./socket.ts";

export { type Env, env } from "./env.ts";
export { type ErrorCode, HostError } from "./error.ts";
export type { Socket } from "./socket.ts";
export type { SqlParameter, SqlValue } from "./sql.ts";

/** The rest of the chain. A failure further along comes back as the host's response for it, such as a 500. */
export type Next = (request: Request) => Promise<Response>;

/** One connection's events come one at a time and in order. An exception closes that connection. */
export interface SocketEvents {
  open?(socket: Socket, env: Env): void | Promise<void>;
  message?(socket: Socket, data: string | Uint8Array<ArrayBuffer>, env: Env): void | Promise<void>;
  /** The code is 1006 if the connection was lost. */
  close?(socket: Socket, ending: { code: number; reason: string }, env: Env): void | Promise<void>;
}

/** An app's default export. */
export interface App {
  fetch?(request: Request, env: Env): Response | Promise<Response>;
  middleware?(request: Request, next: Next, env: Env): Response | Promise<Response>;
  socket?: SocketEvents;
}
