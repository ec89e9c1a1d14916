// A table that can be sorted, searched and filtered. Only the current page of rows is in the DOM.

const PAGE_ROWS = 50;
const FEW_ROWS = 12;
const MOST_CHOICES = 24;
const FLAGGED = /^(FAILED|XPASSED|MADE|BROKE|MISMATCH|INCONCLUSIVE|WRONG|ERROR)\b/;
const UNITS = { "\u00b5s": 1e-6, ms: 1e-3, KB: 1e3, MB: 1e6, GB: 1e9, TB: 1e12 };
const collator = new Intl.Collator("en", { numeric: true });

// Reads a number for sorting from a cell such as "1,200 x", "3e-05" or "2 ms". Returns NaN for other text.
function amountIn(text) {
  const found = /^([-+]?\d[\d,]*\.?\d*(?:e[-+]?\d+)?|inf)(?:%|x|$| (\S*))/.exec(text);
  if (!found) return NaN;
  return found[1] === "inf" ? Infinity : Number(found[1].replaceAll(",", "")) * (Object.hasOwn(UNITS, found[2]) ? UNITS[found[2]] : 1);
}

function compareCells(a, b) {
  const [x, y] = [amountIn(a), amountIn(b)];
  if (Number.isNaN(x) !== Number.isNaN(y)) return Number.isNaN(x) ? -1 : 1;
  return x - y || collator.compare(a, b);
}

function tableRow(cells, detail) {
  const kindOf = (text) => (text.length > 32 ? "long" : "short") + (FLAGGED.test(text) ? " flagged" : "");
  const row = html("tr", {}, cells.map((text) => html("td", { class: kindOf(text) }, text)));
  if (!detail) return row;
  const opened = html("tr", {}, html("td", { colspan: cells.length }, html("pre", {}, detail)));
  const toggle = ({ currentTarget }) => {
    currentTarget.setAttribute("aria-expanded", !opened.isConnected);
    if (opened.isConnected) opened.remove();
    else row.after(opened);
  };
  row.firstChild.replaceChildren(html("button", { "aria-expanded": "false", click: toggle }, cells[0]));
  return row;
}

function table({ title, columns, rows, details }) {
  const state = { search: "", choices: new Map(), column: null, direction: 1, page: 0 };
  const body = html("tbody", {});
  const count = html("span", { role: "status" });
  const turn = (name, step) => html("button", { click: () => update({ page: state.page + step }) }, name);
  const [previous, next] = [turn("Previous", -1), turn("Next", 1)];

  function update(change) {
    Object.assign(state, { page: 0 }, change);
    const fits = (i) =>
      [...state.choices].every(([column, text]) => text === undefined || rows[i][column] === text) &&
      [...rows[i], details[i] ?? ""].some((text) => text.toLowerCase().includes(state.search));
    const shown = [...rows.keys()].filter(fits);
    if (state.column !== null) shown.sort((a, b) => state.direction * compareCells(rows[a][state.column] ?? "", rows[b][state.column] ?? ""));
    const [first, end] = [state.page * PAGE_ROWS, Math.min(shown.length, (state.page + 1) * PAGE_ROWS)];
    body.replaceChildren(...shown.slice(first, end).map((i) => tableRow(rows[i], details[i])));
    count.textContent = shown.length ? `${first + 1} to ${end} of ${shown.length.toLocaleString("en")}` : "No row fits";
    previous.disabled = first === 0;
    next.disabled = end === shown.length;
    heads.forEach((head, column) =>
      head.setAttribute("aria-sort", column !== state.column ? "none" : state.direction > 0 ? "ascending" : "descending"));
  }

  function chooser(name, column) {
    const texts = [...new Set(rows.map((row) => row[column] ?? ""))];
    if (texts.length < 2 || texts.length > Math.min(MOST_CHOICES, rows.length / 2) || texts.some((text) => amountIn(text) > 0)) return null;
    const change = ({ target }) => update({ choices: state.choices.set(column, texts[target.selectedIndex - 1]) });
    const options = ["all", ...texts.sort(compareCells)].map((text) => html("option", {}, text));
    return html("div", {}, html("select", { "aria-label": `Filter by ${name}`, change }, options));
  }

  const isLong = rows.length > FEW_ROWS;
  const sortBy = (column) => () => update({ column, direction: column === state.column ? -state.direction : 1 });
  const heads = columns.map((name, column) =>
    html("th", { scope: "col", class: name.length > 24 ? "long" : undefined }, name && html("button", { click: sortBy(column) }, breakable(name)), isLong && chooser(name, column)));
  const input = ({ target }) => update({ search: target.value.toLowerCase() });
  const search = html("input", { type: "search", placeholder: "Search", "aria-label": `Search ${title}`, input });
  update({});
  return html("div", { class: "table" },
    title && html("h3", {}, title),
    isLong && html("div", { class: "tools" }, search, rows.length > PAGE_ROWS && [previous, next], count),
    html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, heads)), body)));
}
