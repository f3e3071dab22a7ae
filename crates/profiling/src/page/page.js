"use strict";
// Draws the profile page from the JSON that `mod.rs` puts in it: a `title`, the `report` (see `report.rs`), and
// the Chrome trace `events` of one typical run (see `chrome.rs`).
//
// Every element that stands for a layer has the layer's id as `data-id`, and a click on one selects that layer.
// Names come from the model, so they only ever enter the page as text nodes and attribute values.

const byId = (id) => document.getElementById(id);
const { title, report, events } = JSON.parse(byId("data").textContent);
report.layers.forEach((layer, index) => (layer.position = index + 1));
const layersById = new Map(report.layers.map((layer) => [layer.id, layer]));

// Elements and text

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("roofline").namespaceURI, tag), attributes, children);

const milliseconds = (value) => `${value.toFixed(value < 10 ? 3 : 1)} ms`;
const percent = (fraction, digits = 0) => (fraction === null ? "–" : `${(100 * fraction).toFixed(digits)}%`);
const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);

// Colours: the slowest operators each get one, and all others share grey.

const PALETTE = ["#3b73d9", "#d9772b", "#2a9670", "#9459c9", "#cf4f6b", "#2795ad", "#9a8a22"];
const GREY = "#7d8697";
const slowestOperators = [...new Set(report.operators.map(({ op }) => op))].slice(0, PALETTE.length);
// Fused layers, such as "Conv+Add", count under the first.
const firstOperator = (op) => op?.split("+")[0];
const colourOf = (op) => PALETTE[slowestOperators.indexOf(firstOperator(op))] ?? GREY;
const swatch = (op) => html("span", { class: "swatch", style: `background: ${colourOf(op)}` });

// The headline figures

function drawFigure(name, value, detail) {
  const note = (text) => html("p", { class: "muted" }, text);
  byId("figures").append(html("div", {}, note(name), html("strong", {}, value), note(detail)));
}

// The mean of the layers' fractions of the ceiling, weighted by their time. Null if no ceiling is known.
function meanCeilingFraction() {
  const rated = report.layers.filter((layer) => layer.ceiling_fraction !== null);
  if (rated.length === 0) return null;
  return sum(rated, (layer) => layer.ceiling_fraction * layer.share) / sum(rated, (layer) => layer.share);
}

function drawFigures() {
  // A profile without runs makes both ratios NaN, which `|| 0` replaces.
  const layersShare = report.layers_ms / report.run_ms || 0;
  drawFigure("Run", milliseconds(report.run_ms), `median of ${report.runs}; layers take ${percent(layersShare)}`);

  const flops = sum(report.layers, (layer) => layer.flops * layer.calls);
  const gflops = flops / report.run_ms / 1e6 || 0;
  const work = `${(flops / 1e9).toPrecision(3)} GFLOP in ${layersById.size} layers`;
  drawFigure("Arithmetic", `${gflops.toFixed(1)} GFLOP/s`, work);

  drawFigure("Of the ceiling", percent(meanCeilingFraction()), "weighted by each layer's time");

  const { load_ms, plan_ms, bind_ms } = report.startup;
  const phases = `load ${load_ms.toFixed(1)}, plan ${plan_ms.toFixed(1)}, bind ${bind_ms.toFixed(1)}`;
  drawFigure("Start-up", milliseconds(load_ms + plan_ms + bind_ms), phases);
}

// The timeline. A trace event has its start in `ts` and its length in `dur`, in microseconds, and its track in
// `tid`.

const run = events.find((event) => event.cat === "run");
const namesTrack = (event) => event.ph === "M";
const isBar = (event) => event.ph === "X";
const shareOfRun = (microseconds) => `${(100 * microseconds) / run.dur}%`;

// A bar that takes less of the visible width than this has no room for a label.
const MIN_LABELLED_WIDTH = 0.035;
const MAX_VISIBLE_TICKS = 12;

function timelineBar({ name, ts, dur, args }, zoom) {
  const op = layersById.get(args.id)?.op;
  const style = `left: ${shareOfRun(ts - run.ts)}; width: ${shareOfRun(dur)}; background: ${colourOf(op)}`;
  const hasRoom = (dur * zoom) / run.dur > MIN_LABELLED_WIDTH;
  const label = hasRoom ? (firstOperator(op) ?? name) : "";
  const tooltip = `${name}\n${milliseconds(dur / 1e3)}`;
  return html("div", { class: "span", style, title: tooltip, "data-id": args.id ?? "" }, label);
}

