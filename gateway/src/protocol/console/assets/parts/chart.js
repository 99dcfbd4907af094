// Lines over time, up to now. The pointer or the arrow keys read the values off.

import { fill, h, svg } from "../dom.js";
import { DATE_LOCALE } from "../format.js";
import { t } from "../i18n.js";
import { roundSteps } from "../scale.js";

const HEIGHT = 280;
const MARGIN = { top: 24, right: 28, bottom: 32, left: 64 };
const COLORS = 6;
const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const TICK_SIZES = [10 * MINUTE, 30 * MINUTE, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 5 * DAY, 10 * DAY, 30 * DAY, 90 * DAY];

/**
 * `series` are `{ name, points: [{ time, value, about }] }`, with a point for each `step` that has
 * data. `marks` are `{ time, label }`. Without a `top`, the scale fits the data.
 */
export function lineChart({ label, format, series, marks, start, step, top }, signal) {
  const points = series.flatMap(({ name, points }, at) => points.map((point) => ({ ...point, name, color: at % COLORS })));
  const times = [...new Set(points.map(({ time }) => time))].sort((a, b) => a - b);
  const [from, to] = [Math.min(start, times[0]), Date.now()];
  const levels = roundSteps(top ?? (Math.max(...points.map(({ value }) => value)) || 1), 4);

  const canvas = svg("svg", { height: HEIGHT, "aria-hidden": "true" });
  const cursor = svg("line.cursor", { y1: MARGIN.top, y2: HEIGHT - MARGIN.bottom });
  const readout = h("div.readout", { role: "status" });
  const plot = h("div.chart", { tabindex: 0, role: "group", "aria-label": t`${label} over time. The arrow keys read the values.` }, canvas, readout);
  const right = () => plot.clientWidth - MARGIN.right;
  const x = (time) => MARGIN.left + ((time - from) / (to - from)) * (right() - MARGIN.left);
  const y = (value) => MARGIN.top + (1 - value / levels.at(-1)) * (HEIGHT - MARGIN.top - MARGIN.bottom);

  function draw() {
    // A line breaks where a period had no data, since joining the ends would invent some.
    const path = (points) => points.map(({ time, value }, at) => `${time - points[at - 1]?.time <= step ? "L" : "M"}${x(time)} ${y(value)}`).join("");
    fill(canvas,
      levels.map((level) => [
        svg("line.level", { x1: MARGIN.left, x2: right(), y1: y(level), y2: y(level) }),
        svg("text", { x: MARGIN.left - 10, y: y(level) + 4, "text-anchor": "end" }, format(level)),
      ]),
      timeTicks(from, to, plot.clientWidth / 110).map(({ time, text }) => svg("text", { x: x(time), y: HEIGHT - 10, "text-anchor": "middle" }, text)),
      marks.filter(({ time }) => time >= from).map(({ time, label }) => svg("g.mark",
        svg("line", { x1: x(time), x2: x(time), y1: MARGIN.top - 4, y2: HEIGHT - MARGIN.bottom }),
        svg("text", { x: x(time), y: MARGIN.top - 9, "text-anchor": "middle" }, label))),
      cursor,
      series.map(({ points }, at) => svg("path", { "data-series": at % COLORS, d: path(points) })),
      points.map(({ time, value, color }) => svg("circle", { "data-series": color, cx: x(time), cy: y(value), r: 3.5 })),
      // Each line is named at its end, so that colour is not needed to tell them apart.
      series.map(({ name, points }) => svg("text", { x: x(points.at(-1).time) + 7, y: y(points.at(-1).value) + 4 }, name)));
  }

  let reading = times.length - 1;
  function read(at) {
    reading = Math.min(Math.max(at, 0), times.length - 1);
    const time = times[reading];
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(time));
    fill(readout,
      h("small", new Date(time).toLocaleString(DATE_LOCALE, { dateStyle: "medium", timeStyle: "short" })),
      points.filter((point) => point.time === time).map(({ name, color, value, about }) =>
        h("div.row", h("i.swatch", { "data-series": color }), name, h("strong", format(value)), h("span.faint", about))));
    readout.style.left = `${x(time) + (x(time) > plot.clientWidth / 2 ? -12 - readout.offsetWidth : 12)}px`;
  }

  plot.addEventListener("pointermove", ({ clientX }) => {
    const distances = times.map((time) => Math.abs(x(time) + plot.getBoundingClientRect().left - clientX));
    read(distances.indexOf(Math.min(...distances)));
  });
  plot.addEventListener("focus", () => read(reading));
  plot.addEventListener("keydown", ({ key }) => read(reading + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0)));
  const observer = new ResizeObserver(draw);
  observer.observe(plot);
  signal.addEventListener("abort", () => observer.disconnect());

  const legend = h("div.legend", series.map(({ name }, at) => h("span", h("i.swatch", { "data-series": at % COLORS }), name)));
  return { legend, plot };
}

/** At most about `most` round times, by the local clock. */
function timeTicks(from, to, most) {
  const size = TICK_SIZES.find((size) => (to - from) / size <= most) ?? TICK_SIZES.at(-1);
  const offset = new Date(to).getTimezoneOffset() * MINUTE;
  const style = size < DAY ? { hour: "2-digit", minute: "2-digit" } : { month: "short", day: "numeric" };
  const ticks = [];
  for (let time = Math.ceil((from - offset) / size) * size + offset; time <= to; time += size) {
    ticks.push({ time, text: new Date(time).toLocaleString(DATE_LOCALE, style) });
  }
  return ticks;
}
