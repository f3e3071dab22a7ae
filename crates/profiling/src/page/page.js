"use strict";
// Names come from the model, so they only ever enter the page as text nodes and attribute values.

const $ = (id) => document.getElementById(id);
const { title, report, events } = JSON.parse($("data").textContent);
report.layers.forEach((layer, index) => (layer.position = index + 1));
const layers = new Map(report.layers.map((layer) => [layer.id, layer]));

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS($("roofline").namespaceURI, tag), attributes, children);

const ms = (value) => `${value.toFixed(value < 10 ? 3 : 1)} ms`;
const percent = (value, digits = 0) => (value === null ? "–" : `${(100 * value).toFixed(digits)}%`);
const sum = (items, part) => items.reduce((total, item) => total + part(item), 0);

const PALETTE = ["#3b73d9", "#d9772b", "#2a9670", "#9459c9", "#cf4f6b", "#2795ad", "#9a8a22"];
const OTHER = "#7d8697";
const slowestOps = [...new Set(report.operators.map(({ op }) => op))].slice(0, PALETTE.length);
const colour = (op) => PALETTE[slowestOps.indexOf(op?.split("+")[0])] ?? OTHER;
const swatch = (background) => html("span", { class: "swatch", style: `background: ${background}` });

function drawFigures() {
  const { load_ms, plan_ms, bind_ms } = report.startup;
  const flops = sum(report.layers, (layer) => layer.flops * layer.calls);
  const rated = report.layers.filter((layer) => layer.ceiling_fraction !== null);
  const fraction = sum(rated, (layer) => layer.ceiling_fraction * layer.share) / sum(rated, (layer) => layer.share);
  const figures = [
    ["Run", ms(report.run_ms), `median of ${report.runs}; layers take ${percent(report.layers_ms / report.run_ms || 0)}`],
    ["Arithmetic", `${(flops / report.run_ms / 1e6 || 0).toFixed(1)} GFLOP/s`, `${(flops / 1e9).toPrecision(3)} GFLOP in ${layers.size} layers`],
    ["Of the ceiling", percent(rated.length ? fraction : null), "weighted by each layer's time"],
    ["Start-up", ms(load_ms + plan_ms + bind_ms), `load ${load_ms.toFixed(1)}, plan ${plan_ms.toFixed(1)}, bind ${bind_ms.toFixed(1)}`],
  ];
  const note = (text) => html("p", { class: "muted" }, text);
  for (const [name, value, detail] of figures) $("figures").append(html("div", {}, note(name), html("strong", {}, value), note(detail)));
}

function drawTimeline() {
  const run = events.find((event) => event.cat === "run");
  if (!run) return;
  const zoom = 2 ** $("zoom").value;
  const share = (microseconds) => `${(100 * microseconds) / run.dur}%`;
  const span = ({ name, ts, dur, args }) => {
    const op = layers.get(args.id)?.op;
    const style = `left: ${share(ts - run.ts)}; width: ${share(dur)}; background: ${colour(op)}`;
    const label = (dur * zoom) / run.dur > 0.035 ? (op?.split("+")[0] ?? name) : "";
    return html("div", { class: "span", style, title: `${name}\n${ms(dur / 1e3)}`, "data-id": args.id ?? "" }, label);
  };

  const rough = run.dur / zoom / 12;
  const step = [1, 2, 5, 10].map((unit) => unit * 10 ** Math.floor(Math.log10(rough))).find((unit) => unit >= rough);
  const axis = html("div", { class: "track axis" });
  for (let at = 0; at < run.dur; at += step) {
    axis.append(html("div", { style: `left: ${share(at)}` }, `${+(at / 1e3).toPrecision(6)} ms`));
  }
  $("track-names").replaceChildren(html("div", {}));
  $("tracks").replaceChildren(axis);
  $("tracks").style.width = `${100 * zoom}%`;
  for (const { tid, args } of events.filter((event) => event.ph === "M")) {
    const own = events.filter((event) => event.ph === "X" && event.tid === tid && event !== run);
    if (!own.length) continue;
    const track = html("div", { class: "track" });
    own.forEach((event) => track.append(span(event)));
    $("track-names").append(html("div", { class: "muted" }, args.name));
    $("tracks").append(track);
  }
  $("legend").replaceChildren(...[...slowestOps, "other"].map((op) => html("span", {}, swatch(colour(op)), op)));
}

