import type { Failure } from "hostler:http/types@0.1.0";

export type ErrorCode =
  | "closed"
  | "too-large"
  | "timeout"
  | "denied"
  | "unavailable"
  | "failed"
  | "invalid"
  | "upstream"
  | "conflict"
  | "full"
  | "other";

/** A failure that the host reports. If nothing catches it, the client gets the host's status for its code. */
export class HostError extends Error {
  override name = "HostError";

  constructor(
    readonly code: ErrorCode,
    readonly detail = "",
  ) {
    super(detail ? `${code}: ${detail}` : code);
  }
}

/** Calls the host, whose failures become `HostError`s. */
export function ask<A extends unknown[], R>(call: (...parameters: A) => R, ...parameters: A): R {
  try {
    return call(...parameters);
  } catch (error) {
    const failure = (error as { payload?: Failure }).payload;
    throw failure ? new HostError(failure.tag as ErrorCode, failure.val) : error;
  }
}

export function toFailure(error: HostError): Failure {
  return { tag: error.code, val: error.detail };
}

/** Logs an exception that nothing has caught, and gives the failure that the call ends with. */
export function report(error: unknown): Failure {
  if (!(error instanceof Error)) return { tag: "other", val: `uncaught ${String(error)}` };
  const known = error instanceof HostError ? error : error.cause instanceof HostError ? error.cause : undefined;
  // A client that leaves or is refused is no fault of the app's.
  if (!known || known.code === "other") console.error(`Uncaught ${error}\n${error.stack ?? ""}`.trimEnd());
  return known ? toFailure(known) : { tag: "other", val: String(error) };
}
