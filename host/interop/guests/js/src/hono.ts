import { Hono } from "hono";
import { cors } from "hono/cors";
import { etag } from "hono/etag";

export const hono = new Hono()
  .basePath("/hono")
  .use(cors(), etag())
  .get("/items/:id", (c) => c.json({ id: c.req.param("id") }))
  .post("/json", async (c) => c.json(await c.req.json()));
