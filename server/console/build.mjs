// Writes bundle/, which the server embeds. With --check, only says whether it is up to date.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { bundle } from "./bundle.mjs";

for (const [name, text] of await bundle()) {
  const path = join(import.meta.dirname, "bundle", `${name}.gz`);
  // Versions of zlib pack one text differently, so it is the texts that are compared.
  if (existsSync(path) && gunzipSync(readFileSync(path)).toString() === text) continue;
  if (process.argv.includes("--check")) {
    console.error(
      `bundle/${name}.gz differs from its sources; run npm run build in server/console`,
    );
    process.exitCode = 1;
  } else {
    writeFileSync(path, gzipSync(text, { level: 9 }));
  }
}
