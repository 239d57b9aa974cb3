// Fulmar's SQL, as far as the editor must know it. Functions' names come from the server.

import { SQLDialect } from "@codemirror/lang-sql";

const KEYWORDS = `add all alter analyze and anti any array as asc at begin between by case cast
  checkpoint column columns commit copy create cross cube current current_date current_time current_timestamp default delete desc describe
  distinct drop else end escape except exclude exists explain extract false fetch files filter first following for from
  full functions grant group grouping having if ilike in inner insert intersect interval into is
  join kill last lateral left like limit materialized natural not null nulls of offset on optimize
  or order outer over partition password preceding qualify query range recursive rename replace
  revoke right rollback rollup row rows select semi set sets show similar source table tables then to token top true truncate
  unbounded union unnest update user using vacuum values version view when where window with within zone`;
const TYPES = `bigint boolean bytea char date decimal double float int integer numeric real smallint
  text time timestamp timestamptz tinyint unsigned varchar`;

const words = (text: string) => text.split(/\s+/);
const RESERVED = new Set([...words(KEYWORDS), ...words(TYPES)]);

export const dialect = SQLDialect.define({
  keywords: words(KEYWORDS).join(" "),
  types: words(TYPES).join(" "),
  doubleDollarQuotedStrings: true,
  identifierQuotes: '"`',
});

export function needsQuotes(name: string): boolean {
  return !/^[a-z_][a-z0-9_]*$/.test(name) || RESERVED.has(name);
}
