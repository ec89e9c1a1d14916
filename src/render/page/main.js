// Lays out the page: first the verdict, then the findings and advice, the figures and tables, and how the job was run.

const SHAPES = { chart, bars, heat_map: heatMap, gallery, diagram };
const SIGNS = { match: "\u2713", inconclusive: "?", error: "!", mismatch: "\u2717" };
const SEVERITY = [null, ...Object.keys(SIGNS)];

const badge = (verdict) => verdict && html("span", { class: `verdict ${verdict}` }, `${SIGNS[verdict]} ${verdict.toUpperCase()}`);

function facts(list, kind) {
  const runs = [];
  for (const { label, text } of list) {
    if (label !== runs.at(-1)?.label) runs.push({ label, texts: [] });
    runs.at(-1).texts.push(html("div", {}, text));
  }
  const folded = (texts) => [texts.slice(0, 2), html("details", {}, html("summary", {}, "More"), texts.slice(2))];
  const entry = ({ label, texts }) => [html("dt", {}, label), html("dd", {}, texts.length > 4 ? folded(texts) : texts)];
  return runs.length > 0 && html("dl", { class: kind }, runs.map(entry));
}

function figureOf(figure) {
  const isWide = figure.shape === "gallery" || figure.series?.some((each) => each.style === "points" && each.x.length > 100);
  return html("figure", { class: isWide ? `${figure.shape}-figure wide` : `${figure.shape}-figure` },
    html("figcaption", {}, html("h3", {}, figure.title), html("p", { class: "faint" }, figure.caption)),
    SHAPES[figure.shape](figure));
}

function sectionOf(section, summary, isAlone) {
  const isNote = (fact) => fact.label === "Note";
  const heading = !isAlone
    ? html("h2", {}, badge(section.verdict), section.title)
    : section.title !== summary && html("p", { class: "faint" }, section.title);
  return html("section", {}, heading,
    facts(section.facts.filter((fact) => !isNote(fact) && fact.text !== summary), "findings"),
    section.figures.length > 0 && html("div", { class: "figures" }, section.figures.map(figureOf)),
    section.tables.map(table),
    facts(section.facts.filter(isNote)));
}

const result = JSON.parse(document.getElementById("result").textContent);
const worstFirst = [...result.sections].sort((a, b) => SEVERITY.indexOf(b.verdict) - SEVERITY.indexOf(a.verdict));
document.querySelector("main").replaceChildren(
  html("header", {}, html("p", { class: "faint" }, `twinrun ${result.job}`), html("h1", {}, badge(result.verdict), result.summary)),
  ...worstFirst.map((section) => sectionOf(section, result.summary, worstFirst.length === 1)),
  html("footer", {}, html("h2", {}, "How this was run"), facts(result.provenance)));
