// The `default` suite's routes on workerd.

/** @param {BodyInit} body @param {string} type */
const answer = (body, type) => new Response(body, { headers: { "content-type": type } });

export default {
  /** @param {Request} request */
  async fetch(request) {
    const path = request.url.slice(request.url.indexOf("/", "https://".length));
    if (path === "/") return answer('{"ok":true}', "application/json");
    if (path === "/echo") return answer(await request.arrayBuffer(), "application/json");
    return answer(new Uint8Array(Number(path.slice("/bytes/".length))).fill(120), "application/octet-stream");
  },
};
