// FormData to and from a body. The engine has this only inside its own Request and Response, which need wasi:http.
import { type Bytes, decoder, join, toBytes, toLatin1 } from "../bytes.ts";

function quote(name: string): string {
  return `"${name.replace(/["\r\n]/g, encodeURIComponent)}"`;
}

function parameter(head: string, key: string): string | undefined {
  const found = new RegExp(`^content-disposition:.*?;\\s*${key}=(?:"([^"]*)"|([^;\\s]+))`, "im").exec(head);
  return (found?.[1] ?? found?.[2])?.replace(/%(22|0D|0A)/g, decodeURIComponent);
}

export function encodeForm(form: FormData, boundary: string): ReadableStream {
  const entries = [...form];
  return new ReadableStream({
    async start(controller) {
      for (const [name, value] of entries) {
        let head = `--${boundary}\r\nContent-Disposition: form-data; name=${quote(name)}`;
        if (typeof value !== "string") {
          head += `; filename=${quote(value.name)}\r\nContent-Type: ${value.type || "application/octet-stream"}`;
        }
        const data = typeof value === "string" ? value : await value.arrayBuffer();
        controller.enqueue(join([`${head}\r\n\r\n`, data, "\r\n"].map(toBytes)));
      }
      controller.enqueue(toBytes(`--${boundary}--\r\n`));
      controller.close();
    },
  });
}

export function decodeForm(bytes: Bytes, type: string): FormData {
  const form = new FormData();
  if (/^application\/x-www-form-urlencoded\b/i.test(type)) {
    for (const [name, value] of new URLSearchParams(decoder.decode(bytes))) form.append(name, value);
    return form;
  }
  const boundary = /^multipart\/form-data\s*;.*?\bboundary="?([^";]+)/i.exec(type)?.[1];
  if (!boundary) throw new TypeError("the body is not a form");
  const text = toLatin1(bytes);
  const delimiter = `\r\n--${boundary}`;
  let at = text.indexOf(delimiter.slice(2)) - 2;
  if (at < -2) throw new TypeError("the form is malformed");
  while (!text.startsWith("--", (at += delimiter.length))) {
    const start = text.indexOf("\r\n\r\n", at) + 4;
    const end = text.indexOf(delimiter, start);
    if (start < 4 || end < 0) throw new TypeError("the form is malformed");
    const head = decoder.decode(bytes.subarray(at, start));
    const [name, file, data] = [parameter(head, "name"), parameter(head, "filename"), bytes.subarray(start, end)];
    if (name === undefined) throw new TypeError("a part of the form has no name");
    const type = /^content-type:\s*(.*)/im.exec(head)?.[1] ?? "text/plain";
    form.append(name, file === undefined ? decoder.decode(data) : new File([data], file, { type }));
    at = end;
  }
  return form;
}
