// Draws the figures that have axes: charts, bars and heat maps.

const COLOURS = ["var(--good)", "var(--unsure)", "var(--faint)", "var(--ink)"];
const DASHES = ["none", "7 3", "2 3", "9 3 2 3", "13 5"];
const MARKERS = ["m-3,0a3,3 0 1 0 6,0a3,3 0 1 0-6,0", "m-3,-3h6v6h-6z", "m0,-4l4,4l-4,4l-4,-4z"];
const TRIANGLE = "m0,-7l7,12h-14z";

// A linear axis covers at least this share of its values' size, so that the last digits do not fill it.
const LEAST_SHARE = 0.05;

// Returns the ticks, and a function `at` that maps a value to a position from 0 to 1. Infinity (sent as 1e30) goes to
// the top end, and zero on a log axis to the bottom, where it gets a tick of its own.
function axis(values, isLog, mostTicks, leastSpan = 0) {
  const warp = isLog ? Math.log10 : (value) => value;
  const usable = values.filter((value) => Math.abs(value) < 1e30 && (!isLog || value > 0)).map(warp);
  let low = usable.reduce((a, b) => Math.min(a, b), usable[0] ?? 0);
  let high = usable.reduce((a, b) => Math.max(a, b), low);
  const areWhole = !isLog && !leastSpan && high > low && usable.every(Number.isInteger);
  if (values.some((value) => value >= 1e30)) high += (high - low) / 4 || 1;
  const span = isLog ? 0 : Math.max(leastSpan, LEAST_SHARE * Math.max(-low, high));
  if (high - low < span) {
    const start = (low + high - span) / 2;
    low = low > 0 ? Math.max(start, 0) : start;
    high = low + span;
  }
  if (low === high) [low, high] = [low - 1, high + 1];
  const rough = Math.max((high - low) / mostTicks, areWhole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = isLog ? Math.ceil(rough) : power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
  const hasZero = isLog && values.includes(0);
  const [first, last] = [Math.floor(low / step + 1e-9) - hasZero, Math.ceil(high / step - 1e-9)];
  const tickAt = (i) => (!isLog ? (first + i) * step : hasZero && i === 0 ? 0 : 10 ** ((first + i) * step));
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => tickAt(i));
  const at = (value) => (isLog && value <= 0 ? 0 : Math.min(1, Math.max(0, (warp(value) / step - first) / (last - first || 1))));
  return { at, ticks };
}

const zoneEntry = (zone) => [zone.name, svg("rect", { class: "zone", width: 26, height: 14 })];

function drawSeries(series, index, points, floor) {
  const colour = series.stands_out ? "var(--bad)" : COLOURS[index % COLOURS.length];
  if (series.style === "line") {
    const dashes = DASHES[index % DASHES.length];
    return svg("polyline", { points: points.join(" "), fill: "none", stroke: colour, "stroke-width": 2, "stroke-dasharray": dashes });
  }
  const gaps = points.slice(1).map(([x], i) => x - points[i][0]);
  const width = Math.max(1, Math.min(20, ...(series.style === "columns" ? gaps : [])) - 1);
  const marker = series.stands_out ? TRIANGLE : MARKERS[index % MARKERS.length];
  const outline = ([x, y]) =>
    series.style === "columns" ? `M${x - width / 2},${floor}V${Math.min(y, floor - 2)}h${width}V${floor}z` : `M${x},${y}${marker}`;
  return svg("g", { fill: colour }, points.map((point, i) => svg("path", { d: outline(point) }, tip(series.labels[i]))));
}

// `peers` are the figures that share this one's scale, and it is among them.
function chart(figure, peers) {
  const { series, zones } = figure;
  const all = peers.flatMap((peer) => peer.series);
  const draw = (width) => {
    const across = axis(all.flatMap((each) => each.x), figure.log_x, Math.min(8, width / 110));
    const marks = [...peers.flatMap((peer) => peer.zones).map((zone) => zone.high), ...(figure.from_zero ? [0] : [])];
    const up = axis([...all.flatMap((each) => each.y), ...marks], figure.log_y, 5, figure.least_span);
    const left = 32 + 7.5 * Math.max(...up.ticks.map((tick) => numberText(tick).length));
    const [right, top, floor] = [width - 22, 12, 222];
    const x = (value) => left + across.at(value) * (right - left);
    const y = (value) => floor - up.at(value) * (floor - top);
    return svg("svg", { width, height: floor + 42, role: "img", "aria-label": figure.title },
      zones.map((zone) => svg("rect", { class: "zone", x: left, width: right - left, y: y(zone.high), height: y(zone.low) - y(zone.high) })),
      up.ticks.map((tick) => [
        svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
        svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, numberText(tick)),
      ]),
      across.ticks.map((tick) => svg("text", { x: x(tick), y: floor + 18, "text-anchor": "middle" }, numberText(tick))),
      svg("text", { x: (left + right) / 2, y: floor + 37, "text-anchor": "middle" }, figure.x_label),
      svg("text", { transform: `translate(11,${(top + floor) / 2})rotate(-90)`, "text-anchor": "middle" }, figure.y_label),
      series.map((each, index) => drawSeries(each, index, each.x.map((value, i) => [x(value), y(each.y[i])]), floor)));
  };
  const sample = (each, index) => drawSeries({ ...each, labels: [] }, index, each.style === "line" ? [[0, 7], [26, 7]] : [[13, 8]], 14);
  const named = series.map((each, index) => [each.name, sample(each, index)]).filter(([name], index) => name && series[index].x.length > 0);
  return [legend([...named, ...zones.map(zoneEntry)]), atOwnWidth(draw)];
}

