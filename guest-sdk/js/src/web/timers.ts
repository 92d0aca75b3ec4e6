// The engine's timers, tied to the call. Left alone, one would fire during some later request, and an exception in one
// would trap.
import { drop, fail, own } from "../scope.ts";

type Callback = (...parameters: unknown[]) => void;

const engine = { setTimeout, setInterval, clearTimeout };
const timers = new Map<number, Disposable>();
/** When each signal from `abortAfter` aborts. */
const deadlines = new WeakMap<AbortSignal, number>();

function starter(repeats: boolean): (callback: Callback, delay?: number, ...parameters: unknown[]) => number {
  const start = repeats ? engine.setInterval : engine.setTimeout;
  return (callback, delay = 0, ...parameters) => {
    const id: number = start(() => {
      if (!repeats) timers.delete(id);
      try {
        callback(...parameters);
      } catch (error) {
        fail(error);
      }
      if (!repeats) drop(timer);
    }, delay);
    const timer = own({ [Symbol.dispose]: () => timers.delete(id) && engine.clearTimeout(id) });
    timers.set(id, timer);
    return id;
  };
}

export const startTimeout = starter(false);
export const startInterval = starter(true);

export function clearTimer(id: number): void {
  const timer = timers.get(id);
  if (timer) drop(timer);
}

export function abortAfter(milliseconds: number): AbortSignal {
  const controller = new AbortController();
  startTimeout(() => controller.abort(timedOut()), milliseconds);
  deadlines.set(controller.signal, Date.now() + milliseconds);
  return controller.signal;
}

export function timedOut(): DOMException {
  return new DOMException("The operation timed out", "TimeoutError");
}

/** No timer fires while the host is waited for, so the host must be told the limit. */
export function timeLeft(signal: AbortSignal | null | undefined): number | undefined {
  const deadline = signal ? deadlines.get(signal) : undefined;
  return deadline === undefined ? undefined : Math.max(1, Math.ceil(deadline - Date.now()));
}