function drawRoofline() {
  const plot = $("roofline");
  const [left, right, top, bottom] = [52, 664, 14, 300];
  const points = report.layers.filter((layer) => layer.gflops > 0 && layer.bytes > 0);
  if (!points.length) return plot.append(svg("text", { x: left, y: 40 }, "No layer does arithmetic."));
  const intensity = (layer) => layer.flops / layer.bytes;

  // A logarithmic axis over whole powers of ten.
  const axis = (values, from, to) => {
    const logs = values.map(Math.log10);
    const low = Math.floor(logs.reduce((a, b) => Math.min(a, b)));
    const high = Math.ceil(logs.reduce((a, b) => Math.max(a, b)) + 0.1);
    const place = (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low);
    return [place, Array.from({ length: high - low + 1 }, (_, index) => Number(`1e${low + index}`))];
  };
  const peaks = report.ceilings.flatMap(({ gflops }) => Object.values(gflops));
  const ridges = report.ceilings.flatMap(({ gflops, bandwidths }) => bandwidths.map(({ gbps }) => (gflops.f32 ?? gbps) / gbps));
  const [x, columns] = axis([...points.map(intensity), ...ridges], left, right);
  const [y, rows] = axis([...points.map((layer) => layer.gflops), ...peaks], bottom, top);
  const label = (text, at) => plot.append(svg("text", { "text-anchor": "end", ...at }, text));
  for (const value of columns) {
    plot.append(svg("path", { class: "grid", d: `M${x(value)} ${top}V${bottom}` }));
    label(`${value}`, { x: x(value), y: bottom + 16, "text-anchor": "middle" });
  }
  for (const value of rows) {
    plot.append(svg("path", { class: "grid", d: `M${left} ${y(value)}H${right}` }));
    label(`${value}`, { x: left - 6, y: y(value) + 4 });
  }
  label("operations per byte", { x: (left + right) / 2, y: bottom + 34, "text-anchor": "middle" });
  label("GFLOP/s", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" });

  const tilt = (Math.atan2(y(10) - y(1), x(10) - x(1)) * 180) / Math.PI;
  for (const { processor, gflops, bandwidths } of report.ceilings.filter(({ bandwidths }) => bandwidths.length)) {
    const highest = Math.max(...Object.values(gflops));
    const [cache, memory] = [bandwidths[0], bandwidths.at(-1)];
    for (const [arithmetic, peak] of Object.entries(gflops)) {
      plot.append(svg("path", { class: "roof", d: `M${Math.max(left, x(peak / cache.gbps))} ${y(peak)}H${right}` }));
      label(`${processor}, ${arithmetic}: ${peak.toFixed(0)} GFLOP/s`, { x: right - 4, y: y(peak) - 5 });
    }
    for (const level of new Set([memory, cache])) {
      const name = level === memory ? "memory" : "cache";
      const [start, end] = [Math.max(columns[0], rows[0] / level.gbps), Math.min(columns.at(-1), highest / level.gbps)];
      const from = `${x(start)} ${y(start * level.gbps)}`;
      plot.append(svg("path", { class: `roof ${name}`, d: `M${from}L${x(end)} ${y(end * level.gbps)}` }));
      label(`${name}: ${level.gbps.toFixed(0)} GB/s`, { transform: `translate(${from}) rotate(${tilt})`, x: 12, y: -6, "text-anchor": "start" });
    }
  }
  for (const layer of points.sort((a, b) => b.share - a.share)) {
    const at = { cx: x(intensity(layer)), cy: y(layer.gflops), r: 3 + 22 * Math.sqrt(layer.share) };
    plot.append(svg("circle", { ...at, fill: colour(layer.op), "data-id": layer.id }, svg("title", {}, layer.name)));
  }
}

// Each column is a field, a heading and, for a number, its format.
const COST = [
  ["time_ms", "Time", ms],
  ["share", "Share", (share) => percent(share, 1)],
  ["gflops", "GFLOP/s", (rate) => rate.toFixed(1)],
  ["gbps", "GB/s", (rate) => rate.toFixed(1)],
  ["ceiling_fraction", "Of ceiling", percent],
];
const COLUMNS = {
  layers: [["position", "#", String], ["name", "Layer"], ["op", "Operator"], ["outputs", "Output"], ["backend", "Backend"], ["algorithm", "Algorithm"], ...COST],
  operators: [["op", "Operator"], ["backend", "Backend"], ["layers", "Layers", String], ...COST],
};
let order = { field: "time_ms", sign: -1 };

function drawTable() {
  const columns = COLUMNS[$("grouping").value];
  const heading = ([field, text, format]) => {
    const cell = html("th", { class: format ? "number" : "" }, html("button", {}, text));
    if (order.field === field) cell.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
    cell.onclick = () => {
      order = { field, sign: order.field === field ? -order.sign : format && field !== "position" ? -1 : 1 };
      redraw();
    };
    return cell;
  };
  $("headings").replaceChildren(html("tr", {}, ...columns.map(heading)));

  const cell = (row, [field, , format]) =>
    format
      ? html("td", { class: "number" }, format(row[field]))
      : html("td", { title: row[field] }, field === "op" ? swatch(colour(row.op)) : "", `${row[field]}`);
  const wanted = $("filter").value.toLowerCase();
  const matches = (row) => columns.some(([field, , format]) => !format && `${row[field]}`.toLowerCase().includes(wanted));
  const compare = ({ [order.field]: a }, { [order.field]: b }) => order.sign * (a < b ? -1 : a > b ? 1 : 0);
  $("rows").replaceChildren();
  for (const row of report[$("grouping").value].filter(matches).sort(compare)) {
    $("rows").append(html("tr", { "data-id": row.id ?? "" }, ...columns.map((column) => cell(row, column))));
  }
}

let picked = report.layers.reduce((slowest, layer) => (layer.time_ms > slowest.time_ms ? layer : slowest), report.layers[0]);

function pick(layer) {
  if (!layer) return;
  picked = layer;
  for (const node of document.querySelectorAll("[data-id]")) node.classList.toggle("picked", node.dataset.id === `${layer.id}`);
  const details = {
    Layer: [layer.name],
    Time: [`${ms(layer.time_ms)}, ${percent(layer.share, 1)} of all layers, ${percent(layer.ceiling_fraction)} of the ceiling`],
    Backend: [`${layer.backend}, ${layer.instruction_set}, in ${layer.arithmetic}`],
    Algorithm: [layer.algorithm],
    Kernels: layer.kernels.map((kernel) => `${kernel.name}: ${ms(kernel.time_ms)}, ${kernel.global_size} in groups of ${kernel.local_size}`),
    Inputs: layer.inputs,
    Outputs: layer.outputs,
    Parameters: layer.descriptors,
    "In the model": layer.origins.map(({ index, name, op }) => `${index}: ${name} (${op})`),
    "Made in": [ms(layer.prepare_ms)],
  };
  const entries = Object.entries(details).filter(([, lines]) => lines.length);
  $("details").replaceChildren(...entries.flatMap(([term, lines]) => [html("dt", {}, term), html("dd", {}, lines.join("\n"))]));
}

function redraw() {
  drawTimeline();
  drawTable();
  pick(picked);
}

$("title").textContent = title;
document.title = `${title} – Inferrite profile`;
drawFigures();
drawRoofline();
redraw();
for (const control of ["zoom", "grouping", "filter"]) $(control).oninput = redraw;
document.onclick = ({ target }) => pick(layers.get(parseInt(target.closest("[data-id]")?.dataset.id)));
