import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { SCHEMAS, generate } from "./schemas.js";

test("the page's types match the API; if not, run `npm run schemas`", async () => {
  assert.equal(await readFile(SCHEMAS, "utf8"), await generate());
});