// Ticks are 1, 2 or 5 times a power of ten apart.
function timeAxis(zoom) {
  const leastStep = run.dur / zoom / MAX_VISIBLE_TICKS;
  const powerOfTen = 10 ** Math.floor(Math.log10(leastStep));
  const step = [1, 2, 5, 10].map((factor) => factor * powerOfTen).find((round) => round >= leastStep);
  const axis = html("div", { class: "track axis" });
  for (let at = 0; at < run.dur; at += step) {
    // Rounding hides the error that adding up the steps leaves.
    const ms = Number((at / 1e3).toPrecision(6));
    axis.append(html("div", { style: `left: ${shareOfRun(at)}` }, `${ms} ms`));
  }
  return axis;
}

function drawTimeline() {
  if (!run) return;
  const zoom = 2 ** byId("zoom").value;
  // The time axis is the first track, and has no name.
  byId("track-names").replaceChildren(html("div", {}));
  byId("tracks").replaceChildren(timeAxis(zoom));
  byId("tracks").style.width = `${100 * zoom}%`;
  for (const { tid, args } of events.filter(namesTrack)) {
    const bars = events.filter((event) => isBar(event) && event.tid === tid && event !== run);
    if (bars.length === 0) continue;
    const track = html("div", { class: "track" });
    for (const bar of bars) track.append(timelineBar(bar, zoom));
    byId("track-names").append(html("div", { class: "muted" }, args.name));
    byId("tracks").append(track);
  }
  const legend = [...slowestOperators, "other"].map((op) => html("span", {}, swatch(op), op));
  byId("legend").replaceChildren(...legend);
}

// The roofline plot: each layer's speed against its operations per byte, under the processor's ceilings.

// The edges of the plotted area, in the coordinates of the SVG's view box.
const PLOT = { left: 52, right: 664, top: 14, bottom: 300 };
const intensity = (layer) => layer.flops / layer.bytes;
const plot = (tag, attributes, ...children) => byId("roofline").append(svg(tag, attributes, ...children));
const plotLabel = (text, attributes) => plot("text", { "text-anchor": "end", ...attributes }, text);

// A logarithmic axis that covers `values` with whole powers of ten, its `ticks`. `place` maps a value to a
// coordinate between `from` and `to`.
function logAxis(values, from, to) {
  // In powers of ten. It keeps the greatest value's label inside the plot.
  const HEADROOM = 0.1;
  const logs = values.map(Math.log10);
  const low = Math.floor(logs.reduce((a, b) => Math.min(a, b)));
  const high = Math.ceil(logs.reduce((a, b) => Math.max(a, b)) + HEADROOM);
  return {
    place: (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low),
    ticks: Array.from({ length: high - low + 1 }, (_, index) => Number(`1e${low + index}`)),
  };
}

