// SpiderMonkey lets up to 114 MiB of dead buffers and strings pile up before it collects, so a few large bodies would
// pass an instance's 128 MiB. The engine has no setting for that, so its defaults are changed where it stores them.

/** Each is an `i64.const` and an `i64.store`, and the same with the new constant. */
const DEFAULTS = [
  // mallocThresholdBase, from 38 MiB to 8 MiB
  ["4280808093808080083703d812", "4280808084808080083703d812"],
  // highFrequencySmallHeapGrowth, from 3 to 1.5
  ["428080808080808084c0003703c812", "4280808080808080fcbf003703c812"],
  // gcZoneAllocThresholdBase, from 27 MiB to 4 MiB
  ["428080c08d808080a00637029c12", "4280808082808080a00637029c12"],
  // gcMaxNurseryBytes, from 64 MiB to 4 MiB
  ["4280809080808080800437029412", "4280809080808080a00037029412"],
];

/** @param {Buffer} engine */
export function collectSooner(engine) {
  for (const [old, changed] of DEFAULTS) {
    const at = engine.indexOf(old, "hex");
    if (at < 0 || at !== engine.lastIndexOf(old, "hex")) throw new Error("the SDK does not know this engine");
    engine.write(changed, at, "hex");
  }
  return engine;
}
