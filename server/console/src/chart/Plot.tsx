// A canvas that fills its place, with a legend and the values under the pointer.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { isDark } from "../shell/theme";
import { colourOf, numberWriter, optionsFor, type Drawing } from "./drawing";
import "./chart.css";

const writeValue = numberWriter({ maximumSignificantDigits: 12 });

interface Pointer {
  at: number;
  left: number;
  isPastMiddle: boolean;
}

export function Plot({ drawing, label }: { drawing: Drawing; label: string }) {
  const { shape, axis, xs, labels, series, format = writeValue } = drawing;
  const [frame, plot, newest] = [
    useRef<HTMLDivElement>(null),
    useRef<uPlot>(null),
    useRef(drawing),
  ];
  const [pointer, setPointer] = useState<Pointer>();
  const data = [xs, ...series.map(({ values }) => values)] as uPlot.AlignedData;
  newest.current = drawing;

  useLayoutEffect(() => {
    const element = frame.current!;
    const size = () => ({ width: element.clientWidth, height: element.clientHeight });
    function setCursor({ cursor: { idx, left = 0 }, over }: uPlot) {
      setPointer(
        idx == null
          ? undefined
          : { at: idx, left: left + over.offsetLeft, isPastMiddle: left > over.clientWidth / 2 },
      );
    }
    const options = {
      ...optionsFor(() => newest.current, isDark.value),
      ...size(),
      hooks: { setCursor: [setCursor] },
    };
    const made = (plot.current = new uPlot(options, data, element));
    const observer = new ResizeObserver(() => made.setSize(size()));
    observer.observe(element);
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [shape, axis, series.length, isDark.value]);
  useLayoutEffect(() => plot.current!.setData(data), [drawing]);

  const swatch = (at: number) => <i style={{ background: colourOf(at, isDark.value) }} />;
  return (
    <div class="column plot">
      <div class="canvas" role="img" aria-label={label} ref={frame} />
      {pointer && pointer.at < xs.length && (
        <div
          class={pointer.isPastMiddle ? "tip before" : "tip"}
          role="tooltip"
          style={{ left: `${pointer.left}px` }}
        >
          <b class="clip">{labels[pointer.at]}</b>
          {series.map(
            ({ name, values }, at) =>
              values[pointer.at] != null && (
                <div>
                  {swatch(at)}
                  <span class="clip spacer">{name}</span>
                  <b>{format(values[pointer.at]!)}</b>
                </div>
              ),
          )}
        </div>
      )}
      <ul class="legend">
        {series.map(({ name }, at) => (
          <li>
            {swatch(at)}
            <span class="clip">{name}</span>
          </li>
        ))}
      </ul>
    </div>
  );
}
