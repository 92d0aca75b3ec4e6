import { fromLatin1, toLatin1 } from "../bytes.ts";

type Fields = Map<string, string[]>;
export type HeadersInit = Iterable<readonly string[]> | Record<string, string>;

const NAME = /^[!#$%&'*+.^_`|~0-9a-z-]+$/;
const BAD_VALUE = /[\0\r\n\u0100-\uffff]/;
const PADDING = /^[\t\n\r ]+|[\t\n\r ]+$/g;

/** Remembers the results for short texts, which repeat: the engine interprets even its regular expressions. */
function remembered(check: (text: string) => string): (text: string) => string {
  const results = new Map<string, string>();
  return (text) => {
    let result = results.get(text);
    if (result === undefined) {
      result = check(`${text}`);
      if (results.size >= 256) results.clear();
      if (result.length <= 64 && typeof text === "string") results.set(text, result);
    }
    return result;
  };
}

const toName = remembered((text) => {
  const name = text.toLowerCase();
  if (!NAME.test(name)) throw new TypeError(`${JSON.stringify(text)} is not a header name`);
  return name;
});

const toValue = remembered((text) => {
  const value = text.trim() === text ? text : text.replace(PADDING, "");
  if (BAD_VALUE.test(value)) throw new TypeError("a header value must be one line of Latin-1");
  return value;
});

function decode(block: Uint8Array): Fields {
  const fields: Fields = new Map();
  const text = toLatin1(block);
  const lengths = new DataView(block.buffer, block.byteOffset);
  for (let at = 0; at < text.length; ) {
    const middle = at + 8 + lengths.getUint32(at, true);
    const end = middle + lengths.getUint32(at + 4, true);
    add(fields, text.slice(at + 8, middle), text.slice(middle, end));
    at = end;
  }
  return fields;
}

function add(fields: Fields, name: string, value: string): void {
  const values = fields.get(name);
  if (values) values.push(value);
  else fields.set(name, [value]);
}

function length({ length }: string): string {
  return String.fromCharCode(length & 255, (length >> 8) & 255, (length >> 16) & 255, length >>> 24);
}

function encodeField(name: string, value: string): string {
  return length(name) + length(value) + name + value;
}

/** Fields from the host are decoded only if they are read, and encoded again only if they are changed. */
export class Headers {
  declare _block: Uint8Array | undefined;
  declare _fields: Fields | undefined;

  constructor(init?: HeadersInit) {
    this._block = undefined;
    this._fields = undefined;
    if (init === undefined) return;
    if (init instanceof Headers && init._block) {
      this._block = init._block;
    } else if (Symbol.iterator in init) {
      for (const pair of init instanceof Headers ? init._pairs() : init) {
        if (pair.length !== 2) throw new TypeError("a header is a name and a value");
        this.append(pair[0], pair[1]);
      }
    } else {
      for (const name of Object.keys(init)) this.append(name, init[name]);
    }
  }

  _read(): Fields {
    return (this._fields ??= this._block ? decode(this._block) : new Map());
  }

  _change(): Fields {
    const fields = this._read();
    this._block = undefined;
    return fields;
  }

  _pairs(): string[][] {
    return [...this._read()].flatMap(([name, values]) => values.map((value) => [name, value]));
  }

  _encode(): Uint8Array {
    if (this._block) return this._block;
    let text = "";
    this._fields?.forEach((values, name) => {
      for (let index = 0; index < values.length; index++) text += encodeField(name, values[index]);
    });
    return fromLatin1(text);
  }

  append(name: string, value: string): void {
    add(this._change(), toName(name), toValue(value));
  }

  set(name: string, value: string): void {
    this._change().set(toName(name), [toValue(value)]);
  }

  delete(name: string): void {
    this._change().delete(toName(name));
  }

  get(name: string): string | null {
    return this._read().get(toName(name))?.join(", ") ?? null;
  }

  has(name: string): boolean {
    return this._read().has(toName(name));
  }

  getSetCookie(): string[] {
    return this._read().get("set-cookie")?.slice() ?? [];
  }

  entries(): IterableIterator<[string, string]> {
    const fields = this._read();
    const entries: [string, string][] = [];
    for (const name of [...fields.keys()].sort()) {
      const values = fields.get(name) ?? [];
      if (name === "set-cookie") for (const value of values) entries.push([name, value]);
      else entries.push([name, values.join(", ")]);
    }
    return entries.values();
  }

  keys(): IterableIterator<string> {
    return Array.from(this, ([name]) => name).values();
  }

  values(): IterableIterator<string> {
    return Array.from(this, ([, value]) => value).values();
  }

  forEach(visit: (value: string, name: string, headers: Headers) => void, receiver?: unknown): void {
    for (const [name, value] of this) visit.call(receiver, value, name, this);
  }

  [Symbol.iterator](): IterableIterator<[string, string]> {
    return this.entries();
  }
}

export function fromBlock(block: Uint8Array): Headers {
  const headers = new Headers();
  headers._block = block;
  return headers;
}
