// The flame graph of the peak, with its search and its choice of tree. A "node" is the library's, around a branch.

const FLAME_ROW_HEIGHT = 22;

function nested(branches) {
  const made = branches.map(({ name, bytes, hue }) => ({ name, value: bytes, hue, children: [] }));
  branches.forEach(({ parent }, at) => made[parent]?.children.push(made[at]));
  return made[0];
}

class FlameGraph {
  constructor(area, branches) {
    this.area = d3.select(area);
    this.total = branches[0].bytes;
    this.matches = [];
    this.chart = flamegraph
      .default()
      .width(area.clientWidth)
      .cellHeight(FLAME_ROW_HEIGHT)
      .inverted(true)
      .minFrameSize(1)
      .transitionDuration(0)
      .sort((one, other) => other.data.value - one.data.value)
      .setLabelHandler((node) => `${node.data.name}: ${this.share(node.data.value)}`)
      .setSearchMatch((node, term) => term !== "" && node.data.name.toLowerCase().includes(term.toLowerCase()))
      .setSearchHandler((matches) => (this.matches = matches))
      .onHover((node) => this.pointAt(node))
      .onClick((node) => this.zoomed(node));
    this.area.datum(nested(branches)).call(this.chart);
    this.zoomed(this.area.datum());
  }

  share(bytes) {
    const percent = (100 * bytes) / this.total;
    return `${formatBytes(bytes)}, ${percent < 0.1 ? "under 0.1" : formatCount(percent)}% of tensors`;
  }

  zoomed(node) {
    this.focus = node;
    this.decorate();
    this.pointAt(node);
  }

  // The library has only just drawn. Colours go in classes, so that the style sheet can suit them to the theme.
  decorate() {
    const boxes = this.area.selectAll("g");
    const nearMatch = new Set(this.matches.flatMap((node) => [...node.ancestors(), ...node.descendants()]));
    boxes.each((node, at, elements) => {
      const { classList } = elements[at];
      if (node.data.hue !== null) classList.add("part", `hue-${node.data.hue}`);
      classList.toggle("match", Boolean(node.highlight));
      classList.toggle("near-match", nearMatch.has(node));
      classList.toggle("pointed", node === this.pointed);
    });
    const levels = d3.max(boxes.data(), (node) => node.depth + 1) ?? 1;
    this.area.select("svg").attr("height", levels * FLAME_ROW_HEIGHT);
  }

  pointAt(node) {
    this.pointed = node;
    this.area.selectAll("g").classed("pointed", (other) => other === node);
    // The root is every path's beginning, and a whole stack would not fit.
    const names = node.ancestors().slice(1, -1).map(({ data }) => `${data.name} › `);
    const path = (names.length > 2 ? "… › " : "") + names.slice(0, 2).reverse().join("");
    byId("flame-readout").replaceChildren(
      element("span", { className: "quiet" }, path),
      element("b", {}, node.data.name),
      element("span", {}, this.share(node.data.value)),
    );
  }

  search(term) {
    this.chart.search(term);
    this.decorate();
    this.area.classed("searching", term !== "");
    // A match inside another adds no bytes.
    const outermost = this.matches.filter((node) => !node.ancestors().slice(1).some((above) => above.highlight));
    const count = this.matches.length;
    const found = `${formatCount(count)} ${count === 1 ? "match" : "matches"}`;
    const bytes = count > 0 ? `: ${this.share(d3.sum(outermost, (node) => node.data.value))}` : "";
    byId("flame-matches").value = term === "" ? "" : found + bytes;
  }

  pressKey(event) {
    const { pointed } = this;
    const row = this.area.selectAll("g").data().filter((node) => node.depth === pointed.depth);
    row.sort((one, other) => one.x0 - other.x0);
    const move = (node) => node?.value > 0 && this.pointAt(node);
    actOnKey(event, {
      ArrowUp: () => move(pointed.parent),
      ArrowDown: () => move(pointed.children?.find((child) => child.value > 0)),
      ArrowLeft: () => move(row[row.indexOf(pointed) - 1]),
      ArrowRight: () => move(row[row.indexOf(pointed) + 1]),
      Enter: () => this.chart.zoomTo(pointed),
      0: () => this.chart.resetZoom(),
    });
  }

  fit() {
    const width = this.area.node().clientWidth;
    if (width === this.chart.width()) return;
    this.chart.width(width).update();
    this.decorate();
  }
}

function setUpFlameGraph(trees) {
  const [area, search] = [byId("flame"), byId("flame-search")];
  const buttons = trees.map(({ title }) => element("button", { type: "button" }, title));
  let graph = null;
  const choose = (chosen) => {
    const { branches } = trees[chosen];
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === chosen));
    graph?.chart.destroy();
    graph = new FlameGraph(area, branches);
    graph.search(search.value);
    const parts = new Map(branches.filter(({ hue }) => hue !== null).map((part) => [part.name, part]));
    byId("flame-key").replaceChildren(...d3.sort(parts.values(), (part) => part.hue).map((part) => keyEntry(part)));
  };

  byId("flame-sheet").hidden = false;
  byId("flame-trees").append(...buttons);
  choose(0);
  buttons.forEach((button, at) => button.addEventListener("click", () => choose(at)));
  search.addEventListener("input", () => graph.search(search.value));
  byId("flame-reset").addEventListener("click", () => {
    search.value = "";
    graph.search("");
    graph.chart.resetZoom();
  });
  area.addEventListener("keydown", (event) => graph.pressKey(event));
  area.addEventListener("mouseleave", () => graph.pointAt(graph.focus));
  onResize(area, () => graph.fit());
}
