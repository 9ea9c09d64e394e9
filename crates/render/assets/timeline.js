// The chart of memory over steps, and the choice of its timeline.

// A menu for each field in which the timelines differ. Not every combination exists, so a choice goes to the
// timeline that has the chosen value and the most in common with the one on show.
function setUpChoices(timelines, onChoice) {
  const fields = { process: "Process", rank: "Rank", memory: "Memory" };
  const menus = [];
  let current = timelines[0];
  const inCommon = (timeline) => Object.keys(fields).filter((field) => timeline[field] === current[field]).length;
  const showCurrent = () => menus.forEach(({ menu, field, values }) => (menu.selectedIndex = values.indexOf(current[field])));

  for (const [field, name] of Object.entries(fields)) {
    const values = [...new Set(timelines.map((timeline) => timeline[field]))];
    values.sort((one, other) => String(one).localeCompare(String(other), "en", { numeric: true }));
    if (values.length === 1) {
      const text = field === "rank" && values[0] !== null ? `rank ${values[0]}` : values[0];
      if (text) byId("choices").append(element("span", { className: "quiet" }, text));
      continue;
    }
    const menu = element("select", { id: `choose-${field}` }, ...values.map((value) => new Option(value ?? "none")));
    menu.addEventListener("change", () => {
      const candidates = timelines.filter((timeline) => timeline[field] === values[menu.selectedIndex]);
      current = candidates.reduce((best, timeline) => (inCommon(timeline) > inCommon(best) ? timeline : best));
      showCurrent();
      onChoice(current);
    });
    menus.push({ menu, field, values });
    byId("choices").append(element("label", {}, element("span", { className: "quiet" }, name), menu));
  }
  showCurrent();
}

// The figures under the cursor, or else the last ones.
function showTimelineReadout(plot) {
  const { x, unit } = plot.data;
  const index = plot.cursorIndex() ?? x.length - 1;
  showReadout("", plot, index, `At ${unit} ${formatCount(x[index])}`, plot.growthOnly ? "+" : "");
}

// On a scale from zero, a slow leak on top of a large model looks flat.
function growthIsFaint(timeline) {
  const total = totalAt(timeline, timeline.x.length - 1);
  const grown = total - floors(timeline).reduce((sum, floor) => sum + floor);
  return timeline.growth !== null && grown > 0 && grown < total / 10;
}

// Returns a function that draws the chart afresh, keeping its zoom.
function setUpTimelines(timelines) {
  let plot = null;
  const draw = (timeline) => {
    const view = plot?.data === timeline ? plot.view : null;
    plot?.chart.destroy();
    plot = null;
    const growthOnly = byId("growth-only").checked;
    plot = new TimelinePlot(byId("chart"), timeline, growthOnly, () => plot && showTimelineReadout(plot));
    plot.show(view ?? plot.whole);
    byId("chart-title").textContent = `Memory over ${timeline.unit}s${growthOnly ? ", growth only" : ""}`;
    byId("zoom-limit").hidden = plot.widest[1] <= plot.whole[1];
  };
  const choose = (timeline) => {
    byId("growth-only").checked = growthIsFaint(timeline);
    draw(timeline);
  };
  const redraw = () => draw(plot.data);

  byId("chart-sheet").hidden = false;
  setUpChoices(timelines, choose);
  choose(timelines[0]);
  byId("growth-only").addEventListener("change", redraw);
  byId("zoom-limit").addEventListener("click", () => plot.show(plot.widest));
  setUpZoom("", () => plot);
  return redraw;
}
