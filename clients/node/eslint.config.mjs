// For all of the repository's JavaScript and TypeScript. scripts/lint runs it from the top.
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import ts from "typescript-eslint";

const dashboard = ["internal/admin/ui/**"];

export default defineConfig(
  js.configs.recommended,
  { ignores: dashboard, languageOptions: { globals: globals.node } },
  { files: dashboard, languageOptions: { globals: globals.browser } },
  {
    files: ["**/*.ts"],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
);