function bars(figure, peers) {
  const zonesOf = (each) => [...each.zones, ...each.bars.flatMap((bar) => bar.zones)];
  const values = peers.flatMap((peer) => [...peer.bars.flatMap((bar) => [bar.value, ...bar.interval]), ...zonesOf(peer).map((zone) => zone.high)]);
  // On a log scale the smallest bar still needs a length, and one of zero has none.
  const start = figure.log ? values.reduce((least, value) => (value > 0 ? Math.min(least, value / 2) : least), 0.1) : 0;
  const scale = axis([...values.filter((value) => !figure.log || value > 0), start], figure.log, figure.log ? 12 : 3, figure.least_span);
  const at = (value) => `${100 * scale.at(value)}%`;
  const span = (from, to) => ({ x: at(Math.min(from, to)), width: `${100 * Math.abs(scale.at(to) - scale.at(from))}%` });
  const track = ({ value, interval, stands_out, zones }) => {
    const fill = stands_out ? "var(--bad)" : "var(--good)";
    return svg("svg", { "aria-hidden": "true" },
      [...figure.zones, ...zones].map((zone) => svg("rect", { class: "zone", ...span(zone.low, zone.high), y: -2, height: 24 })),
      svg("line", { x1: at(0), x2: at(0), y1: -2, y2: 22, stroke: "var(--faint)" }),
      interval.length
        ? [svg("rect", { ...span(...interval), y: 9, height: 3, fill }), svg("circle", { cx: at(value), cy: 10.5, r: 5, fill })]
        : svg("rect", { ...span(0, value), y: 4, height: 12, fill }));
  };
  const marks = [scale.ticks[0], scale.ticks.at(-1)].map((tick, i) =>
    svg("text", { x: at(tick), y: 13, "text-anchor": i ? "end" : "start" }, numberText(tick)));
  const row = (bar) => [html("span", {}, breakable(bar.label)), track(bar), html("span", { class: bar.stands_out ? "stands-out" : undefined }, bar.text)];
  return [
    legend([...new Map(zonesOf(figure).map((zone) => [zone.name, zone])).values()].map(zoneEntry)),
    html("div", { class: peers.length > 1 ? "bars shared" : "bars" }, figure.bars.map(row), html("span", {}), svg("svg", {}, marks), html("span", { class: "faint" }, figure.unit)),
  ];
}

function heatMap(figure, peers) {
  const { rows, columns, cells } = figure;
  const most = peers.flatMap((peer) => peer.cells).reduce((a, b) => (b < 1e30 ? Math.max(a, b) : a), 0);
  const shade = (value) => ({ fill: value >= 1e30 ? "var(--ink)" : "var(--bad)", "fill-opacity": value && Math.min(1, 0.06 + 0.94 * Math.sqrt(value / most)) });
  const draw = (width) => {
    const room = (names) => 7 * Math.max(...names.map((name) => [...cut(name, 14)].length));
    const left = 26 + room(rows);
    const across = Math.min(44, (width - left - 26) / columns.length);
    const down = Math.min(rows.length > 1 ? across : 44, 32, 340 / rows.length) || 1;
    const [right, floor] = [left + across * columns.length, Math.max(down, 5) * rows.length];
    const isSlanted = columns.some((name) => !/^[\d-]+$/.test(name)) || (String(rows) === String(columns) && across < room(columns) + 12);
    const every = (names, size, needed) => names.map((name, i) => [cut(name, 14), i]).filter(([, i]) => i % Math.ceil(needed / size) === 0);
    const tall = floor / rows.length;
    const height = floor + (isSlanted ? room(columns) + 30 : 38);
    const cell = (value, i) => {
      const [row, column] = [Math.floor(i / columns.length), i % columns.length];
      const place = { x: left + column * across, y: row * tall, width: across, height: tall };
      return svg("rect", { ...place, ...shade(value) }, tip(`${rows[row]}, ${columns[column]}: ${numberText(value)}`));
    };
    const columnName = ([name, i]) => {
      const transform = `translate(${left + (i + 0.5) * across + (isSlanted ? 4 : 0)},${floor + (isSlanted ? 5 : 15)})rotate(${isSlanted ? -90 : 0})`;
      return svg("text", { transform, "text-anchor": isSlanted ? "end" : "middle" }, name);
    };
    return svg("svg", { width, height: height + 4, viewBox: `0 -4 ${width} ${height + 4}`, role: "img", "aria-label": figure.title },
      svg("rect", { x: left, width: right - left, height: floor, fill: "var(--panel)" }),
      svg("g", { "shape-rendering": "crispEdges" }, cells.map(cell)),
      rows.length > 1 && [
        every(rows, tall, 13).map(([name, i]) => svg("text", { x: left - 5, y: (i + 0.5) * tall + 4, "text-anchor": "end" }, name)),
        svg("text", { transform: `translate(11,${floor / 2})rotate(-90)`, "text-anchor": "middle" }, figure.y_label),
      ],
      every(columns, across, isSlanted ? 13 : room(columns) + 12).map(columnName),
      svg("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, figure.x_label));
  };
  const keys = [most / 100, most / 4, most].map(cells.every(Number.isInteger) ? Math.ceil : Number);
  const steps = [...new Set(most > 0 ? keys : []), ...(cells.some((value) => value >= 1e30) ? [1e30] : [])];
  const name = (value) => (value >= 1e30 ? "not finite" : numberText(Number(value.toPrecision(2))) + (value === most ? ` (${figure.unit})` : ""));
  return [legend(steps.map((value) => [name(value), svg("rect", { width: 26, height: 14, ...shade(value) })])), atOwnWidth(draw)];
}
