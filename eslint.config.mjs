// Lints all JavaScript. The packages are those of tests/console.

import { createRequire } from "node:module";

const require = createRequire(new URL("tests/console/", import.meta.url));
const globals = require("globals");

export default [
  { ignores: ["target/"] },
  require("@eslint/js").configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: ["gateway/**"], languageOptions: { globals: globals.node } },
  { files: ["gateway/**", "tests/console/**"], languageOptions: { globals: globals.browser } },
  {
    files: ["gateway/**/*.js"],
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"].map((property) => ({
          property,
          message: "Build elements with dom.js, so that text stays text.",
        })),
      ],
    },
  },
];
