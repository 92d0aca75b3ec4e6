import { Body } from "./body.ts";
import type { HeadersInit } from "./headers.ts";

export interface ResponseInit {
  status?: number;
  statusText?: string;
  headers?: HeadersInit;
}

export class Response extends Body {
  declare _status: number;
  declare _statusText: string | undefined;
  declare _url: string | undefined;

  constructor(body?: BodyInit | null, init?: ResponseInit) {
    super(body, init?.headers);
    const status = (init?.status ?? 200) | 0;
    // 101 lets a framework copy the response that accepts a socket.
    if ((status < 200 || status > 599) && status !== 101) throw new RangeError(`${status} is not a response's status`);
    this._status = status;
    this._statusText = init?.statusText;
  }

  static json(value: unknown, init?: ResponseInit): Response {
    const text = JSON.stringify(value);
    if (text === undefined) throw new TypeError("the value has no JSON form");
    const response = new Response(null, init);
    response._source = response._typed(text, "application/json");
    return response;
  }

  static redirect(location: URL | string, status = 302): Response {
    if (![301, 302, 303, 307, 308].includes(status)) throw new RangeError(`${status} is not a redirect's status`);
    return new Response(null, { status, headers: { location: `${location}` } });
  }

  get status(): number {
    return this._status;
  }

  get statusText(): string {
    return this._statusText ?? "";
  }

  get ok(): boolean {
    return this._status >= 200 && this._status < 300;
  }

  get url(): string {
    return this._url ?? "";
  }

  get redirected(): boolean {
    return false;
  }

  get type(): string {
    return "default";
  }

  clone(): Response {
    const clone = new Response(null, this);
    clone._url = this._url;
    return this._shareWith(clone);
  }
}
