// One timeline as a stacked chart, with its warm-up, forecast and limit.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

function formatCount(number) {
  return number.toLocaleString("en-US", { maximumFractionDigits: Math.abs(number) < 100 ? 1 : 0 });
}

function formatBytes(amount) {
  let power = 0;
  for (; amount >= 999.5 && power < BYTE_UNITS.length - 1; power++) amount /= 1024;
  return `${amount.toFixed(amount < 9.95 && power > 0 ? 1 : 0)} ${BYTE_UNITS[power]}`;
}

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

const totalAt = (timeline, index) => timeline.parts.reduce((sum, part) => sum + part.bytes[index], 0);

// The least that each part holds after warm-up, which "growth only" leaves out.
function floors(timeline) {
  const warm = Math.max(0, timeline.x.findIndex((x) => x >= (timeline.warmUp ?? -Infinity)));
  return timeline.parts.map((part) => part.bytes.slice(warm).reduce((least, bytes) => Math.min(least, bytes)));
}

class Plot {
  constructor(element, timeline, growthOnly, onChange) {
    Object.assign(this, { element, timeline, growthOnly, onChange });
    const { x, parts, limit } = timeline;
    const growth = timeline.stopsShort ? null : timeline.growth;
    const bases = growthOnly ? floors(timeline) : parts.map(() => 0);
    let below = x.map(() => 0);
    this.amounts = parts.map((part, at) => part.bytes.map((bytes) => Math.max(0, bytes - bases[at])));
    const layers = this.amounts.map((amounts) => (below = below.map((sum, i) => sum + amounts[i])));
    this.heights = below;
    this.limitHeight = limit === null ? null : limit - bases.reduce((sum, base) => sum + base);

    const [first, last] = [x[0], x.at(-1)];
    const room = limit === null ? 0 : limit - totalAt(timeline, x.length - 1);
    this.fullAt = growth && room > 0 ? last + room / growth : null;
    const ahead = growth && (limit === null || room > 0) ? (last - first) / 4 : 0;
    this.wholeRun = [first, Math.min(last + ahead, this.fullAt ?? Infinity)];
    this.widest = [first, this.fullAt ?? this.wholeRun[1]];
    this.view = this.wholeRun;

    this.colours = Object.fromEntries(
      ["quiet", "rule", "wash", "bad", "paper"].map((name) => [name, resolveColour(element, `--${name}`)]),
    );
    // Tallest first: each layer reaches the axis, and the next one covers its lower part.
    this.chart = new uPlot(this.options(), [x, ...layers.reverse()], element);
  }

