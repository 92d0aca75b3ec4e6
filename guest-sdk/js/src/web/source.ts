// Where a body's bytes are, and the ways to get them.
import { Content } from "hostler:http/types@0.1.0";

import { type Bytes, free, join, toBytes } from "../bytes.ts";
import { ask } from "../error.ts";
import { borrow, drop } from "../scope.ts";

type Origin = string | Bytes | Content;
export type Source = null | Origin | ReadableStream;

const CHUNK = 64 * 1024;

/** What lies behind the streams that `toStream` has made, and null once one is read. */
const origins = new WeakMap<ReadableStream, Origin | null>();

function read(content: Content): Bytes | undefined {
  const chunk = ask(() => borrow(content).read(CHUNK));
  if (!chunk) drop(content);
  return chunk;
}

export function toStream(origin: Origin): ReadableStream {
  const stream: ReadableStream = new ReadableStream(
    {
      pull(controller) {
        origins.set(stream, null);
        const chunk = origin instanceof Content ? read(origin) : toBytes(origin);
        if (chunk) controller.enqueue(chunk);
        if (!chunk || !(origin instanceof Content)) controller.close();
      },
      cancel() {
        origins.set(stream, null);
        if (origin instanceof Content) drop(origin);
      },
    },
    // A read blocks, so none is made ahead of its reader.
    { highWaterMark: 0 },
  );
  origins.set(stream, origin);
  return stream;
}

export function isDisturbed(stream: ReadableStream): boolean {
  return origins.get(stream) === null;
}

/** Sees through a stream that nobody has read, so that `new Response(old.body, old)` leaves the bytes in the host. */
export function unwrap(stream: ReadableStream): Source {
  if (stream.locked) throw new TypeError("the body is locked to a reader");
  const origin = origins.get(stream);
  if (origin === undefined || origin === null) return stream;
  stream.getReader();
  origins.set(stream, null);
  return origin;
}

/** The source for the original, and that for its clone. */
export function split(source: Source): [Source, Source] {
  if (source === null || typeof source === "string") return [source, source];
  if (source instanceof Uint8Array) return [source, source.slice()];
  return (source instanceof Content ? toStream(source) : source).tee();
}

export async function drain(stream: ReadableStream, take: (chunk: Bytes) => void): Promise<void> {
  const reader = stream.getReader();
  try {
    for (let step = await reader.read(); !step.done; step = await reader.read()) take(toBytes(step.value));
  } catch (error) {
    // Tells the producer to stop. It fails if the stream itself is what has failed.
    reader.cancel(error).catch(() => {});
    throw error;
  }
}

export async function collect(source: Source): Promise<Bytes> {
  if (source instanceof Uint8Array) return source;
  if (source === null || typeof source === "string") return toBytes(source ?? "");
  const chunks: Bytes[] = [];
  if (source instanceof Content) for (let chunk = read(source); chunk; chunk = read(source)) chunks.push(chunk);
  else await drain(source, (chunk) => chunks.push(chunk));
  const whole = join(chunks);
  if (source instanceof Content) chunks.forEach(free);
  return whole;
}
