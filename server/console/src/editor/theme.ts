// The editor's looks. Its colours are the page's variables, so one theme serves light and dark.

import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { EditorView } from "@codemirror/view";
import { tags } from "@lezer/highlight";

const colours = HighlightStyle.define([
  { tag: tags.keyword, color: "var(--accent)" },
  { tag: tags.typeName, color: "var(--violet)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: tags.special(tags.string), color: "var(--text)" },
  { tag: [tags.number, tags.bool, tags.null], color: "var(--warn)" },
  { tag: tags.comment, color: "var(--muted)", fontStyle: "italic" },
]);

const control = {
  border: "var(--rule)",
  borderRadius: "5px",
  background: "var(--page)",
  color: "inherit",
  fontSize: "12px",
};

const looks = EditorView.theme({
  "&": { height: "100%" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { font: "13px/1.6 var(--mono)", scrollbarWidth: "thin" },
  ".cm-content": { padding: "10px 0" },
  ".cm-cursor": { borderLeftColor: "var(--text)" },
  ".cm-placeholder": { color: "var(--muted)" },
  ".cm-gutters": { border: "none", background: "var(--page)", color: "var(--muted)" },
  ".cm-lineNumbers .cm-gutterElement": { minWidth: "40px", paddingRight: "10px", opacity: 0.75 },
  ".cm-selectionBackground": { background: "var(--tint) !important" },
  "&.cm-focused .cm-matchingBracket": { background: "var(--hover)", outline: "var(--rule)" },
  ".cm-panels": { borderColor: "var(--line)", background: "var(--panel)", color: "inherit" },
  ".cm-textfield, .cm-button": control,
  ".cm-panel.cm-search [name=close]": { color: "inherit" },
  ".cm-tooltip": {
    border: "var(--rule)",
    borderRadius: "8px",
    background: "var(--page)",
    boxShadow: "var(--shadow)",
  },
  ".cm-tooltip.cm-tooltip-autocomplete > ul": {
    padding: "4px",
    maxHeight: "220px",
    font: "12.5px var(--mono)",
    scrollbarWidth: "thin",
  },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li": {
    display: "flex",
    justifyContent: "space-between",
    gap: "24px",
    padding: "4px 8px",
    borderRadius: "5px",
  },
  ".cm-tooltip-autocomplete ul li[aria-selected]": { background: "var(--tint)", color: "inherit" },
  ".cm-completionMatchedText": { color: "var(--accent)", textDecoration: "none" },
  ".cm-completionDetail": { color: "var(--muted)", font: "11px/1.4 var(--sans)" },
  ".cm-tooltip.cm-completionInfo": {
    maxHeight: "220px",
    padding: "8px 12px",
    fontSize: "12px",
    overflow: "auto",
  },
});

export const theme = [looks, syntaxHighlighting(colours)];
