// Draws one figure day by day. The pointer or the arrow keys pick a day, whose values it spells out.

import { element } from "../dom.js";

export const dayName = (day) =>
  new Date(day).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });

/**
 * `marks(day)` gives a day's values, each with its colour's class and its name. They are stacked
 * as a bar, or with `asDots` each is a dot at its own height. `format` words a value.
 */
export function plot({ title, headline, remark, days, marks, format, asDots, isCount }) {
  const columns = days.map((day) => ({ day: day.day, values: marks(day).filter((mark) => mark.value) }));
  const heights = columns.map(({ values }) =>
    values.reduce((most, { value }) => (asDots ? Math.max(most, value) : most + value), 0),
  );
  const top = roundedUp(Math.max(...heights), isCount);
  const nodes = columns.map(({ values }) =>
    element("div", {}, ...values.map(({ value, colour }) => {
      const mark = element("span", { className: colour });
      mark.style[asDots ? "bottom" : "height"] = `${(100 * value) / top}%`;
      return mark;
    })),
  );
  const area = element(
    "div",
    { className: `area ${asDots ? "dots" : "bars"}`, tabIndex: 0, role: "slider" },
    ...nodes,
  );
  Object.assign(area, { ariaLabel: `${title} by day`, ariaValueMin: 1, ariaValueMax: days.length });
  const readout = element("p", { className: "readout" }, remark);
  let picked = days.length - 1;

  function describe() {
    const { day, values } = columns[picked];
    const parts = values.map(({ value, name }) => [format(value), name].filter(Boolean).join(" "));
    area.ariaValueNow = picked + 1;
    return (area.ariaValueText = `${dayName(day)}: ${parts.join(", ") || "none"}`);
  }
  function pick(number) {
    leave();
    picked = Math.min(Math.max(number, 0), days.length - 1);
    nodes[picked].className = "picked";
    readout.textContent = describe();
  }
  function leave() {
    nodes[picked].className = "";
    readout.textContent = remark;
  }
  describe();
  area.onfocus = () => pick(picked);
  area.onblur = leave;
  area.onpointerleave = () => area === document.activeElement || leave();
  area.onpointermove = area.onpointerdown = ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    pick(Math.floor((days.length * (clientX - left)) / width));
  };
  area.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step) return;
    event.preventDefault();
    pick(picked + step);
  };
  const labels = (className, ...texts) =>
    element("div", { className, ariaHidden: true }, ...texts.map((text) => element("span", {}, text)));
  return element(
    "section",
    { className: "plot", ariaLabel: title },
    element("h2", {}, title),
    element("p", { className: "headline" }, headline),
    readout,
    labels("scale", ...(Math.max(...heights) ? [top, top / 2, 0].map(format) : [])),
    area,
    labels("dates", dayName(days[0].day), dayName(days.at(-1).day)),
  );
}

/** The next round number, whose half is round too. */
function roundedUp(most, isCount) {
  const power = 10 ** Math.floor(Math.log10(most || 1));
  const round = [1, 2, 3, 4, 6, 8, 10].map((step) => step * power);
  return round.find((value) => value >= most && !(isCount && value % 2));
}
