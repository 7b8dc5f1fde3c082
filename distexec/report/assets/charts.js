// What all charts share, the two simple ones, and the loop that draws each from the data inside it.
"use strict";

const PALETTE = ["#3b6fd4", "#e8903a", "#2f9e83", "#a06cd5", "#d9b526", "#4fb4d8", "#d670a5", "#7fa83f"];
const FONT = { family: "Inter, system-ui, sans-serif", size: 12, color: "#3a4353" };
const AXIS = { gridcolor: "#eef0f4", linecolor: "#c9ced8", zeroline: false, automargin: true };
// Buttons are listed, so that none that a later plotly adds can reach for the network.
const CONFIG = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "toImage"]] };

// Plotly reads tags and entities in every label.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function scaled(number, units) {
  const [scale, unit] = units.find(([scale]) => Math.abs(number) >= 0.9995 * scale) ?? units.at(-1);
  return `${Number((number / scale).toPrecision(3))} ${unit}`;
}
const size = (bytes) => scaled(bytes, [[1e12, "TB"], [1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]]);
const duration = (seconds) => scaled(seconds, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]]);

function traffic(node, { names, links }) {
  const [bytes, text] = [null, ""].map((empty) => names.map(() => names.map(() => empty)));
  for (const [from, to, sent, count] of links) {
    bytes[from][to] = sent;
    text[from][to] = asText(`${names[from]} → ${names[to]}: ${size(sent)} in ${count} message${count > 1 ? "s" : ""}`);
  }
  const tickvals = [...names.keys()].filter((n) => n % Math.ceil(names.length / 16) === 0);
  const axis = { ...AXIS, showgrid: false, fixedrange: true, tickvals, ticktext: tickvals.map((n) => asText(names[n])) };
  const gap = names.length <= 32 ? 2 : 0;
  const cells = {
    type: "heatmap", z: bytes, zmin: 0, zmax: links.reduce((most, link) => Math.max(most, link[2]), 1),
    hovertext: text, hoverinfo: "text", hoverongaps: false, xgap: gap, ygap: gap,
    text: bytes.map((row) => row.map((sent) => (sent === null ? "" : size(sent)))),
    texttemplate: names.length <= 6 ? "%{text}" : "",
    colorscale: [[0, "#dbe6fa"], [1, "#24509f"]],
    colorbar: { thickness: 10, outlinewidth: 0, tickformat: "~s", ticksuffix: "B" },
  };
  node.style.height = `${Math.min(160 + 22 * names.length, 520)}px`;
  return Plotly.newPlot(node, [cells], {
    font: FONT, margin: { l: 10, r: 10, t: 10, b: 10 },
    plot_bgcolor: "#f8f9fb",
    xaxis: { ...axis, title: { text: "to", standoff: 8 } },
    yaxis: { ...axis, title: { text: "from", standoff: 8 }, autorange: "reversed" },
  }, { ...CONFIG, displayModeBar: false });
}

function curves(node, data) {
  const traces = data.curves.flatMap(({ name, samples, fitted }, n) => {
    const color = PALETTE[n % PALETTE.length], symbol = Math.floor(n / PALETTE.length) % 5;
    const points = (xy) => ({ x: xy.map(([x]) => x), y: xy.map(([, y]) => y), name: asText(name), legendgroup: `${n}` });
    return [
      { ...points(fitted), mode: "lines", line: { color, width: 1.5 }, showlegend: !samples.length },
      { ...points(samples), mode: "markers", marker: { color, symbol, size: 6, opacity: 0.75 }, showlegend: true },
    ];
  });
  const axis = (label, isLog) => ({
    ...AXIS, title: { text: asText(label), standoff: 8 }, type: isLog ? "log" : "linear",
    exponentformat: "SI", minexponent: 0, minorloglabels: "none",
  });
  return Plotly.newPlot(node, traces, {
    font: FONT, margin: { l: 10, r: 10, t: 24, b: 10 }, hoverlabel: { namelength: -1 },
    legend: { tracegroupgap: 0 },
    xaxis: axis(data.x_label, data.log_x), yaxis: axis(data.y_label, data.log_y),
  }, CONFIG);
}

(async () => {
  for (const node of document.querySelectorAll(".chart")) {
    await new Promise((resume) => setTimeout(resume)); // so that the page can be read meanwhile
    const data = JSON.parse(node.textContent);
    node.replaceChildren();
    await { gantt, traffic, curves }[data.kind](node, data);
  }
  document.body.classList.add("drawn");
})();