  options() {
    const { parts, unit } = this.timeline;
    const axis = { stroke: this.colours.quiet, font: `12px ${getComputedStyle(this.element).fontFamily}`, ticks: { show: false } };
    const wholeNumbers = Array.from({ length: 48 }, (_, i) => [1, 2, 5][i % 3] * 10 ** Math.floor(i / 3));
    const layer = ({ hue }) => ({ fill: resolveColour(this.element, `--hue-${hue}`), width: 0, points: { show: false } });
    return {
      ...this.size(),
      padding: [14, 18, 0, 0],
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
        draw: [(chart) => this.annotate(chart)],
        setCursor: [() => this.onChange()],
        setSelect: [(chart) => this.zoomToSelection(chart)],
      },
    };
  }

  size() {
    const width = this.element.clientWidth;
    return { width, height: width < 500 ? 240 : 320 };
  }

  forecastAt(x) {
    return this.heights.at(-1) + (this.timeline.growth ?? 0) * Math.max(0, x - this.timeline.x.at(-1));
  }

  // A distant limit is left off the scale, where it would flatten the run.
  top() {
    const [from, to] = this.view;
    const { x } = this.timeline;
    const shown = this.heights.filter((_, i) => (x[i + 1] ?? Infinity) >= from && (x[i - 1] ?? -Infinity) <= to);
    const highest = shown.reduce((most, height) => Math.max(most, height), to > x.at(-1) ? this.forecastAt(to) : 1024);
    const nearLimit = this.limitHeight !== null && this.limitHeight < highest * 1.6;
    return Math.max(highest, nearLimit ? this.limitHeight : 0) * 1.14;
  }

  show([from, to]) {
    const [first, last] = this.widest;
    const { x } = this.timeline;
    const span = Math.min(Math.max(to - from, (2 * (x.at(-1) - x[0])) / (x.length - 1)), last - first);
    const start = Math.max(first, Math.min((from + to - span) / 2, last - span));
    this.view = [start, start + span];
    this.chart.batch(() => this.chart.setScale("x", { min: start, max: start + span }));
    this.onChange();
  }

  // Zooms about the cursor, or else about the middle of the measured part of the view.
  zoom(factor) {
    const [from, to] = this.view;
    const { x } = this.timeline;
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
    const { x } = this.timeline;
    const target = x[Math.max(0, Math.min(index, x.length - 1))];
    const [from, to] = this.view;
    const shift = Math.min(0, target - from) + Math.max(0, target - to);
    if (shift !== 0) this.show([from + shift, to + shift]);
    this.chart.setCursor({ left: Math.max(0, this.chart.valToPos(target, "x")), top: 1 });
  }

  annotate(chart) {
    const { ctx, bbox } = chart;
    const { x, warmUp, growth, limit, unit } = this.timeline;
    const { quiet, wash, bad, paper } = this.colours;
    const pixel = uPlot.pxRatio;
    const right = bbox.left + bbox.width;
    const across = (value) => chart.valToPos(value, "x", true);
    const down = (value) => chart.valToPos(value, "y", true);
    const dashed = (colour, dash, ...[x0, y0, x1, y1]) => {
      Object.assign(ctx, { strokeStyle: colour, lineWidth: 1.5 * pixel });
      ctx.setLineDash(dash.map((length) => length * pixel));
      ctx.beginPath();
      ctx.moveTo(x0, y0);
      ctx.lineTo(x1, y1);
      ctx.stroke();
    };
    const caption = (text, colour, textAlign, atX, atY) => {
      Object.assign(ctx, { textAlign, fillStyle: colour, strokeStyle: paper, lineWidth: 3 * pixel, lineJoin: "round" });
      ctx.setLineDash([]);
      ctx.strokeText(text, atX, atY);
      ctx.fillText(text, atX, atY);
    };

    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, 0, bbox.width, bbox.top + bbox.height);
    ctx.clip();
    ctx.font = `500 ${12 * pixel}px ${getComputedStyle(this.element).fontFamily}`;
    ctx.textBaseline = "bottom";

    const warmUpEnd = warmUp === null ? -Infinity : across(warmUp);
    if (warmUpEnd > bbox.left + 2 * pixel) {
      ctx.fillStyle = wash;
      ctx.fillRect(bbox.left, bbox.top, warmUpEnd - bbox.left, bbox.height);
      dashed(quiet, [2, 3], warmUpEnd, bbox.top, warmUpEnd, bbox.top + bbox.height);
      caption("warm-up", quiet, "left", bbox.left, bbox.top - pixel);
    }

    const end = this.view[1];
    if (growth && end > x.at(-1)) {
      const start = Math.max(x.at(-1), this.view[0]);
      const [x0, y0, y1] = [across(start), down(this.forecastAt(start)), down(this.forecastAt(end))];
      const floor = bbox.top + bbox.height;
      ctx.fillStyle = wash;
      ctx.fill(new Path2D(`M${x0} ${floor}V${y0}L${right} ${y1}V${floor}Z`));
      dashed(bad, [6, 4], x0, y0, right, y1);
      if (right - x0 > 56 * pixel) caption("forecast", quiet, "center", (x0 + right) / 2, floor - 6 * pixel);
    }

    if (limit !== null) {
      const terse = this.fullAt === null || bbox.width < 270 * pixel;
      const reached = terse ? "" : ` near ${unit} ${formatCount(+this.fullAt.toPrecision(2))}`;
      const colour = this.fullAt !== null || this.limitHeight < this.top() ? bad : quiet;
      if (this.limitHeight < this.top()) {
        const level = down(this.limitHeight);
        dashed(bad, [], bbox.left, level, right, level);
        caption(`limit ${formatBytes(limit)}${reached}`, colour, "right", right, level - 4 * pixel);
      } else {
        caption(`↑ limit ${formatBytes(limit)}${reached}`, colour, "right", right, bbox.top - pixel);
      }
    }
    ctx.restore();
  }
}
