// One room over three transports. Each calls `hear` with every message and `lost` at its end, and returns how to send
// and how to leave.

/** @typedef {{ send: (text: string) => unknown, leave: () => void }} Link */
/** @typedef {(query: string, hear: (text: string) => void, lost: () => void) => Link} Connect */

/** @type {Record<string, Connect>} */
const transports = {
  websocket(query, hear, lost) {
    const socket = new WebSocket(new URL(`room?${query}`, location.href.replace(/^http/, "ws")));
    socket.onmessage = (event) => hear(event.data);
    socket.onclose = lost;
    return { send: (text) => socket.send(text), leave: () => socket.close() };
  },

  // Each message is a unidirectional stream, in both directions.
  webtransport(query, hear, lost) {
    const session = new WebTransport(new URL(`room?${query}`, location.href));
    const listen = async () => {
      const streams = session.incomingUnidirectionalStreams.getReader();
      for (let next = await streams.read(); !next.done; next = await streams.read()) {
        hear(await new Response(next.value).text());
      }
    };
    Promise.allSettled([session.ready, session.closed, listen()]).then(lost);
    return {
      send: async (text) => new Blob([text]).stream().pipeTo(await session.createUnidirectionalStream()),
      leave: () => session.close(),
    };
  },

  events(query, hear, lost) {
    const source = new EventSource(`events?${query}`);
    source.onmessage = (event) => hear(event.data);
    source.onerror = lost;
    return { send: (body) => fetch(`say?${query}`, { method: "POST", body }), leave: () => source.close() };
  },
};

const byId = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const pick = (/** @type {string} */ words) => words.split(" ")[Math.floor(Math.random() * words.split(" ").length)];
const asked = new URLSearchParams(location.search);
const name = asked.get("name") ?? `${pick("Dappled Swift Sleepy Bold Piebald Dusty")} ${pick("Cob Mare Colt Pony Mule Roan")}`;
const buttons = [...document.querySelectorAll("nav button")].map((button) => /** @type {HTMLButtonElement} */ (button));

/** @type {Link | undefined} */
let link;

/** @param {string} text @param {boolean} isOpen */
function showStatus(text, isOpen) {
  Object.assign(byId("status"), { textContent: text, className: isOpen ? "open" : "" });
  byId("send").disabled = !isOpen;
}

/** What others write is only ever set as text. @param {{ kind: string, name: string, text: string }} message */
function show({ kind, name: from, text }) {
  const item = document.createElement("li");
  if (kind === "say") {
    item.className = from === name ? "say own" : "say";
    item.append(Object.assign(document.createElement("b"), { textContent: from }), text);
  } else {
    Object.assign(item, { className: "note", textContent: `${from} ${kind === "join" ? "came in" : "left"}` });
  }
  byId("log").append(item);
  item.scrollIntoView();
}

/** @param {HTMLButtonElement} button */
function connect(button) {
  link?.leave();
  buttons.forEach((other) => (other.ariaPressed = String(other === button)));
  showStatus("Connecting…", false);
  const hear = (/** @type {string} */ text) => {
    const message = JSON.parse(text);
    if (message.kind === "welcome") {
      return showStatus(`${name} · ${button.textContent} over ${message.protocol}`, true);
    }
    byId("edition").textContent = `, ${message.edition}`;
    show(message);
  };
  const lost = () => {
    if (link === own) {
      showStatus("Disconnected; trying again…", false);
      setTimeout(() => link === own && connect(button), 2000);
    }
  };
  const own = (link = transports[button.value](new URLSearchParams({ name }).toString(), hear, lost));
}

for (const button of buttons) {
  button.onclick = () => connect(button);
  if (button.value === "webtransport" && !(location.protocol === "https:" && "WebTransport" in window)) {
    Object.assign(button, { disabled: true, title: "It needs https, and a browser that has it" });
  }
}
byId("say").onsubmit = (event) => {
  event.preventDefault();
  if (byId("text").value.trim()) {
    link?.send(byId("text").value);
  }
  byId("text").value = "";
};
connect(buttons.find((button) => button.value === asked.get("via") && !button.disabled) ?? buttons[0]);
