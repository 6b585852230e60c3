import js from "@eslint/js";
import globals from "globals";

// Text from the fabric must never be parsed as markup.
const markup = "AssignmentExpression[left.property.name=/^(inner|outer)HTML$/], [property.name='insertAdjacentHTML']";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-restricted-syntax": ["error", { selector: markup, message: "Build elements with make()." }],
      "prefer-const": "error",
    },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
