import { Body } from "./body.ts";
import type { HeadersInit } from "./headers.ts";

export interface RequestInit {
  method?: string;
  headers?: HeadersInit;
  body?: BodyInit | null;
  signal?: AbortSignal | null;
}

const USUAL = /^(get|head|post|put|delete|options)$/i;

export class Request extends Body {
  declare _url: string;
  declare _method: string;
  declare _signal: AbortSignal | null | undefined;

  constructor(input: Request | URL | string, init: RequestInit = {}) {
    const from = input instanceof Request ? input : undefined;
    const { body, method = from?._method ?? "GET" } = init;
    super(body, init.headers ?? from?._headers);
    this._url = from?._url ?? new URL(`${input}`).href;
    this._method = USUAL.test(method) ? method.toUpperCase() : method;
    this._signal = init.signal === undefined ? from?._signal : init.signal;
    if (!from) return;
    if (body === undefined || body === null) this._source = from._take();
    else if (init.headers === undefined) this._headers.delete("content-length");
  }

  get url(): string {
    return this._url;
  }

  get method(): string {
    return this._method;
  }

  get signal(): AbortSignal {
    return (this._signal ??= new AbortController().signal);
  }

  get redirect(): string {
    return "manual";
  }

  clone(): Request {
    const init = { method: this._method, headers: this._headers, signal: this._signal };
    return this._shareWith(new Request(this._url, init));
  }
}
