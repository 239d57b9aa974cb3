/** Follows a pointer that has gone down, and reports how far it has moved. */
export function drag(start: PointerEvent, onMove: (across: number, down: number) => void) {
  start.preventDefault();
  const handle = start.currentTarget as HTMLElement;
  handle.setPointerCapture(start.pointerId);
  handle.onpointermove = (move) =>
    onMove(move.clientX - start.clientX, move.clientY - start.clientY);
  handle.onlostpointercapture = () => (handle.onpointermove = null);
}
