// Names as SQL needs them.

export interface TableName {
  schema: string;
  name: string;
}

export function quoted(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export function quotedTable({ schema, name }: TableName): string {
  return schema === "public" ? quoted(name) : `${quoted(schema)}.${quoted(name)}`;
}
