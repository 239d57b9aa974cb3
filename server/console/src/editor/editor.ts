// One tab's editor. It outlives its place on the page, and so keeps its selection and its undo.

import { closeBrackets, closeBracketsKeymap, closeCompletion } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { bracketMatching } from "@codemirror/language";
import { searchKeymap } from "@codemirror/search";
import {
  EditorView,
  drawSelection,
  highlightSpecialChars,
  keymap,
  lineNumbers,
  placeholder,
} from "@codemirror/view";
import { signal } from "@preact/signals";
import type { Catalog } from "../api/catalog";
import { acceptFirst, completion } from "./completion";
import { dialect } from "./dialect";
import { theme } from "./theme";

/** Esc cancels a run, also that of a selection. */
const USUAL_KEYS = defaultKeymap.filter(({ key }) => key !== "Escape");

/** The page runs the statement. The editor must add no line. */
function leaveToPage(view: EditorView): boolean {
  closeCompletion(view);
  return true;
}

export class Editor {
  readonly text;
  readonly hasSelection = signal(false);
  readonly element = document.createElement("div");
  private view: EditorView;

  constructor(text: string, catalog: Catalog) {
    this.text = signal(text);
    this.element.className = "editor";
    // In a shadow root CodeMirror adds no <style>, which the page's security policy would refuse.
    const root = this.element.attachShadow({ mode: "open" });
    this.view = new EditorView({
      root,
      parent: root,
      doc: text,
      selection: { anchor: text.replaceAll("\r\n", "\n").length },
      extensions: [
        dialect.extension,
        completion(catalog),
        theme,
        [
          lineNumbers(),
          history(),
          drawSelection(),
          highlightSpecialChars(),
          bracketMatching(),
          closeBrackets(),
        ],
        EditorView.lineWrapping,
        placeholder("Write SQL here"),
        EditorView.contentAttributes.of({ "aria-label": "SQL" }),
        keymap.of([
          { key: "Mod-Enter", run: leaveToPage, shift: leaveToPage },
          { key: "Tab", run: acceptFirst },
          indentWithTab,
          ...[closeBracketsKeymap, USUAL_KEYS, historyKeymap, searchKeymap].flat(),
        ]),
        EditorView.updateListener.of(({ state, docChanged }) => {
          if (docChanged) this.text.value = state.doc.toString();
          this.hasSelection.value = !state.selection.main.empty;
        }),
      ],
    });
  }

  /** The selection, or else all the text, and where in the text it and the cursor are. */
  chosen() {
    const { state } = this.view;
    const { from, to, empty, head } = state.selection.main;
    return {
      script: empty ? state.doc.toString() : state.sliceDoc(from, to),
      start: empty ? 0 : from,
      cursor: head,
    };
  }

  insert(text: string) {
    this.view.dispatch(this.view.state.replaceSelection(text), { scrollIntoView: true });
    this.focus();
  }

  goTo(place: number) {
    const anchor = Math.min(place, this.view.state.doc.length);
    this.view.dispatch({ selection: { anchor }, scrollIntoView: true });
    this.focus();
  }

  focus() {
    this.view.focus();
  }

  showIn(parent: HTMLElement) {
    parent.replaceChildren(this.element);
    this.focus();
  }

  destroy() {
    this.view.destroy();
  }
}
