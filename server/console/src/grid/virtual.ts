// TanStack Virtual, as a hook: which rows or columns are in sight.

import {
  Virtualizer,
  elementScroll,
  observeElementOffset,
  observeElementRect,
  type VirtualizerOptions,
} from "@tanstack/virtual-core";
import type { RefObject } from "preact";
import { useLayoutEffect, useReducer, useState } from "preact/hooks";

type Options = Partial<VirtualizerOptions<HTMLDivElement, Element>> & {
  count: number;
  estimateSize: (index: number) => number;
};

export function useVirtual(scroller: RefObject<HTMLDivElement | null>, own: Options) {
  const [, redraw] = useReducer<number, void>((count) => count + 1, 0);
  const options = {
    getScrollElement: () => scroller.current,
    scrollToFn: elementScroll,
    observeElementOffset,
    observeElementRect,
    onChange: () => redraw(),
    ...own,
  };
  const [virtualizer] = useState(() => new Virtualizer<HTMLDivElement, Element>(options));
  virtualizer.setOptions(options);
  useLayoutEffect(() => virtualizer._didMount(), []);
  useLayoutEffect(() => virtualizer._willUpdate());
  return virtualizer;
}
