// Sets up the theme, and each chart that the page has data for.

function setUpTheme(onChange) {
  const preference = matchMedia("(prefers-color-scheme: dark)");
  const settings = document.documentElement.dataset;
  const isDark = () => (settings.theme ? settings.theme === "dark" : preference.matches);
  const label = () => (byId("theme").textContent = isDark() ? "Light" : "Dark");
  const changed = () => {
    label();
    onChange();
  };
  byId("theme").hidden = false;
  byId("theme").addEventListener("click", () => {
    settings.theme = isDark() ? "light" : "dark";
    changed();
  });
  preference.addEventListener("change", changed);
  label();
}

const reported = (id) => JSON.parse(byId(id).textContent);
const redraws = [];
if (reported("timelines").length > 0) redraws.push(setUpTimelines(reported("timelines")));
if (byId("course-data")) redraws.push(setUpCourse(reported("course-data")));
if (byId("flame-data")) setUpFlameGraph(reported("flame-data"));
setUpTheme(() => redraws.forEach((redraw) => redraw()));
