// Gantt charts and memory on one time axis. Plotly is handed only what can be told apart at the present zoom,
// as one trace for each colour, so the cost of drawing does not grow with the number of tasks.
"use strict";

const MOST_RECTANGLES = 12000, MOST_MESSAGES = 300, MOST_MEMORY_LINES = 16, HOST_LANE = -1;

async function unpack(table) {
  const columns = {};
  for (const [name, text] of Object.entries(table)) {
    const characters = atob(text), bytes = new Uint8Array(characters.length);
    for (let n = 0; n < bytes.length; n++) bytes[n] = characters.charCodeAt(n);
    const inflated = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    columns[name] = new Float64Array(await new Response(inflated).arrayBuffer());
  }
  return columns;
}

function rowsByLane(table) {
  const rows = new Map();
  table.lane.forEach((lane, row) => (rows.get(lane) ?? rows.set(lane, []).get(lane)).push(row));
  return rows;
}

// The place in `rows` of the first whose time is at least `time`.
function firstFrom(rows, times, time) {
  let low = 0, high = rows.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[rows[middle]] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

// For each colour, the outlines of its bars. Bars narrower than `grain` merge, and take their commonest colour.
function barOutlines({ bars, labels, rows }, colours, [from, to], grain) {
  const outlines = Array.from({ length: colours }, () => ({ x: [], y: [] }));
  for (const [lane, own] of rows) {
    let n = firstFrom(own, bars.end, from);
    while (n < own.length && bars.start[own[n]] <= to) {
      const first = n, start = bars.start[own[n]], weights = new Map();
      do {
        const row = own[n++], colour = labels[bars.label[row]][2];
        weights.set(colour, (weights.get(colour) ?? 0) + bars.end[row] - bars.start[row]);
      } while (n < own.length && bars.end[own[n]] - start < grain);
      const [colour] = [...weights].reduce((a, b) => (b[1] > a[1] ? b : a));
      const end = bars.end[own[n - 1]], hasGap = n === first + 1 && end - start > 4 * grain;
      const left = Math.max(start, from), right = Math.min(Math.max(end - (hasGap ? grain / 3 : 0), start + grain / 4), to);
      const { x, y } = outlines[colour];
      if (y.at(-2) === lane - 0.38 && left - x.at(-4) < grain / 4) x.fill(right, -4, -2);
      else x.push(left, right, right, left, null), y.push(lane + 0.38, lane + 0.38, lane - 0.38, lane - 0.38, null);
    }
  }
  return outlines;
}

// Where there are too many to tell apart, an even sample.
function messageLines({ messages }, [from, to]) {
  const seen = [], line = { x: [], y: [] };
  messages.sent.forEach((sent, n) => sent <= to && messages.taken[n] >= from && seen.push(n));
  const stride = Math.ceil(seen.length / MOST_MESSAGES);
  for (let n = 0; n < seen.length; n += stride) {
    line.x.push(messages.sent[seen[n]], messages.taken[seen[n]], null);
    line.y.push(messages.sender[seen[n]], messages.receiver[seen[n]], null);
  }
  return { ...line, stride };
}

function pathLine({ path }, [from, to], grain) {
  const x = [], y = [], last = path.lane.length - 1;
  const isCrowded = path.start.filter((start) => from <= start && start <= to).length > 150;
  let reached = -Infinity;
  path.lane.forEach((lane, n) => {
    if (path.start[Math.min(n + 1, last)] < from && path.end[n] < from) return;
    if (path.end[Math.max(n - 1, 0)] > to && path.start[n] > to) return;
    if (isCrowded && n < last && path.end[n] < reached + 4 * grain) return;
    x.push(path.start[n], (reached = path.end[n]));
    y.push(lane, lane);
    if (path.is_last[n]) x.push(null), y.push(null);
  });
  return { x, y };
}

// Steps, with the highest of those that fall within one grain.
function memoryLine(memory, rows, [from, to], grain, end) {
  const x = [], y = [];
  let n = Math.max(firstFrom(rows, memory.time, from) - 1, 0);
  while (n < rows.length && !(x.at(-1) > to)) {
    const start = memory.time[rows[n]];
    let most = 0;
    do most = Math.max(most, memory.bytes[rows[n++]]);
    while (n < rows.length && memory.time[rows[n]] - start < grain);
    x.push(start, memory.time[rows[n - 1]]);
    y.push(most, memory.bytes[rows[n - 1]]);
  }
  return { x: [...x, Math.max(end, x.at(-1))], y: [...y, y.at(-1)] };
}

// The axes from top to bottom, each with a title above it. `parts` have a title, a height in pixels and an axis.
function stacked(parts) {
  const TITLE = 30, height = parts.reduce((sum, part) => sum + TITLE + part.height, 0), layout = { annotations: [] };
  let top = height;
  parts.forEach((part, n) => {
    top -= TITLE;
    const domain = [(top - part.height) / height, top / height];
    layout[`yaxis${n ? n + 1 : ""}`] = { ...AXIS, fixedrange: true, domain, ...part.axis };
    layout.annotations.push({
      text: `<b>${part.title}</b>`, xref: "paper", yref: "paper", x: 0, y: domain[1],
      xanchor: "left", yanchor: "bottom", showarrow: false,
    });
    top -= part.height;
  });
  return [layout, height];
}

function laneAxis(panel, lanes) {
  const first = panel.has_host ? HOST_LANE : 0, count = lanes.length - first;
  const height = count * Math.min(Math.max(300 / count, Math.min(15, 640 / count)), 36);
  const tickvals = [...lanes.keys()].filter((lane) => lane % Math.ceil((14 * count) / height) === 0);
  if (panel.has_host) tickvals.unshift(HOST_LANE);
  const ticktext = tickvals.map((lane) => asText(lanes[lane] ?? "Python"));
  const axis = { range: [lanes.length - 0.5, first - 0.5], tickvals, ticktext, showgrid: false, ticklabelstandoff: 6 };
  return { title: panel.title, height, axis, first };
}

// The time in which the ranks work. A first call's planning would otherwise leave them a sliver.
function workingTime(panels, end) {
  let from = Infinity, to = 0;
  for (const { path } of panels) {
    if (path.start.length) [from, to] = [Math.min(from, path.start[0]), Math.max(to, path.end.at(-1))];
  }
  const margin = (to - from) / 25;
  return to > from && to - from < end / 2 ? [Math.max(from - margin, 0), Math.min(to + margin, end)] : [0, end];
}

function showBarsUnderPointer(node, panels, parts, layout, data) {
  const tooltip = Object.assign(document.createElement("div"), { className: "tooltip", hidden: true });
  const spell = data.unit ? duration : (time) => `${Number(time.toPrecision(6))}`;
  document.body.append(tooltip);
  node.addEventListener("mouseleave", () => (tooltip.hidden = true));
  node.addEventListener("mousemove", ({ clientX, clientY }) => {
    tooltip.hidden = true;
    panels.forEach(({ bars, labels, rows }, n) => {
      const box = node.querySelector(`.draglayer .xy${n ? n + 1 : ""} .nsewdrag`).getBoundingClientRect();
      const across = (clientX - box.left) / box.width, down = (clientY - box.top) / box.height;
      if (across < 0 || across > 1 || down < 0 || down > 1) return;
      const [from, to] = layout.xaxis.range, time = from + across * (to - from), pixel = (to - from) / box.width;
      const lane = parts[n].first + Math.floor(down * (data.lanes.length - parts[n].first)), own = rows.get(lane) ?? [];
      const row = own[firstFrom(own, bars.end, time - pixel / 2)];
      if (row === undefined || bars.start[row] > time + pixel) return;
      const [name, group, , bytes] = labels[bars.label[row]];
      const detail = bytes ? size(bytes) : data.unit && group !== name && group;
      const when = `${spell(bars.end[row] - bars.start[row])}, from ${spell(bars.start[row])}`;
      tooltip.textContent = [name, detail, `${data.lanes[lane] ?? "rank 0"}: ${when}`].filter(Boolean).join("\n");
      tooltip.hidden = false;
      tooltip.style.left = `${Math.min(clientX + 14, innerWidth - tooltip.offsetWidth - 20)}px`;
      tooltip.style.top = `${clientY + 16}px`;
    });
  });
}

async function gantt(node, data) {
  const panels = await Promise.all(data.panels.map(async (panel) => {
    const [bars, messages, path] = await Promise.all([panel.bars, panel.messages, panel.path].map(unpack));
    return { ...panel, bars, messages, path, rows: rowsByLane(bars) };
  }));
  const memory = await unpack(data.memory), end = data.end || 1;
  const peak = (rows) => rows.reduce((most, row) => Math.max(most, memory.bytes[row]), 0);
  const holders = [...rowsByLane(memory)].sort((a, b) => peak(b[1]) - peak(a[1]));
  const parts = panels.map((panel) => laneAxis(panel, data.lanes));
  if (holders.length) {
    const which = holders.length > MOST_MEMORY_LINES ? `the ${MOST_MEMORY_LINES} fullest ranks` : "each rank";
    const axis = { range: [0, 1.1 * peak(holders[0][1]) || 1], tickformat: "~s", ticksuffix: "B", nticks: 4 };
    parts.push({ title: `Memory of ${which}`, height: 110, axis });
  }
  const [axes, height] = stacked(parts);
  const layout = {
    ...axes, font: FONT, height: height + 110, margin: { l: 70, r: 10, t: 10, b: 100 }, hovermode: "closest",
    legend: { orientation: "h", x: 0, y: -30 / height, yanchor: "top", traceorder: "normal", itemdoubleclick: false },
    xaxis: {
      ...AXIS, anchor: `y${parts.length > 1 ? parts.length : ""}`, showline: true, range: workingTime(panels, end),
      ticksuffix: data.unit, exponentformat: "SI", minexponent: data.unit ? 0 : 3,
    },
  };
  const hidden = new Set();
  node.style.height = `${layout.height}px`;

  function traces() {
    const range = layout.xaxis.range, drawn = [], listed = new Set();
    const columns = Math.min(node.clientWidth / 1.5, MOST_RECTANGLES / panels.length / data.lanes.length);
    const grain = (range[1] - range[0]) / Math.max(columns, 20);
    const add = (n, legendgroup, { x, y }, style) => {
      drawn.push({
        x: x.length ? x : [null], y: y.length ? y : [null], yaxis: `y${n ? n + 1 : ""}`, mode: "lines", hoverinfo: "skip",
        legendgroup, name: legendgroup, showlegend: !listed.has(legendgroup),
        visible: hidden.has(legendgroup) ? "legendonly" : true, ...style,
      });
      listed.add(legendgroup);
    };
    panels.forEach((panel, n) => {
      barOutlines(panel, data.legend.length, range, grain).forEach((outline, colour) => {
        const [name, fillcolor] = data.legend[colour];
        add(n, `${colour}`, outline, { name: asText(name), fill: "toself", fillcolor, mode: "none" });
      });
      const lines = messageLines(panel, range), color = `rgba(28,35,48,${lines.x.length > 300 ? 0.2 : 0.5})`;
      const name = lines.stride > 1 ? `messages (1 in ${lines.stride})` : "messages";
      add(n, "messages", lines, { name, line: { color, width: 0.8 } });
      const path = pathLine(panel, range, grain);
      add(n, "critical path", path, { line: { color: "#d92b2b", width: path.x.length > 150 ? 1 : 2 } });
    });
    for (const [lane, rows] of holders.slice(0, MOST_MEMORY_LINES)) {
      const line = { shape: "hv", width: 1.5, color: lane ? "rgba(59,111,212,0.6)" : "#1c2330" };
      const hover = { hoverinfo: "all", hovertemplate: `${data.lanes[lane]}: %{y:.3s}B<extra></extra>` };
      const name = lane ? "memory of others" : "memory of rank 0";
      add(panels.length, name, memoryLine(memory, rows, range, grain, end), { line, ...hover });
    }
    return drawn;
  }

  const config = { ...CONFIG, doubleClick: false };
  const redraw = () => Plotly.react(node, traces(), layout, config);
  await redraw();
  node.on("plotly_relayout", () => ((layout.xaxis.range = [...node.layout.xaxis.range]), redraw()));
  node.on("plotly_doubleclick", () => Plotly.relayout(node, { "xaxis.range": [0, end] }));
  node.on("plotly_legendclick", ({ data, curveNumber }) => {
    const group = data[curveNumber].legendgroup;
    if (!hidden.delete(group)) hidden.add(group);
    redraw();
    return false;
  });
  showBarsUnderPointer(node, panels, parts, layout, data);
}
