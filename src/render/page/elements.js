// Helpers that build the page's elements. They use only text nodes and attributes, so no string is parsed as markup.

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
// Lets a name such as a path or a back end's spec wrap between its parts.
const breakable = (text) => text.split(/(?<=[:=/,])/).map((part, i) => [i > 0 && html("wbr", {}), part]);

function numberText(value) {
  const size = Math.abs(value);
  if (size >= 1e30) return "\u221e";
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return Number(value.toPrecision(3)).toExponential().replace("e+", "e");
  return value.toLocaleString("en", { maximumSignificantDigits: 4 });
}

// Draws a figure at its container's real width instead of scaling it, so that its text stays legible on a phone.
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
