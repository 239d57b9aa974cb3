// Reads {"columns": […], "types": […], "rows": [[…], …]} as it arrives.

import { Tokenizer, TokenType, type ParsedTokenInfo } from "@streamparser/json";
import { kindOf, type Result, type Row } from "./result";

/** What a tab can hold with ease. */
export const RESULT_BYTES_MAX = 32 << 20;
const LIST_DEPTH = 2;
const ROW_DEPTH = 3;
/** The tokenizer would drop it from a value, so it travels as a lone surrogate, which none holds. */
const BYTE_ORDER_MARK = "\ufeff";

class Reader extends Tokenizer {
  rows: Row[] = [];
  private lists: Record<string, string[]> = { columns: [], types: [] };
  private key = "";
  private depth = 0;
  private row: Row = [];
  /** The JSON so far of a list or a struct, which becomes one cell. */
  private nested = "";
  private digits = "";

  get columns() {
    const { columns, types } = this.lists;
    return columns.map((name, at) => ({ name, type: types[at], kind: kindOf(types[at]) }));
  }

  get isWhole() {
    return this.depth === 0;
  }

  protected override parseNumber(digits: string): number {
    this.digits = digits;
    return 0;
  }

  override onToken({ token, value }: ParsedTokenInfo) {
    const text =
      token === TokenType.NUMBER ? this.digits : String(value).replace(/\udfff/gu, BYTE_ORDER_MARK);
    if (token === TokenType.LEFT_BRACE || token === TokenType.LEFT_BRACKET) this.depth++;
    if (this.depth > ROW_DEPTH) {
      this.nested += token === TokenType.STRING ? JSON.stringify(text) : text;
    }
    switch (token) {
      case TokenType.RIGHT_BRACE:
      case TokenType.RIGHT_BRACKET:
        return this.close();
      case TokenType.LEFT_BRACE:
      case TokenType.LEFT_BRACKET:
      case TokenType.COMMA:
      case TokenType.COLON:
        return;
    }
    if (this.depth === ROW_DEPTH) this.row.push(token === TokenType.NULL ? null : text);
    else if (this.depth === LIST_DEPTH) this.lists[this.key].push(text);
    else if (this.depth < LIST_DEPTH) this.key = text;
  }

  private close() {
    this.depth--;
    if (this.depth === ROW_DEPTH) {
      this.row.push(this.nested);
      this.nested = "";
    } else if (this.depth === LIST_DEPTH) {
      this.rows.push(this.row);
      this.row = [];
    }
  }
}

/** Leaves at a limit, which cancels the query. Throws if the query fails after its first rows. */
export async function readResult(
  body: ReadableStream<Uint8Array>,
  rowsMax: number,
): Promise<Result> {
  const [stream, decoder, reader] = [
    body.getReader(),
    new TextDecoder("utf-8", { ignoreBOM: true }),
    new Reader(),
  ];
  let bytes = 0;
  // The JSON is one line. An error comes on the next.
  let ending = "";
  for (;;) {
    const { value } = await stream.read().catch(() => ({ value: undefined }));
    if (!value) break;
    const text = decoder.decode(value, { stream: true });
    const json = ending ? "" : text.split("\n", 1)[0];
    ending += text.slice(json.length);
    reader.write(json.replaceAll(BYTE_ORDER_MARK, "\\udfff"));
    bytes += value.length;
    const cutBy = reader.rows.length > rowsMax ? "rows" : bytes > RESULT_BYTES_MAX ? "size" : null;
    if (cutBy) {
      void stream.cancel().catch(() => {});
      return { columns: reader.columns, rows: reader.rows.slice(0, rowsMax), cutBy };
    }
  }
  if (ending === "\n" && reader.isWhole) return { columns: reader.columns, rows: reader.rows };
  throw new Error(
    ending.replace(/^\n(error: )?/, "").trim() || "The connection broke before the last row.",
  );
}
