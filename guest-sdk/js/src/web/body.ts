import { type Bytes, decoder, toBytes } from "../bytes.ts";
import { decodeForm, encodeForm } from "./form.ts";
import { fromBlock, Headers, type HeadersInit } from "./headers.ts";
import { collect, isDisturbed, type Source, split, toStream, unwrap } from "./source.ts";

const TEXT = "text/plain;charset=UTF-8";
const ONLY_TEXT = new Headers({ "content-type": TEXT })._encode();

/** What Request and Response share. A stream is made only for code that asks for one. */
export class Body {
  declare _source: Source;
  declare _isTaken: boolean;
  declare _headers: Headers;

  constructor(body: BodyInit | null | undefined, headers: HeadersInit | undefined) {
    this._isTaken = false;
    if (typeof body === "string" && headers === undefined) {
      this._source = body;
      this._headers = fromBlock(ONLY_TEXT);
    } else {
      this._headers = new Headers(headers);
      this._source = body === null || body === undefined ? null : this._extract(body);
    }
  }

  _extract(body: BodyInit): Source {
    if (typeof body === "string") return this._typed(body, TEXT);
    if (body instanceof ReadableStream) return body;
    if (body instanceof ArrayBuffer || ArrayBuffer.isView(body)) return toBytes(body).slice();
    if (body instanceof Blob) return this._typed(body.stream(), body.type);
    if (body instanceof URLSearchParams) {
      return this._typed(`${body}`, "application/x-www-form-urlencoded;charset=UTF-8");
    }
    if (body instanceof FormData) {
      const boundary = crypto.randomUUID();
      return this._typed(encodeForm(body, boundary), `multipart/form-data; boundary=${boundary}`);
    }
    return this._typed(`${body}`, TEXT);
  }

  _typed(source: Source, type: string): Source {
    if (type && !this._headers.has("content-type")) this._headers.set("content-type", type);
    return source;
  }

  _take(): Source {
    const source = this._source;
    if (source === null) return null;
    if (this._isTaken) throw new TypeError("the body has already been used");
    this._isTaken = true;
    return source instanceof ReadableStream ? unwrap(source) : source;
  }

  _shareWith<T extends Body>(clone: T): T {
    [this._source, clone._source] = split(this._take());
    this._isTaken = false;
    return clone;
  }

  get headers(): Headers {
    return this._headers;
  }

  get body(): ReadableStream | null {
    if (this._source === null || this._source instanceof ReadableStream) return this._source;
    const stream = (this._source = toStream(this._source));
    if (this._isTaken) unwrap(stream);
    return stream;
  }

  get bodyUsed(): boolean {
    return this._isTaken || (this._source instanceof ReadableStream && isDisturbed(this._source));
  }

  async bytes(): Promise<Bytes> {
    return collect(this._take());
  }

  async arrayBuffer(): Promise<ArrayBuffer> {
    return (await this.bytes()).buffer;
  }

  async text(): Promise<string> {
    return decoder.decode(await this.bytes());
  }

  async json(): Promise<unknown> {
    return JSON.parse(await this.text());
  }

  async blob(): Promise<Blob> {
    return new Blob([await this.bytes()], { type: this._headers.get("content-type") ?? "" });
  }

  async formData(): Promise<FormData> {
    return decodeForm(await this.bytes(), this._headers.get("content-type") ?? "");
  }
}
