// What the current call owns: handles and timers. All of it ends with the call, so none reaches another request.
import { HostError } from "./error.ts";

const owned = new Set<Disposable>();
let interrupt: ((error: unknown) => void) | undefined;

export function own<T extends Disposable>(thing: T): T {
  owned.add(thing);
  return thing;
}

/** The engine traps on a handle that is gone, so each use passes through here. */
export function borrow<T extends Disposable>(thing: T): T {
  if (!owned.has(thing)) throw new HostError("closed", "this belongs to a request that is over");
  return thing;
}

/** For a handle that goes back to the host. */
export function release<T extends Disposable>(thing: T): T {
  owned.delete(borrow(thing));
  return thing;
}

export function drop(thing: Disposable): void {
  if (owned.delete(thing)) thing[Symbol.dispose]();
}

/** Settles as `work` does, unless `fail` comes first. */
export function supervise<T>(work: PromiseLike<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    interrupt = reject;
    work.then(resolve, reject);
  });
}

/** Ends the call with an exception that has no caller to go to. */
export function fail(error: unknown): void {
  interrupt?.(error);
}

export function end(): void {
  interrupt = undefined;
  if (owned.size > 0) owned.forEach(drop);
}
