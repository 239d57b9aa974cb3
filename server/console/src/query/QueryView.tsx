import { signal } from "@preact/signals";
import { Gauge, PanelLeft, Play, Plus, Square, X } from "lucide-preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { useServices } from "../shell/services";
import { drag } from "../ui/drag";
import { whole } from "../ui/format";
import { IconButton } from "../ui/IconButton";
import { Results } from "./Results";
import { Sidebar } from "./Sidebar";
import { ROW_LIMITS } from "./workspace";
import "./query.css";

const MODIFIER = /Mac|iP/.test(navigator.platform) ? "⌘" : "Ctrl";
const EDITOR_HEIGHT_MIN = 44;

const isWide = matchMedia("(width >= 800px)");
const hasSidebar = signal(isWide.matches);
isWide.addEventListener("change", () => (hasSidebar.value = isWide.matches));
const editorHeight = signal(Math.round(innerHeight * 0.24));

export function QueryView() {
  const { workspace } = useServices();
  const tab = workspace.current.value;
  const slot = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => tab.editor.showIn(slot.current!), [tab]);
  useEffect(() => {
    function onKey(event: KeyboardEvent) {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
        event.preventDefault();
        if (event.repeat) return;
        if (event.shiftKey) workspace.profile();
        else void workspace.run();
      } else if (event.key === "Escape" && !event.defaultPrevented) {
        workspace.current.value.running?.cancel();
      }
    }
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);

  function resize(event: PointerEvent) {
    const height = slot.current!.offsetHeight;
    drag(event, (_, down) => (editorHeight.value = Math.max(height + down, EDITOR_HEIGHT_MIN)));
  }

  return (
    <main class="row query">
      {hasSidebar.value && <Sidebar />}
      <div class="column">
        <TabStrip />
        <div class="editor-slot" ref={slot} style={{ height: `${editorHeight.value}px` }} />
        <Actions />
        <div class="splitter" onPointerDown={resize} />
        <Results tab={tab} key={tab} />
      </div>
    </main>
  );
}

function TabStrip() {
  const { workspace } = useServices();
  return (
    <div class="tab-strip">
      <IconButton
        Icon={PanelLeft}
        label="Show or hide the sidebar"
        onClick={() => (hasSidebar.value = !hasSidebar.value)}
      />
      {workspace.tabs.value.map((tab) => (
        <div
          class="query-tab"
          key={tab}
          aria-current={tab === workspace.current.value || undefined}
        >
          <button onClick={() => (workspace.current.value = tab)}>
            {tab.running && <span class="spinner" />}Query {tab.number}
          </button>
          <IconButton
            Icon={X}
            label={`Close query ${tab.number}`}
            onClick={() => workspace.close(tab)}
          />
        </div>
      ))}
      <IconButton Icon={Plus} label="New query" onClick={() => workspace.newTab()} />
    </div>
  );
}

function Actions() {
  const { workspace } = useServices();
  const { running, editor } = workspace.current.value;
  return (
    <div class="bar actions">
      <button class="primary" disabled={!!running} onClick={() => workspace.run()}>
        <Play /> {editor.hasSelection.value ? "Run selection" : "Run"}{" "}
        <kbd aria-hidden>{MODIFIER} ↵</kbd>
      </button>
      <button
        disabled={!!running}
        title={`Time each step of the query at the cursor (${MODIFIER} Shift ↵)`}
        onClick={() => workspace.profile()}
      >
        <Gauge /> Profile
      </button>
      {running && (
        <button onClick={() => running.cancel()}>
          <Square /> Cancel <kbd aria-hidden>Esc</kbd>
        </button>
      )}
      <span class="spacer" />
      <select
        aria-label="Row limit"
        value={workspace.rowsMax.value}
        onChange={(event) => (workspace.rowsMax.value = Number(event.currentTarget.value))}
      >
        {ROW_LIMITS.map((limit) => (
          <option value={limit}>Up to {whole(limit)} rows</option>
        ))}
      </select>
    </div>
  );
}
