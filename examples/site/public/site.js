// Sends the forms, and shows the answers. A name, of a visitor or of a file, is only ever set as text.

const byId = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {Record<number, string>} */
const PROBLEMS = {
  400: "That was not understood. Check it and try again.",
  401: "Your session has ended. Log in again.",
  413: "That is too much to weigh at once.",
};

/** @param {string} tag @param {string} textContent */
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

/** @param {{ name: string | null }} session */
function showSession({ name }) {
  byId("login").hidden = name !== null;
  byId("desk").hidden = name === null;
  byId("who").textContent = name;
  byId("receipts").replaceChildren();
}

/** @param {{ files: { name: string, bytes: number, sha256: string }[] }} answer */
function showReceipts({ files }) {
  for (const { name, bytes, sha256 } of files) {
    const item = document.createElement("li");
    item.append(element("b", name), element("span", `${bytes.toLocaleString("en")} bytes`), element("code", sha256));
    byId("receipts").append(item);
  }
  byId("files").value = "";
}

/** @template T @param {string} url @param {RequestInit} options @param {(answer: T) => void} show */
async function ask(url, options, show) {
  const response = await fetch(url, options).catch(() => undefined);
  if (response?.ok) {
    byId("problem").textContent = "";
    return show(await response.json());
  }
  byId("problem").textContent = PROBLEMS[response?.status ?? 0] ?? "The server did not answer. Try again.";
  if (response?.status === 401) {
    showSession({ name: null });
  }
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  const body = JSON.stringify({ name: byId("name").value });
  ask("session", { method: "POST", headers: { "content-type": "application/json" }, body }, showSession);
};
byId("logout").onclick = () => ask("session", { method: "DELETE" }, showSession);
byId("upload").onsubmit = (event) => {
  event.preventDefault();
  ask("upload", { method: "POST", body: new FormData(/** @type {HTMLFormElement} */ (event.target)) }, showReceipts);
};
ask("session", {}, showSession);
