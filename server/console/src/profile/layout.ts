// Places a plan's steps: the result at the top, and each step above its inputs.

import { hierarchy, tree } from "d3-hierarchy";
import type { Step } from "./plan";

export const BOX = { width: 272, height: 52 };
const GAP = { across: 20, down: 20 };
const MARGIN = 16;

export function layOut(root: Step) {
  const arrange = tree<Step>()
    .nodeSize([BOX.width + GAP.across, BOX.height + GAP.down])
    .separation(() => 1);
  const placed = arrange(hierarchy(root, (step) => step.inputs));
  const nodes = placed.descendants();
  const leftmost = Math.min(...nodes.map(({ x }) => x));
  for (const node of nodes) [node.x, node.y] = [node.x - leftmost + MARGIN, node.y + MARGIN];
  const edges = placed.links().map(({ source, target }) => {
    const [from, to, middle] = [
      source.x + BOX.width / 2,
      target.x + BOX.width / 2,
      target.y - GAP.down / 2,
    ];
    return {
      path: `M${from},${source.y + BOX.height}V${middle}H${to}V${target.y}`,
      rows: target.data.rows ?? 0,
    };
  });
  return {
    boxes: nodes.map(({ x, y, data }) => ({ left: x, top: y, step: data })),
    edges,
    width: Math.max(...nodes.map(({ x }) => x)) + BOX.width + MARGIN,
    height: Math.max(...nodes.map(({ y }) => y)) + BOX.height + MARGIN,
  };
}
