// What guests/sockets does, on Node's `ws`.
"use strict";

const { WebSocketServer } = require("ws");

/** @type {Set<import("ws").WebSocket>} */
const room = new Set();
const server = new WebSocketServer({ host: "127.0.0.1", port: 0, perMessageDeflate: false });

server.on("listening", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`listening on http://127.0.0.1:${port}`);
});

server.on("connection", (socket, request) => {
  socket.on("error", console.error);
  if (request.url === "/echo") {
    socket.on("message", (data, binary) => socket.send(data, { binary }));
  } else if (request.url === "/publish") {
    socket.on("message", (data, binary) => {
      for (const subscriber of room) subscriber.send(data, { binary });
    });
  } else if (request.url === "/subscribe") {
    room.add(socket);
    socket.on("close", () => room.delete(socket));
    socket.send("subscribed");
  }
});
