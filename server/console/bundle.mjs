// Makes the console's files from its sources, in memory.

import { readFileSync, readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";

const root = import.meta.dirname;
const read = (...path) => readFileSync(join(root, ...path), "utf8");

/** The text of each file, by its name. */
export async function bundle() {
  const { outputFiles, metafile } = await build({
    absWorkingDir: root,
    entryPoints: ["src/main.tsx"],
    outdir: "bundle",
    bundle: true,
    minify: true,
    format: "esm",
    target: ["chrome123", "firefox121", "safari17.5"],
    legalComments: "none",
    banner: {
      js: "// The libraries in this file, and their licences: see licenses.txt beside it.",
    },
    metafile: true,
    write: false,
  });
  return new Map([
    ...outputFiles.map((file) => [basename(file.path), file.text]),
    ...["index.html", "icon.svg"].map((name) => [name, read("src", name)]),
    ["licenses.txt", licenses(Object.keys(metafile.inputs))],
  ]);
}

function licenses(inputs) {
  const folders = inputs.flatMap(
    (path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
  );
  const notices = [...new Set(folders)].sort().map((folder) => {
    const { name, version } = JSON.parse(read(folder, "package.json"));
    const file = readdirSync(join(root, folder))
      .sort()
      .find((it) => /^licen[sc]e/i.test(it));
    if (!file) throw new Error(`${name} comes without a licence file`);
    return `${name} ${version}\n\n${read(folder, file).trim()}\n`;
  });
  return ["Fulmar's console includes these libraries.\n", ...notices].join(`\n${"-".repeat(80)}\n`);
}
