// Generates the page's types from the OpenAPI document that the built binary serves. Run it with
// `npm run schemas`.

import { writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import openapiTS, { astToString } from "openapi-typescript";
import { format } from "prettier";
import { startWorld } from "./world.js";

export const SCHEMAS = fileURLToPath(new URL("../../handler/page/schemas.d.ts", import.meta.url));

const HEADER =
  "// Generated from /api/v1/openapi.json by `npm run schemas` in tests/browser. Do not edit.\n\n";

export async function generate() {
  const world = await startWorld();
  try {
    const [origin, token] = world.address.split("/#token=");
    const response = await fetch(`${origin}/api/v1/openapi.json`, {
      headers: { Authorization: `Bearer ${token}` },
    });
    const { openapi, info, components } = await response.json();
    // The page reads replies alone, and the request's schema is thousands of lines long.
    delete components.schemas.Requests;
    const types = await openapiTS({ openapi, info, components }, { emptyObjectsUnknown: true });
    // Without the descriptions, rewording a Rust comment does not make the file stale.
    const text = astToString(types, { formatOptions: { removeComments: true } });
    return await format(HEADER + text, { filepath: SCHEMAS, printWidth: 110 });
  } finally {
    await world.stop();
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await writeFile(SCHEMAS, await generate());
