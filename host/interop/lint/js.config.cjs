const js = require("@eslint/js");
const typescript = require("typescript-eslint");

// tsc knows the globals, and reports any other name.
module.exports = [
  js.configs.recommended,
  ...typescript.configs.strict,
  { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } },
];
