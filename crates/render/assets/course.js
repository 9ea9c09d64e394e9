// The chart of memory within the worst step, with its phases and its peak.

const SHORT_PHASE_NAMES = new Map([["forward", "fwd"], ["backward", "bwd"], ["optimizer", "opt"], ["loading", "load"]]);

class CoursePlot extends StackedPlot {
  headroom = 26;

  constructor(element, course, onChange) {
    super(element, course, course.parts.map((part) => part.bytes), onChange);
    // A phase may be only a few events long, and must be able to grow wide enough for its name.
    this.narrowest = Math.min(this.narrowest, 4);
    this.draw();
  }

  annotate(pen) {
    this.data.phases.forEach(({ name, from }, at, phases) => {
      const to = phases[at + 1]?.from ?? Infinity;
      if (to > this.view[0] && from < this.view[1]) this.markPhase(pen, name, from, to);
    });
    this.markPeak(pen);
  }

  // A line where it begins, and a band above the chart with as much of the name as fits.
  markPhase(pen, name, from, to) {
    const { ctx, pixel } = pen;
    const { quiet, rule, wash } = this.colours;
    const left = pen.across(Math.max(from, this.view[0]));
    const width = pen.across(Math.min(to, this.view[1])) - left;
    const bandHeight = 20 * pixel;
    ctx.fillStyle = name === "backward" ? rule : wash;
    ctx.fillRect(left, 0, width, bandHeight);
    ctx.fillStyle = rule;
    if (from > this.view[0]) ctx.fillRect(Math.round(left), 0, pixel, pen.floor);

    const short = SHORT_PHASE_NAMES.get(name);
    const labels = short ? [name, short, short[0]] : [name];
    const label = labels.find((text) => ctx.measureText(text).width + 4 * pixel <= width);
    Object.assign(ctx, { fillStyle: quiet, textAlign: "center" });
    if (label) ctx.fillText(label, left + width / 2, bandHeight - 3 * pixel);
  }

  markPeak(pen) {
    const { ctx, box, pixel } = pen;
    const { x, peakIndex } = this.data;
    if (x[peakIndex] < this.view[0] || x[peakIndex] > this.view[1]) return;
    const ink = getComputedStyle(this.element).color;
    const [left, top] = [pen.across(x[peakIndex]), pen.down(this.heights[peakIndex])];
    pen.line(ink, [2, 3], left, top, left, pen.floor);
    ctx.fillStyle = ink;
    ctx.beginPath();
    ctx.arc(left, top, 3.5 * pixel, 0, 2 * Math.PI);
    ctx.fill();

    const text = `peak of tensors, ${formatBytes(this.heights[peakIndex])}`;
    const margin = ctx.measureText(text).width / 2 + 2 * pixel;
    pen.caption(text, ink, "center", Math.max(box.left + margin, Math.min(left, pen.right - margin)), top - 7 * pixel);
  }
}

// The figures under the cursor, or else those at the peak.
function showCourseReadout(plot) {
  const { x, phases, peakIndex } = plot.data;
  const index = plot.cursorIndex() ?? peakIndex;
  const phase = phases.findLast(({ from }) => from <= x[index])?.name;
  const moment = `${index === peakIndex ? "the peak, " : ""}event ${formatCount(x[index])}`;
  showReadout("course-", plot, index, `At ${moment}${phase ? ` (${phase})` : ""}`);
}

// Returns a function that draws the chart afresh, keeping its zoom.
function setUpCourse(course) {
  let plot = null;
  const draw = () => {
    const view = plot?.view;
    plot?.chart.destroy();
    plot = null;
    plot = new CoursePlot(byId("course-chart"), course, () => plot && showCourseReadout(plot));
    plot.show(view ?? plot.whole);
  };
  byId("course-sheet").hidden = false;
  draw();
  setUpZoom("course-", () => plot);
  return draw;
}