function drawAxes(x, y) {
  const { left, right, top, bottom } = PLOT;
  for (const tick of x.ticks) {
    plot("path", { class: "grid", d: `M${x.place(tick)} ${top}V${bottom}` });
    plotLabel(`${tick}`, { x: x.place(tick), y: bottom + 16, "text-anchor": "middle" });
  }
  for (const tick of y.ticks) {
    plot("path", { class: "grid", d: `M${left} ${y.place(tick)}H${right}` });
    plotLabel(`${tick}`, { x: left - 6, y: y.place(tick) + 4 });
  }
  plotLabel("operations per byte", { x: (left + right) / 2, y: bottom + 34, "text-anchor": "middle" });
  plotLabel("GFLOP/s", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" });
}

// A processor's roof: a level line for each type's arithmetic, and a slope each for its memory and its fastest
// cache.
function drawRoof({ processor, gflops, bandwidths }, x, y) {
  const cache = bandwidths[0];
  const memory = bandwidths.at(-1);
  for (const [arithmetic, peak] of Object.entries(gflops)) {
    const start = Math.max(PLOT.left, x.place(peak / cache.gbps));
    plot("path", { class: "roof", d: `M${start} ${y.place(peak)}H${PLOT.right}` });
    const text = `${processor}, ${arithmetic}: ${peak.toFixed(0)} GFLOP/s`;
    plotLabel(text, { x: PLOT.right - 4, y: y.place(peak) - 5 });
  }

  const highestPeak = Math.max(...Object.values(gflops));
  const slopeDegrees = (Math.atan2(y.place(10) - y.place(1), x.place(10) - x.place(1)) * 180) / Math.PI;
  // With a single bandwidth, the two are the same and get one line.
  for (const level of new Set([memory, cache])) {
    const name = level === memory ? "memory" : "cache";
    const pointAt = (operationsPerByte) => `${x.place(operationsPerByte)} ${y.place(operationsPerByte * level.gbps)}`;
    const from = pointAt(Math.max(x.ticks[0], y.ticks[0] / level.gbps));
    const to = pointAt(Math.min(x.ticks.at(-1), highestPeak / level.gbps));
    plot("path", { class: `roof ${name}`, d: `M${from}L${to}` });
    const transform = `translate(${from}) rotate(${slopeDegrees})`;
    plotLabel(`${name}: ${level.gbps.toFixed(0)} GB/s`, { transform, x: 12, y: -6, "text-anchor": "start" });
  }
}

function drawRoofline() {
  const layers = report.layers.filter((layer) => layer.gflops > 0 && layer.bytes > 0);
  if (layers.length === 0) {
    plot("text", { x: PLOT.left, y: 40 }, "No layer does arithmetic.");
    return;
  }
  // The axes also cover each peak, and each ridge: the intensity at which a slope meets the line for f32.
  const ridgesOf = ({ gflops, bandwidths }) => bandwidths.map(({ gbps }) => (gflops.f32 ?? gbps) / gbps);
  const ridges = report.ceilings.flatMap(ridgesOf);
  const peaks = report.ceilings.flatMap(({ gflops }) => Object.values(gflops));
  const x = logAxis([...layers.map(intensity), ...ridges], PLOT.left, PLOT.right);
  const y = logAxis([...layers.map((layer) => layer.gflops), ...peaks], PLOT.bottom, PLOT.top);

  drawAxes(x, y);
  for (const ceilings of report.ceilings) {
    if (ceilings.bandwidths.length > 0) drawRoof(ceilings, x, y);
  }
  // A circle's area shows the layer's time. Large ones are drawn first, so that they hide no others.
  for (const layer of layers.sort((a, b) => b.share - a.share)) {
    const circle = { cx: x.place(intensity(layer)), cy: y.place(layer.gflops), r: 3 + 22 * Math.sqrt(layer.share) };
    plot("circle", { ...circle, fill: colourOf(layer.op), "data-id": layer.id }, svg("title", {}, layer.name));
  }
}

// The table. A column shows one `field` of each row. One that has a `format` holds numbers, and the others text.

const COST_COLUMNS = [
  { field: "time_ms", heading: "Time", format: milliseconds },
  { field: "share", heading: "Share", format: (share) => percent(share, 1) },
  { field: "gflops", heading: "GFLOP/s", format: (rate) => rate.toFixed(1) },
  { field: "gbps", heading: "GB/s", format: (rate) => rate.toFixed(1) },
  { field: "ceiling_fraction", heading: "Of ceiling", format: percent },
];
// By the field of the report that has the rows.
const COLUMNS = {
  layers: [
    { field: "position", heading: "#", format: String },
    { field: "name", heading: "Layer" },
    { field: "op", heading: "Operator" },
    { field: "outputs", heading: "Output" },
    { field: "backend", heading: "Backend" },
    { field: "algorithm", heading: "Algorithm" },
    ...COST_COLUMNS,
  ],
  operators: [
    { field: "op", heading: "Operator" },
    { field: "backend", heading: "Backend" },
    { field: "layers", heading: "Layers", format: String },
    ...COST_COLUMNS,
  ],
};
let order = { field: "time_ms", descending: true };

// The first click on a column puts its greatest figures first, or its text in order. The next reverses that.
function sortBy({ field, format }) {
  const holdsFigures = Boolean(format) && field !== "position";
  order = { field, descending: order.field === field ? !order.descending : holdsFigures };
  redraw();
}

function compareRows(a, b) {
  const [first, second] = order.descending ? [b, a] : [a, b];
  if (first[order.field] < second[order.field]) return -1;
  return first[order.field] > second[order.field] ? 1 : 0;
}

function headingCell(column) {
  const cell = html("th", { class: column.format ? "number" : "" }, html("button", {}, column.heading));
  if (order.field === column.field) cell.setAttribute("aria-sort", order.descending ? "descending" : "ascending");
  cell.onclick = () => sortBy(column);
  return cell;
}

function bodyCell(row, { field, format }) {
  if (format) return html("td", { class: "number" }, format(row[field]));
  return html("td", { title: row[field] }, field === "op" ? swatch(row.op) : "", `${row[field]}`);
}

function drawTable() {
  const grouping = byId("grouping").value;
  const columns = COLUMNS[grouping];
  byId("headings").replaceChildren(html("tr", {}, ...columns.map(headingCell)));

  const wanted = byId("filter").value.toLowerCase();
  const textColumns = columns.filter((column) => !column.format);
  const matchesFilter = (row) => textColumns.some(({ field }) => `${row[field]}`.toLowerCase().includes(wanted));
  byId("rows").replaceChildren();
  for (const row of report[grouping].filter(matchesFilter).sort(compareRows)) {
    byId("rows").append(html("tr", { "data-id": row.id ?? "" }, ...columns.map((column) => bodyCell(row, column))));
  }
}

// The selected layer, which at first is the slowest

const slower = (a, b) => (b.time_ms > a.time_ms ? b : a);
let selected = report.layers.reduce(slower, report.layers[0]);

// A term and its description, for a `dl`. A term with nothing to show is left out.
const entry = (term, contents) => (contents.length ? [html("dt", {}, term), html("dd", {}, ...contents)] : []);
const textEntry = (term, lines) => entry(term, lines.length ? [lines.join("\n")] : []);

// One of a workload's fused layers: its operator, and below it a list of its parameters' names and values.
function parameterList({ op, parameters }) {
  const heading = html("div", { class: "operator" }, op);
  if (parameters.length === 0) return [heading];
  const entries = parameters.flatMap(({ name, value }) => entry(name, [value]));
  return [heading, html("dl", { class: "parameters" }, ...entries)];
}

function drawDetails(layer) {
  const time = [
    milliseconds(layer.time_ms),
    `${percent(layer.share, 1)} of all layers`,
    `${percent(layer.ceiling_fraction)} of the ceiling`,
  ];
  const kernelLine = ({ name, time_ms, global_size, local_size }) =>
    `${name}: ${milliseconds(time_ms)}, ${global_size} in groups of ${local_size}`;
  const originLine = ({ index, name, op }) => `${index}: ${name} (${op})`;
  byId("details").replaceChildren(
    ...textEntry("Layer", [layer.name]),
    ...textEntry("Time", [time.join(", ")]),
    ...textEntry("Backend", [`${layer.backend}, ${layer.instruction_set}, in ${layer.arithmetic}`]),
    ...textEntry("Algorithm", [layer.algorithm]),
    ...textEntry("Kernels", layer.kernels.map(kernelLine)),
    ...entry("Parameters", layer.fused_layers.flatMap(parameterList)),
    ...textEntry("Inputs", layer.inputs),
    ...textEntry("Outputs", layer.outputs),
    ...textEntry("In the model", layer.origins.map(originLine)),
    ...textEntry("Made in", [milliseconds(layer.prepare_ms)]),
  );
}

function select(layer) {
  if (!layer) return;
  selected = layer;
  for (const node of document.querySelectorAll("[data-id]")) {
    node.classList.toggle("picked", node.dataset.id === `${layer.id}`);
  }
  drawDetails(layer);
}

// Draws what depends on the controls. That replaces the highlighted elements, so the layer is selected again.
function redraw() {
  drawTimeline();
  drawTable();
  select(selected);
}

byId("title").textContent = title;
document.title = `${title} – Inferrite profile`;
drawFigures();
drawRoofline();
redraw();
for (const control of ["zoom", "grouping", "filter"]) byId(control).oninput = redraw;
document.onclick = ({ target }) => {
  const id = parseInt(target.closest("[data-id]")?.dataset.id);
  select(layersById.get(id));
};
