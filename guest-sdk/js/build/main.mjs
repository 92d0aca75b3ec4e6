// Bundles the app in the working folder with the SDK, and makes a component of the bundle.
import { existsSync } from "node:fs";
import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

import { amend } from "./bindings.mjs";
import { collectSooner } from "./engine.mjs";

// `amend` and `collectSooner` know this version's insides.
const VERSION = "0.23.0";
const ENTRIES = ["ts", "tsx", "js", "jsx"].map((extension) => `./src/index.${extension}`);
const BUNDLE = "target/app.js";
// What the default export has is known only once it runs, so every component has all three exports.
const WORLD = `world javascript {
  import types; import context; import streaming; import realtime; import outbound; import kv; import sql; import next;
  export handler; export middleware; export events;
}`;

// The tools are the app's own packages, wherever the SDK is.
const require = createRequire(resolve("package.json"));

/** @param {string} path */
function inSdk(path) {
  return fileURLToPath(new URL(`../${path}`, import.meta.url));
}

async function bundle() {
  const entry = ENTRIES.find(existsSync);
  if (!entry) throw new Error(`the app must start in one of ${ENTRIES.join(", ")}`);
  // The globals come first, since the app may use them as it loads.
  const contents = `
    import ${JSON.stringify(inSdk("src/web/install.ts"))};
    import { adapt } from ${JSON.stringify(inSdk("src/exports.ts"))};
    import app from ${JSON.stringify(entry)};
    export const { handler, middleware, events } = adapt(app);`;
  await require("esbuild").build({
    stdin: { contents, resolveDir: resolve(), sourcefile: "hostler-entry.js" },
    outfile: BUNDLE,
    bundle: true,
    format: "esm",
    target: "es2023",
    conditions: ["worker", "module"],
    define: { "process.env.NODE_ENV": '"production"' },
    alias: { hostler: inSdk("src/index.ts") },
    external: ["hostler:http/*"],
    logLevel: "silent",
  });
}

async function compile() {
  // Its package has no entry that `require` can find.
  const tool = (require.resolve.paths("componentize-js") ?? [])
    .map((folder) => resolve(folder, "@bytecodealliance/componentize-js"))
    .find(existsSync);
  if (!tool) throw new Error("package.json must list @bytecodealliance/componentize-js");
  /** @param {string} path */
  const load = (path) => import(pathToFileURL(resolve(tool, path)).href);
  const { componentize, version } = await load("src/componentize.js");
  if (version !== VERSION) throw new Error(`this SDK needs componentize-js ${VERSION}, and not ${version}`);

  // It has no option for either change, and both the engine and the glue pass through this function.
  const { splicer } = await load("lib/spidermonkey-embedding-splicer.js");
  const { spliceBindings } = splicer;
  splicer.spliceBindings = (/** @type {Buffer} */ engine, /** @type {unknown[]} */ ...rest) => {
    const spliced = spliceBindings(collectSooner(engine), ...rest);
    return { ...spliced, jsBindings: amend(spliced.jsBindings) };
  };

  const { component } = await componentize({
    sourcePath: resolve(BUNDLE),
    sourceName: "app.js",
    witWorld: (await readFile(inSdk("wit/hostler.wit"), "utf8")) + WORLD,
    worldName: "javascript",
    disableFeatures: ["http", "fetch-event"],
  });
  await writeFile("target/app.wasm.new", component);
  await rename("target/app.wasm.new", "target/app.wasm");
}

try {
  await mkdir("target", { recursive: true });
  await bundle();
  await compile();
} catch (error) {
  console.error(`error: ${error instanceof Error ? error.message : error}`);
  process.exitCode = 1;
}
