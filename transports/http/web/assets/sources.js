// Shows the passages that a turn retrieved, as plain text in a fold.

import { element, icon } from "./dom.js";

export function sourcesFold(sources) {
  const label = sources.length === 1 ? "1 source" : `${sources.length} sources`;
  const list = element("ol", {});
  // Most folds are never opened, and a long conversation has thousands of passages.
  const ontoggle = () => list.firstChild || list.append(...sources.map(passage));
  const summary = element("summary", {}, label, icon("chevron"));
  return element("details", { className: "sources", ontoggle }, summary, list);
}

function passage({ file, location, text }) {
  const place = element(
    "span",
    { className: "place" },
    element("bdi", { className: "file" }, file),
    location && " ",
    location && element("bdi", {}, location),
  );
  const summary = element("summary", {}, icon("file"), place, icon("chevron"));
  const quote = element("blockquote", { className: "verbatim", dir: "auto" }, text);
  return element("li", {}, element("details", {}, summary, quote));
}
