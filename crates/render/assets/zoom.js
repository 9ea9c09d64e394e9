// The controls and the read-out of a stacked chart, the ids of whose elements begin with `prefix`.

// The total at one point, under `heading`, then each part's figure, and the range on show.
function showReadout(prefix, plot, index, heading, sign = "") {
  const { data, view, amounts, heights } = plot;
  const figure = (bytes) => element("b", {}, sign + formatBytes(bytes));
  const parts = data.parts.map((part, at) => keyEntry(part, figure(amounts[at][index])));
  byId(`${prefix}readout`).replaceChildren(element("li", {}, `${heading}: `, figure(heights[index])), ...parts);
  const [from, to] = view.map((x) => formatCount(data.unit === "second" ? x : Math.round(x)));
  const range = `Showing ${data.unit}s ${from} to ${to}`;
  if (byId(`${prefix}range`).value !== range) byId(`${prefix}range`).value = range;
}

function pressKey(plot, event) {
  const { x } = plot.data;
  const stride = event.shiftKey ? 10 : 1;
  const middle = x.findLastIndex((value) => value <= (plot.view[0] + plot.view[1]) / 2);
  const move = (points) => plot.pointAt((plot.cursorIndex() ?? middle) + points);
  actOnKey(event, {
    ArrowLeft: () => move(-stride),
    ArrowRight: () => move(stride),
    Home: () => plot.pointAt(0),
    End: () => plot.pointAt(x.length - 1),
    "+": () => plot.zoom(0.5),
    "=": () => plot.zoom(0.5),
    "-": () => plot.zoom(2),
    0: () => plot.show(plot.whole),
  });
}

// `plot` is a function, because a chart is made afresh when the theme changes.
function setUpZoom(prefix, plot) {
  const on = (id, type, action) => byId(prefix + id).addEventListener(type, action);
  const reset = () => plot().show(plot().whole);
  on("zoom-in", "click", () => plot().zoom(0.5));
  on("zoom-out", "click", () => plot().zoom(2));
  on("zoom-reset", "click", reset);
  on("chart", "dblclick", reset);
  on("chart", "keydown", (event) => pressKey(plot(), event));
  onResize(byId(`${prefix}chart`), () => plot().chart.setSize(plot().size()));
}
