// One timeline as a stacked chart, with its warm-up, forecast and limit.

const totalAt = (timeline, index) => timeline.parts.reduce((sum, part) => sum + part.bytes[index], 0);

// The least that each part holds after warm-up, which "growth only" leaves out.
function floors(timeline) {
  const warm = Math.max(0, timeline.x.findIndex((x) => x >= (timeline.warmUp ?? -Infinity)));
  return timeline.parts.map((part) => part.bytes.slice(warm).reduce((least, bytes) => Math.min(least, bytes)));
}

class TimelinePlot extends StackedPlot {
  constructor(element, timeline, growthOnly, onChange) {
    const { x, parts, limit } = timeline;
    const bases = growthOnly ? floors(timeline) : parts.map(() => 0);
    const amounts = parts.map((part, at) => part.bytes.map((bytes) => Math.max(0, bytes - bases[at])));
    super(element, timeline, amounts, onChange);
    this.growthOnly = growthOnly;
    this.limitHeight = limit === null ? null : limit - bases.reduce((sum, base) => sum + base);

    const growth = timeline.stopsShort ? null : timeline.growth;
    const [first, last] = [x[0], x.at(-1)];
    const room = limit === null ? 0 : limit - totalAt(timeline, x.length - 1);
    this.fullAt = growth && room > 0 ? last + room / growth : null;
    const ahead = growth && (limit === null || room > 0) ? (last - first) / 4 : 0;
    this.whole = [first, Math.min(last + ahead, this.fullAt ?? Infinity)];
    this.widest = [first, this.fullAt ?? this.whole[1]];
    this.draw();
  }

  forecastAt(x) {
    return this.heights.at(-1) + (this.data.growth ?? 0) * Math.max(0, x - this.data.x.at(-1));
  }

  // A distant limit is left off the scale, where it would flatten the run.
  top() {
    const end = this.view[1];
    const highest = Math.max(this.highestInView(), end > this.data.x.at(-1) ? this.forecastAt(end) : 0);
    const nearLimit = this.limitHeight !== null && this.limitHeight < highest * 1.6;
    return Math.max(highest, nearLimit ? this.limitHeight : 0) * 1.14;
  }

  annotate(pen) {
    const { ctx, box, pixel, right, floor } = pen;
    const { x, warmUp, growth, limit, unit } = this.data;
    const { quiet, wash, bad } = this.colours;

    const warmUpEnd = warmUp === null ? -Infinity : pen.across(warmUp);
    if (warmUpEnd > box.left + 2 * pixel) {
      ctx.fillStyle = wash;
      ctx.fillRect(box.left, box.top, warmUpEnd - box.left, box.height);
      pen.line(quiet, [2, 3], warmUpEnd, box.top, warmUpEnd, floor);
      pen.caption("warm-up", quiet, "left", box.left, box.top - pixel);
    }

    const end = this.view[1];
    if (growth && end > x.at(-1)) {
      const start = Math.max(x.at(-1), this.view[0]);
      const [x0, y0, y1] = [pen.across(start), pen.down(this.forecastAt(start)), pen.down(this.forecastAt(end))];
      ctx.fillStyle = wash;
      ctx.fill(new Path2D(`M${x0} ${floor}V${y0}L${right} ${y1}V${floor}Z`));
      pen.line(bad, [6, 4], x0, y0, right, y1);
      if (right - x0 > 56 * pixel) pen.caption("forecast", quiet, "center", (x0 + right) / 2, floor - 6 * pixel);
    }

    if (limit !== null) {
      const terse = this.fullAt === null || box.width < 270 * pixel;
      const reached = terse ? "" : ` near ${unit} ${formatCount(+this.fullAt.toPrecision(2))}`;
      const colour = this.fullAt !== null || this.limitHeight < this.top() ? bad : quiet;
      if (this.limitHeight < this.top()) {
        const level = pen.down(this.limitHeight);
        pen.line(bad, [], box.left, level, right, level);
        pen.caption(`limit ${formatBytes(limit)}${reached}`, colour, "right", right, level - 4 * pixel);
      } else {
        pen.caption(`↑ limit ${formatBytes(limit)}${reached}`, colour, "right", right, box.top - pixel);
      }
    }
  }
}
