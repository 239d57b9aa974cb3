// A result as a table, of which only the rows and columns in sight are drawn.

import type { VirtualItem } from "@tanstack/virtual-core";
import { ArrowDown, ArrowUp } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { copy } from "../ui/CopyButton";
import { drag } from "../ui/drag";
import { visible } from "../ui/format";
import { Inspector, Value, widthsOf } from "./cells";
import { contains, everything, moved, textOf, type Place, type Selection } from "./selection";
import type { Sorted } from "./sorting";
import { useVirtual } from "./virtual";
import "./grid.css";

const ROW_HEIGHT = 27;
const HEAD_HEIGHT = 44;
const WIDTH_MIN = 48;

const px = (length: number) => `${length}px`;
const placed = ({ start, size }: VirtualItem) => ({ left: px(start), width: px(size) });

/** Give it a new `key` for each result. */
export function Grid({ result, order, onSort }: Sorted) {
  const { columns, rows } = result;
  const [widths] = useState(() => widthsOf(result));
  const [selection, setSelection] = useState<Selection>();
  const [isInspecting, setInspecting] = useState(false);
  const scroller = useRef<HTMLDivElement>(null);
  const gutter = 28 + 7 * String(rows.length).length;
  const down = useVirtual(scroller, {
    count: rows.length,
    estimateSize: () => ROW_HEIGHT,
    paddingStart: HEAD_HEIGHT,
    scrollPaddingStart: HEAD_HEIGHT,
    overscan: 8,
  });
  const across = useVirtual(scroller, {
    count: columns.length,
    estimateSize: (at) => widths[at],
    paddingStart: gutter,
    scrollPaddingStart: gutter,
    horizontal: true,
    overscan: 2,
  });

  function select(head: Place, extending: boolean) {
    setSelection((before) => ({ anchor: extending && before ? before.anchor : head, head }));
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.target !== scroller.current || !rows.length) return;
    const key = (event.ctrlKey || event.metaKey ? "Mod-" : "") + event.key;
    const head = moved(selection?.head ?? { row: -1, column: -1 }, key, result);
    if (head) {
      select(head, event.shiftKey);
      down.scrollToIndex(head.row);
      across.scrollToIndex(head.column);
    } else if (key === "Mod-a") setSelection(everything(result));
    else if (key === "Mod-c" && selection) copy(textOf(selection, result));
    else if (key === "Enter") setInspecting(!isInspecting);
    else return;
    event.preventDefault();
  }

  function heading(item: VirtualItem) {
    const at = item.index;
    const { name, type, kind } = columns[at];
    const direction =
      order?.column !== at ? undefined : order.isDescending ? "descending" : "ascending";
    function resize(event: PointerEvent) {
      drag(event, (moved) => across.resizeItem(at, Math.max(item.size + moved, WIDTH_MIN)));
    }
    return (
      <div
        role="columnheader"
        aria-sort={direction}
        class={kind}
        style={placed(item)}
        key={at}
        title={`${name}\n${type}`}
      >
        <button disabled={kind === "other"} onClick={() => onSort(at)}>
          <span>
            <b class="clip">{visible(name)}</b>
            {direction && (order!.isDescending ? <ArrowDown /> : <ArrowUp />)}
          </span>
          <small class="clip">{type}</small>
        </button>
        <span class="resizer" onPointerDown={resize} />
      </div>
    );
  }

  function cell(row: number, item: VirtualItem) {
    const place = { row, column: item.index };
    const column = columns[item.index];
    return (
      <div
        role="gridcell"
        key={item.index}
        class={`clip ${column.kind}`}
        style={placed(item)}
        aria-selected={selection && contains(selection, place)}
        onMouseDown={(event) => select(place, event.shiftKey)}
        onMouseEnter={(event) =>
          event.buttons === 1 && document.activeElement === scroller.current && select(place, true)
        }
        onDblClick={() => setInspecting(true)}
      >
        <Value cell={rows[row][item.index]} column={column} />
      </div>
    );
  }

  const inspected = isInspecting && selection?.head;
  return (
    <div class="row">
      <div
        class="scroll grid"
        role="grid"
        aria-rowcount={rows.length + 1}
        tabIndex={0}
        ref={scroller}
        onKeyDown={onKeyDown}
      >
        <div style={{ width: px(across.getTotalSize()), height: px(down.getTotalSize()) }}>
          <div role="row" class="head" style={{ height: px(HEAD_HEIGHT) }}>
            <span class="gutter" style={{ width: px(gutter) }} />
            {across.getVirtualItems().map(heading)}
          </div>
          {down.getVirtualItems().map(({ index, start }) => (
            <div
              role="row"
              aria-rowindex={index + 2}
              key={index}
              style={{ top: px(start), height: px(ROW_HEIGHT) }}
            >
              <span class="gutter" style={{ width: px(gutter) }}>
                {index + 1}
              </span>
              {across.getVirtualItems().map((item) => cell(index, item))}
            </div>
          ))}
        </div>
        {!rows.length && <p class="empty">No rows</p>}
      </div>
      {inspected && (
        <Inspector
          cell={rows[inspected.row][inspected.column]}
          column={columns[inspected.column]}
          onClose={() => setInspecting(false)}
        />
      )}
    </div>
  );
}
