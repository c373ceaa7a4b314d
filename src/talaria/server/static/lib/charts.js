// Bar charts built from HTML elements, so that they adapt to the width and the theme.
import { h, setChildren } from "./dom.js";

const createSwatch = (series) => h("i.swatch", { class: `series-${series % 8}` });
const sumValues = (values) => values.reduce((total, value) => total + value, 0);

function roundUpAxisMax(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

/**
 * `columns` are {label, values}, with a value for each of `series`. The pointer or the arrow keys select the column
 * that the legend shows.
 */
export function createColumnChart({ title, series, columns, format }) {
  const axisMax = roundUpAxisMax(Math.max(0, ...columns.map(({ values }) => sumValues(values))));
  const createSegment = (value, index) =>
    value > 0 && h("i", { class: `series-${index % 8}`, style: { height: `${(100 * value) / axisMax}%` } });
  const bars = columns.map(({ values }, index) =>
    h("div.column", { onpointerenter: () => selectColumn(index) }, values.map(createSegment)),
  );
  const legend = h("div.legend", { "aria-live": "polite" });
  let selectedIndex = columns.length - 1;
  function selectColumn(index) {
    bars[selectedIndex].classList.remove("current");
    selectedIndex = Math.max(0, Math.min(columns.length - 1, index));
    bars[selectedIndex].classList.add("current");
    const { label, values, note } = columns[selectedIndex];
    const legendEntries = series.map((name, index) =>
      h("span", createSwatch(index), name, h("b", format(values[index]))),
    );
    setChildren(legend, h("strong", label), legendEntries, note && h("span", note));
  }
  const onkeydown = ({ key }) => selectColumn(selectedIndex + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0));
  const plot = h("div.plot", { tabindex: 0, role: "img", "aria-label": title, onkeydown }, bars);
  const scale = h(
    "div.scale",
    [axisMax, axisMax / 2, 0].map((value) => h("span", format(value))),
  );
  const axisLabels = h("div.ends", h("span", columns[0].label), columns.length > 1 && h("span", columns.at(-1).label));
  selectColumn(selectedIndex);
  return h("figure.card.chart", scale, plot, axisLabels, legend);
}

export const createMeter = (share, kind = "series-0") =>
  h("div.meter", h("i", { class: kind, style: { width: `${Math.min(100, 100 * share)}%` } }));

/** `rows` are {label, share, value, note}. */
export function createBarList(rows) {
  const createBar = ({ label, share, value, note, kind }) =>
    h("li", h("span.clip", { title: label }, label), h("b", value), createMeter(share, kind), h("small.muted", note));
  return h("ul.card.bars", rows.map(createBar));
}
