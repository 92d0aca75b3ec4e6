addEventListener("fetch", (event) => {
  /** @type {FetchEvent} */ (event).respondWith(new Response("Hello from Hostler!\n"));
});
