// Corrections to the glue that componentize-js generates between JavaScript and the contract.

const FIRST_EXPORT = "async function export_";
const LEND = `
const $lent = [];
function $lend(old, size, align, length) {
  const pointer = $realloc(old, size, align, length);
  $lent.push(pointer);
  return pointer;
}`;

/**
 * @param {string} text
 * @param {RegExp} pattern
 * @param {(found: string) => string} change
 */
function replace(text, pattern, change) {
  const changed = text.replace(pattern, change);
  if (changed === text) throw new Error(`the glue of componentize-js has no ${pattern}`);
  return changed;
}

/**
 * The glue keeps a copy of every argument to the host until the request ends, so a long stream would fill the memory.
 * This frees them as each call returns.
 *
 * @param {string} glue
 */
function freeArguments(glue) {
  const start = glue.indexOf(FIRST_EXPORT);
  let imports = replace(glue.slice(0, start), /\$realloc(?=\(|, \$memory)/g, () => "$lend");
  imports = replace(imports, /\$dealloc\(ret\);/g, (free) => `${free} while ($lent.length) $dealloc($lent.pop());`);
  // What a failed call has left in the list is freed when its request ends, and must not be freed again.
  const exports = replace(glue.slice(start), /async function export_.*\{/g, (head) => `${head} $lent.length = 0;`);
  return imports + exports + LEND;
}

/**
 * Its tracing builds an object for each call, even when it is off.
 *
 * @param {string} glue
 */
function dropTracing(glue) {
  return replace(glue, /^ *_debugLog\([^]*?\);$/gm, () => "");
}

/**
 * The glue runs in a realm of its own, whose bytes and errors would fail the app's `instanceof`.
 *
 * @param {string} glue
 */
function shareRealm(glue) {
  const shared = replace(glue, /TextDecoder(?= \} = contentGlobal)/, (last) => `${last}, Uint8Array, Error, TypeError`);
  return replace(shared, /new Uint8Array\(\$memory\.buffer\.slice\(/g, () => "(new Uint8Array($memory.buffer).slice(");
}

/**
 * The engine traps on a negative 64-bit argument, and takes the same bits as an unsigned one.
 *
 * @param {string} glue
 */
function allowNegatives(glue) {
  return replace(glue, /BigInt\.asIntN(?=\(64, converted\))/, () => "BigInt.asUintN");
}

/** @param {string} glue */
export function amend(glue) {
  return [freeArguments, dropTracing, shareRealm, allowNegatives].reduce((text, change) => change(text), glue);
}
