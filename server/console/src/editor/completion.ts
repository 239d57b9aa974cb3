// Completes keywords, tables, columns and functions.

import {
  acceptCompletion,
  autocompletion,
  ifNotIn,
  moveCompletionSelection,
  selectedCompletion,
  type Completion,
  type CompletionSource,
} from "@codemirror/autocomplete";
import {
  keywordCompletionSource,
  schemaCompletionSource,
  type SQLNamespace,
} from "@codemirror/lang-sql";
import type { EditorView } from "@codemirror/view";
import { computed } from "@preact/signals";
import type { Catalog, Table } from "../api/catalog";
import { quoted } from "../api/names";
import type { Fields } from "../api/result";
import { dialect, needsQuotes } from "./dialect";

const UNCOMPLETED = ["String", "LineComment", "BlockComment", "QuotedIdentifier"];

export function completion(catalog: Catalog) {
  const qualified = computed(() =>
    schemaCompletionSource({
      dialect,
      schema: namespace(catalog.tables.value ?? []),
      defaultSchema: "public",
    }),
  );
  const functions = computed(() => catalog.functions.value.map(ofFunction));
  // The columns of the tables that the text names, and the functions.
  const bare: CompletionSource = (context) => {
    const word = context.matchBefore(/[\p{L}\p{N}_.]*/u)!;
    if (/^\d|\./.test(word.text) || !(word.text || context.explicit)) return null;
    const text = context.state.doc.toString();
    const words = new Set(text.toLowerCase().split(/[^\w.]+/));
    const isNamed = ({ schema, name }: Table) =>
      text.includes(quoted(name)) ||
      words.has(`${schema}.${name}`) ||
      (schema === "public" && words.has(name));
    const columns = (catalog.tables.value ?? []).filter(isNamed).flatMap(ofColumns);
    return { from: word.from, options: [...columns, ...functions.value], validFor: /^\w*$/ };
  };
  const sources: CompletionSource[] = [
    (context) => qualified.value(context),
    bare,
    keywordCompletionSource(dialect, true),
  ];
  return autocompletion({
    override: sources.map((it) => ifNotIn(UNCOMPLETED, it)),
    icons: false,
    // Or else Enter after an alias would replace it.
    selectOnOpen: false,
  });
}

export function acceptFirst(view: EditorView): boolean {
  if (!selectedCompletion(view.state)) moveCompletionSelection(true)(view);
  return acceptCompletion(view);
}

function ofName(name: string, detail: string, boost: number): Completion {
  return { label: name, detail, boost, apply: needsQuotes(name) ? quoted(name) : undefined };
}

function ofColumns(table: Table): Completion[] {
  return table.columns.map(({ name, type }) => ofName(name, type, 2));
}

function ofFunction(fields: Fields): Completion {
  const [name, kind, syntax, description] = Object.values(fields);
  const info = [syntax, description].filter(Boolean).join("\n\n") || undefined;
  return { label: name!, detail: `${kind} function`, info, boost: -1 };
}

function namespace(tables: Table[]): SQLNamespace {
  // In a key, the library takes a bare dot to part two names.
  const entry = (table: Table) => [
    table.name.replaceAll(".", "\\."),
    { self: ofName(table.name, table.type, 1), children: ofColumns(table) },
  ];
  const of = (schema: string) =>
    Object.fromEntries(tables.filter((it) => it.schema === schema).map(entry));
  return { public: of("public"), system: of("system") };
}
