export type Bytes = Uint8Array<ArrayBuffer>;
/** Text is sent as UTF-8. */
export type Data = string | ArrayBuffer | ArrayBufferView;

export const encoder = new TextEncoder();
export const decoder = new TextDecoder();

export function toBytes(data: Data): Bytes {
  if (typeof data === "string") return encoder.encode(data);
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer as ArrayBuffer, data.byteOffset, data.byteLength);
  throw new TypeError("expected a string, an ArrayBuffer or a view of one");
}

export function join(chunks: Bytes[]): Bytes {
  const whole = new Uint8Array(chunks.reduce((length, chunk) => length + chunk.length, 0));
  let offset = 0;
  for (const chunk of chunks) {
    whole.set(chunk, offset);
    offset += chunk.length;
  }
  return whole;
}

/** Frees a buffer now. The collector waits for tens of megabytes, and an instance's memory never shrinks. */
export function free(bytes: Bytes): void {
  bytes.buffer.transfer(0);
}

/** One character for each byte. */
export function toLatin1(bytes: Uint8Array): string {
  // A call takes only so many arguments.
  const step = 32 * 1024;
  if (bytes.length <= step) return String.fromCharCode.apply(null, bytes as unknown as number[]);
  let text = "";
  for (let at = 0; at < bytes.length; at += step) text += toLatin1(bytes.subarray(at, at + step));
  return text;
}

export function fromLatin1(text: string): Bytes {
  const ascii = encoder.encode(text);
  if (ascii.length === text.length) return ascii;
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}
