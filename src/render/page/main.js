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
  const sharesScale = (other) => other === figure || (figure.scale && other.scale === figure.scale && other.shape === figure.shape);
  const peers = result.sections.flatMap((section) => section.figures).filter(sharesScale);
  return html("figure", { class: `${figure.shape}-figure${isWide ? " wide" : ""}${figure.is_neutral ? " neutral" : ""}` },
    html("figcaption", {}, html("h3", {}, figure.title), html("p", { class: "faint" }, figure.caption)),
    SHAPES[figure.shape](figure, peers));
}

// The first section goes on from the page's own heading if it is the only one, or if it says the same.
function sectionOf(section, summary, isUnderHeading) {
  const isNote = (fact) => fact.label === "Note";
  const heading = !isUnderHeading
    ? html("h2", {}, badge(section.verdict), section.title)
    : section.title !== summary && html("p", { class: "faint" }, section.title);
  // Among other findings the heading's own is kept, or the list would have only those that pass.
  const findings = section.facts.filter((fact) => !isNote(fact));
  const repeats = (fact) => fact.text === summary && (findings.length === 1 || fact.label === "Error");
  return html("section", {}, heading,
    facts(findings.filter((fact) => !repeats(fact)), "findings"),
    section.tables.filter((each) => each.leads).map(table),
    section.figures.length > 0 && html("div", { class: "figures" }, section.figures.map(figureOf)),
    section.tables.filter((each) => !each.leads).map(table),
    facts(section.facts.filter(isNote)));
}

const result = JSON.parse(document.getElementById("result").textContent);
const isAnswer = (section) => section.title === result.summary && section.verdict === result.verdict;
const ordered = [...result.sections].sort((a, b) => isAnswer(b) - isAnswer(a) || SEVERITY.indexOf(b.verdict) - SEVERITY.indexOf(a.verdict));
const goesOn = (section, place) => ordered.length === 1 || (place === 0 && isAnswer(section));
document.querySelector("main").replaceChildren(
  html("header", {}, html("p", { class: "faint" }, `twinrun ${result.job}`), html("h1", {}, badge(result.verdict), result.summary)),
  ...ordered.map((section, place) => sectionOf(section, result.summary, goesOn(section, place))),
  html("footer", {}, html("h2", {}, "How this was run"), facts(result.provenance)));
