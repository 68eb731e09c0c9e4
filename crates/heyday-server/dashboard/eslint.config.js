import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["vendor"] },
  js.configs.recommended,
  { files: ["src/**", "widget.js"], languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } } },
  { files: ["test/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
