// The plots by day, and the table that compares the agent's editions.

import { byId, element } from "../dom.js";
import { counted, dollars, elapsed, moment } from "../wording.js";
import { watcher } from "./api.js";
import { emptyState } from "./labels.js";
import { plot } from "./plot.js";

const DAY_MS = 86_400_000;
const COLOURS = 5;
const NONE = "–";
/** A difference between editions is shown only if each has so many runs or ratings behind it. */
const ENOUGH = 20;

const number = (count) => count.toLocaleString("en");
const percent = (share) => share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });
const rated = ({ up, down }) => up + down;
const runs = (figures) => figures.runs;

/** Each has its heading, its value, its wording, what it rests on, and whether more is better. */
const MEASURES = [
  ["Failed", (f) => (f.runs ? f.failures / f.runs : null), percent, runs, false],
  ["Cost per run", (f) => (f.runs && f.cost_usd ? f.cost_usd / f.runs : null), dollars, runs, false],
  ["First text", (f) => f.first_text_ms, elapsed, runs, false],
  ["Thumbs up", (f) => (rated(f) ? f.up / rated(f) : null), percent, rated, true],
];

/** Gives the function that shows the overview or brings it up to date. */
export function overview({ period }) {
  byId("period").value = period ?? "";
  const days = (byId("period").value ||= "30");
  const since = new Date(Date.now() - (days - 1) * DAY_MS).toJSON().slice(0, 10);
  const read = watcher("overview", { since });
  const node = element("div", { className: "overview" });
  byId("content").replaceChildren(node);
  return async () => {
    // Drawing it again would take the day that they have picked from under the reader.
    const figures = !node.contains(document.activeElement) && (await read());
    if (!figures) return;
    const empty = emptyState("No runs in this period", "Write to the agent, and the plots begin.");
    node.replaceChildren(...(figures.editions.length ? drawn(figures) : [empty]));
  };
}

function drawn({ total, days, editions }) {
  const newestFirst = editions.toReversed();
  const colourOf = (id) => `edition-${Math.min(newestFirst.findIndex((e) => e.id === id), COLOURS)}`;
  const byEdition = (field) => (day) =>
    editions.filter(({ id }) => day.editions[id]).map(({ id }) => ({
      value: day.editions[id][field],
      colour: colourOf(id),
      name: editions.length > 1 && `(${id || "earlier"})`,
    }));
  const [failed, cost, firstText, liked] = MEASURES.map(([, of, format]) => of(total) !== null && format(of(total)));
  const plots = [
    {
      title: "Runs",
      headline: number(total.runs),
      remark: `In ${counted(editions.length, "edition")} of the agent`,
      marks: byEdition("runs"),
    },
    {
      title: "Failures",
      headline: number(total.failures),
      remark: failed ? `${failed} of runs` : "",
      marks: byEdition("failures"),
    },
    {
      title: "Cost",
      headline: cost ? dollars(total.cost_usd) : NONE,
      remark: cost ? `${cost} for a run` : "No model with a known price was used",
      marks: byEdition("cost_usd"),
      format: dollars,
    },
    {
      title: "Time to first text",
      headline: firstText || NONE,
      remark: firstText ? `The median. 95% began within ${elapsed(total.first_text_p95_ms)}` : "",
      marks: byEdition("first_text_ms"),
      format: elapsed,
      asDots: true,
    },
    {
      title: "Ratings",
      headline: liked ? `${liked} up` : NONE,
      remark: liked ? `${number(total.up)} up, ${number(total.down)} down` : "Nobody has rated a reply",
      marks: (day) => ["down", "up"].map((name) => ({ value: day.total[name], colour: `rated-${name}`, name })),
    },
  ].map((each) => plot({ days, format: number, isCount: !each.format, ...each }));
  return [element("div", { className: "plots" }, ...plots), comparison(newestFirst, colourOf)];
}

function comparison(editions, colourOf) {
  const headings = ["Edition", "Runs", ...MEASURES.map(([heading]) => heading)];
  const rows = editions.map(({ id, model, first_at, is_current, total }, place) => {
    const about = [model, first_at && `from ${moment(first_at)}`].filter(Boolean).join(" · ");
    const name = element(
      "th",
      { scope: "row" },
      element("span", { className: `swatch ${colourOf(id)}` }),
      element("code", {}, id || "earlier"),
      is_current && element("span", { className: "status is-running" }, "live"),
      element("small", {}, about),
    );
    const cells = MEASURES.map((measure) => cell(measure, total, editions[place + 1]?.total));
    cells.unshift(element("td", {}, number(total.runs)));
    for (const [column, node] of cells.entries()) node.dataset.heading = headings[column + 1];
    return element("tr", {}, name, ...cells);
  });
  return element(
    "section",
    { className: "editions" },
    element("h2", {}, "Editions"),
    element("p", {}, `A change of prompt, model or tools makes a new one. Each is compared with the one below it, once both have ${ENOUGH} runs or ratings.`),
    element(
      "table",
      {},
      element("thead", {}, element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)))),
      element("tbody", {}, ...rows),
    ),
  );
}

function cell([, of, format, basis, isMoreBetter], figures, earlier) {
  const [value, before] = [of(figures), earlier ? of(earlier) : null];
  const node = element("td", {}, value === null ? NONE : format(value));
  if (value === null || before === null || Math.min(basis(figures), basis(earlier)) < ENOUGH) return node;
  const isShare = format === percent;
  const change = isShare ? value - before : value / before - 1;
  if (Math.abs(change) < (isShare ? 0.005 : 0.06)) return node; // Times are known to within 3%.
  const size = isShare ? `${Math.abs(100 * change).toFixed(1)} points` : `${Math.abs(100 * change).toFixed()}%`;
  const verdict = change > 0 === isMoreBetter ? "better" : "worse";
  node.append(element("small", { className: verdict }, `${size} ${verdict}`));
  return node;
}
