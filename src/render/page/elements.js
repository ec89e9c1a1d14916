// Everything on the page is made here, from text nodes and attributes: no string is ever read as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const tip = (text) => text && svg("title", {}, text);
const cut = (text, most) => ([...text].length > most ? [...text].slice(0, most - 1).join("") + "\u2026" : text);

function numberText(value) {
  const size = Math.abs(value);
  if (size >= 1e30) return "\u221e";
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return Number(value.toPrecision(3)).toExponential().replace("e+", "e");
  return value.toLocaleString("en", { maximumSignificantDigits: 4 });
}

// Drawn at its real width, so that its text is as large on a phone as on a desk.
function atOwnWidth(draw) {
  const holder = html("div", {});
  let drawn = 0;
  const redraw = () => {
    if (holder.clientWidth > 0 && holder.clientWidth !== drawn) holder.replaceChildren(draw((drawn = holder.clientWidth)));
  };
  queueMicrotask(redraw);
  addEventListener("resize", redraw);
  return holder;
}

function legend(entries) {
  const entry = ([name, sample, kind]) => html("span", {}, svg("svg", { width: 26, height: 14, class: kind }, sample), name);
  return html("div", { class: "legend" }, entries.map(entry));
}
