// What all of the page's script shares. Names from the report are only ever set as text.

const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

function formatCount(number) {
  return number.toLocaleString("en-US", { maximumFractionDigits: Math.abs(number) < 100 ? 1 : 0 });
}

function formatBytes(amount) {
  let power = 0;
  for (; amount >= 999.5 && power < BYTE_UNITS.length - 1; power++) amount /= 1024;
  return `${amount.toFixed(amount < 9.95 && power > 0 ? 1 : 0)} ${BYTE_UNITS[power]}`;
}

// Runs the one of `actions` that is named for the key, unless the key is part of a shortcut.
function actOnKey(event, actions) {
  const action = actions[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

const onResize = (watched, action) => new ResizeObserver(() => requestAnimationFrame(action)).observe(watched);

const keyEntry = ({ name, hue }, ...more) => element("li", {}, element("i", { className: `hue-${hue}` }), `${name} `, ...more);
