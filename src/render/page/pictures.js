// Draws the figures that have no axes: galleries and diagrams.

// Outlines are always drawn on a picture or on black, so the light and dark themes use the same colours.
const PENS = [
  { stroke: "#56b4e9", "stroke-width": 1.5 },
  { stroke: "#fff", "stroke-width": 1.2, "stroke-dasharray": "3 3" },
  { stroke: "#ff8c1a", "stroke-width": 3.5 },
  { stroke: "#ff7be5", "stroke-width": 3.5, "stroke-dasharray": "5 3" },
];

function gallery(figure) {
  const outline = ({ kind, corners, label }) =>
    svg("polygon", { points: corners.join(" "), ...PENS[kind] }, tip(`${figure.legend[kind]}: ${label}`));
  // A matched pair gets one tag, and in a crowd only the boxes that differ get any. No tag covers another.
  const MOST_TAGS = 30;
  const tags = (outlines, [width, height]) => {
    const size = Math.max(width, height) / 28;
    const paired = outlines.length > 2 * MOST_TAGS ? -1 : outlines.some(({ kind }) => kind === 0) ? 0 : 1;
    const placed = [];
    const isFree = (a) => placed.every((b) => Math.abs(a.y - b.y) >= size || a.x >= b.end || b.x >= a.end);
    for (const { kind, corners, tag } of [...outlines].sort((a, b) => (b.kind > 1) - (a.kind > 1))) {
      if (!tag || (kind < 2 && kind !== paired) || placed.length === MOST_TAGS) continue;
      const [left, top] = [0, 1].map((axis) => Math.min(...corners.filter((_, i) => i % 2 === axis)));
      const length = 0.62 * size * tag.length;
      const x = Math.max(Math.min(left, width - length), 0);
      const rows = [-0.25, 1, 2.2].map((row) => Math.min(Math.max(top + row * size, size), height));
      const place = rows.map((y) => ({ x, y, end: x + length, kind, tag })).find(isFree);
      if (place) placed.push(place);
    }
    return placed.map(({ x, y, kind, tag }) => {
      const ink = `fill:${PENS[kind].stroke};stroke:#000;stroke-width:${size / 5}px;font-size:${size}px`;
      return svg("text", { x, y, style: `${ink};paint-order:stroke;pointer-events:none` }, tag);
    });
  };
  const scene = ({ caption, picture, size: [width, height], outlines }) =>
    html("figure", {},
      svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": caption },
        picture && svg("image", { href: `data:image/jpeg;base64,${picture}`, width, height }),
        outlines.map(outline), tags(outlines, [width, height])),
      html("figcaption", {}, caption));
  const sample = (kind) => svg("line", { x1: 2, x2: 24, y1: 7, y2: 7, ...PENS[kind] });
  const isSmall = figure.scenes.every((each) => Math.max(...each.size) <= 200);
  const groups = [];
  for (const each of figure.scenes) {
    if (each.is_beside_last && groups.length > 0) groups.at(-1).push(each);
    else groups.push([each]);
  }
  const style = `--beside:${Math.max(1, ...groups.map((group) => group.length))}`;
  return [
    legend(figure.legend.map((name, kind) => [name, sample(kind), "swatch"])),
    html("div", { class: isSmall ? "scenes small" : "scenes", style }, groups.map((group) => html("div", {}, group.map(scene)))),
  ];
}

// The browser lays out the nodes, one row for each depth in the graph. The arrows are then drawn to where they landed.
function diagram({ nodes }) {
  const depths = [];
  for (const { inputs } of nodes) depths.push(Math.max(-1, ...inputs.map((input) => depths[input] ?? -1)) + 1);
  const boxes = nodes.map((node) => html("div", { class: node.stands_out ? "node stands-out" : "node" }, node.label));
  const steps = [...new Set(depths)].sort((a, b) => a - b);
  const arrows = svg("svg", { "aria-hidden": "true" });
  const whole = html("div", { class: "diagram" }, arrows,
    steps.map((step) => html("div", { class: "step" }, boxes.filter((_, i) => depths[i] === step))));
  const arrow = (from, to) => {
    const [origin, a, b] = [whole, boxes[from], boxes[to]].map((element) => element.getBoundingClientRect());
    const [x1, y1, x2, y2] = [a.x + a.width / 2 - origin.x, a.bottom - origin.y, b.x + b.width / 2 - origin.x, b.top - origin.y];
    const swerve = depths[to] - depths[from] > 1 ? Math.min(260, origin.width / 1.7) : 0;
    const d = `M${x1},${y1}C${x1 + swerve},${y1 + 12} ${x2 + swerve},${y2 - 14} ${x2},${y2}m-4,-6l4,6l4,-6`;
    return svg("path", { d, fill: "none", stroke: "var(--faint)", "stroke-width": 1.5 });
  };
  new ResizeObserver(() => arrows.replaceChildren(...nodes.flatMap((node, to) => node.inputs.map((from) => arrow(from, to))))).observe(whole);
  return whole;
}
