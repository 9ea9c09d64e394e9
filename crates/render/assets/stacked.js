// Parts of memory as a stacked chart that can be zoomed.

// Ticks lie on powers of two, and rounding them as other figures are would make neighbours equal.
function formatTick(amount) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(amount) / 10)));
  return amount === 0 ? "0" : `${+(amount / 1024 ** power).toFixed(2)} ${BYTE_UNITS[power]}`;
}

// A canvas cannot use the style sheet's variables, so an element resolves them.
function resolveColour(element, variable) {
  const probe = element.appendChild(document.createElement("i"));
  probe.style.color = `var(${variable})`;
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return colour;
}

// Draws on a chart's canvas, in the canvas's own pixels.
class Pen {
  constructor(chart, paper) {
    Object.assign(this, { chart, paper, ctx: chart.ctx, box: chart.bbox, pixel: uPlot.pxRatio });
    this.right = this.box.left + this.box.width;
    this.floor = this.box.top + this.box.height;
  }

  across(value) {
    return this.chart.valToPos(value, "x", true);
  }

  down(value) {
    return this.chart.valToPos(value, "y", true);
  }

  line(colour, dash, ...[x0, y0, x1, y1]) {
    const { ctx, pixel } = this;
    Object.assign(ctx, { strokeStyle: colour, lineWidth: 1.5 * pixel });
    ctx.setLineDash(dash.map((length) => length * pixel));
    ctx.beginPath();
    ctx.moveTo(x0, y0);
    ctx.lineTo(x1, y1);
    ctx.stroke();
  }

  caption(text, colour, textAlign, atX, atY) {
    const { ctx, pixel, paper } = this;
    Object.assign(ctx, { textAlign, fillStyle: colour, strokeStyle: paper, lineWidth: 3 * pixel, lineJoin: "round" });
    ctx.setLineDash([]);
    ctx.strokeText(text, atX, atY);
    ctx.fillText(text, atX, atY);
  }
}

// A subclass adds `annotate(pen)`, and calls `draw()` once it is ready for that. `amounts` has a list for each part.
class StackedPlot {
  // Pixels above the scale.
  headroom = 14;

  constructor(element, data, amounts, onChange) {
    Object.assign(this, { element, data, amounts, onChange });
    const { x } = data;
    let below = x.map(() => 0);
    this.layers = amounts.map((layer) => (below = below.map((sum, i) => sum + layer[i])));
    this.heights = below;
    this.whole = this.widest = [x[0], x.at(-1)];
    this.narrowest = (2 * (x.at(-1) - x[0])) / (x.length - 1);
    this.colours = Object.fromEntries(
      ["quiet", "rule", "wash", "bad", "paper"].map((name) => [name, resolveColour(element, `--${name}`)]),
    );
  }

  draw() {
    this.view = this.whole;
    // Tallest first: each layer reaches the axis, and the next one covers its lower part.
    this.chart = new uPlot(this.options(), [this.data.x, ...this.layers.toReversed()], this.element);
  }

  options() {
    const { parts, unit } = this.data;
    const axis = { stroke: this.colours.quiet, font: `12px ${getComputedStyle(this.element).fontFamily}`, ticks: { show: false } };
    const wholeNumbers = Array.from({ length: 48 }, (_, i) => [1, 2, 5][i % 3] * 10 ** Math.floor(i / 3));
    const layer = ({ hue }) => ({ fill: resolveColour(this.element, `--hue-${hue}`), width: 0, points: { show: false } });
    return {
      ...this.size(),
      padding: [this.headroom, 18, 0, 0],
      legend: { show: false },
      pxAlign: 0,
      scales: { x: { time: false, range: () => this.view }, y: { range: () => [0, this.top()] } },
      series: [{}, ...parts.map(layer).reverse()],
      axes: [
        {
          ...axis,
          size: 28,
          space: 80,
          grid: { show: false },
          incrs: unit === "second" ? [0.1, 0.2, 0.5, ...wholeNumbers] : wholeNumbers,
          values: (_, ticks) => ticks.map(formatCount),
        },
        {
          ...axis,
          size: 66,
          space: 42,
          grid: { stroke: this.colours.rule, width: 1 },
          incrs: Array.from({ length: 53 }, (_, power) => 2 ** power),
          values: (_, ticks) => ticks.map(formatTick),
        },
      ],
      cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: 4 }, bind: { dblclick: () => null } },
      hooks: {
        draw: [(chart) => this.drawOver(chart)],
        setCursor: [() => this.onChange()],
        setSelect: [(chart) => this.zoomToSelection(chart)],
      },
    };
  }

  size() {
    const width = this.element.clientWidth;
    return { width, height: width < 500 ? 240 : 320 };
  }

  highestInView() {
    const [from, to] = this.view;
    const { x } = this.data;
    const shown = this.heights.filter((_, i) => (x[i + 1] ?? Infinity) >= from && (x[i - 1] ?? -Infinity) <= to);
    return shown.reduce((most, height) => Math.max(most, height), 1024);
  }

  top() {
    return this.highestInView() * 1.14;
  }

  show([from, to]) {
    const [first, last] = this.widest;
    const span = Math.min(Math.max(to - from, this.narrowest), last - first);
    const start = Math.max(first, Math.min((from + to - span) / 2, last - span));
    this.view = [start, start + span];
    this.chart.batch(() => this.chart.setScale("x", { min: start, max: start + span }));
    this.onChange();
  }

  // Zooms about the cursor, or else about the middle of the measured part of the view.
  zoom(factor) {
    const [from, to] = this.view;
    const { x } = this.data;
    const index = this.cursorIndex();
    const pivot = index === null ? (from + Math.max(from, Math.min(to, x.at(-1)))) / 2 : x[index];
    this.show([pivot - (pivot - from) * factor, pivot + (to - pivot) * factor]);
    if (index !== null) this.pointAt(index);
  }

  zoomToSelection(chart) {
    const { left, width } = chart.select;
    chart.setSelect({ width: 0, height: 0 }, false);
    if (width > 0) this.show([chart.posToVal(left, "x"), chart.posToVal(left + width, "x")]);
  }

  cursorIndex() {
    return this.chart.cursor.idx ?? null;
  }

  // Moves the cursor to a point, and the view with it if it lies outside.
  pointAt(index) {
    const { x } = this.data;
    const target = x[Math.max(0, Math.min(index, x.length - 1))];
    const [from, to] = this.view;
    const shift = Math.min(0, target - from) + Math.max(0, target - to);
    if (shift !== 0) this.show([from + shift, to + shift]);
    this.chart.setCursor({ left: Math.max(0, this.chart.valToPos(target, "x")), top: 1 });
  }

  drawOver(chart) {
    const pen = new Pen(chart, this.colours.paper);
    const { ctx, box, pixel } = pen;
    ctx.save();
    ctx.beginPath();
    ctx.rect(box.left, 0, box.width, pen.floor);
    ctx.clip();
    ctx.font = `500 ${12 * pixel}px ${getComputedStyle(this.element).fontFamily}`;
    ctx.textBaseline = "bottom";
    this.annotate(pen);
    ctx.restore();
  }
}
