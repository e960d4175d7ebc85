// Line icons on a grid of 16.

const SVG = "http://www.w3.org/2000/svg";
const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";
const PATHS = {
  alert: `${RING}M8 5v3.5M8 11h.01`,
  ban: `${RING}M3.7 3.7l8.6 8.6`,
  bars: "M2 3.5h7M5 8h9M7.5 12.5H12",
  chart: "M2 13.5h12M4.25 11V7.5M8 11V2.75M11.75 11V5.5",
  check: "M3.25 8.5l3.25 3.25 6.25-7.5",
  clock: `${RING}M8 4.75V8l2 1.5`,
  contrast: `${RING}M8 2v12M8 5h5M8 8h6M8 11h5`,
  cross: "M4 4l8 8M12 4l-8 8",
  down: "M8 3v10M4 9l4 4 4-4",
  keyboard: "M1.5 4h13v8.5h-13zM4.5 6.75h.01M8 6.75h.01M11.5 6.75h.01M5.5 9.75h5",
  leave: "M6.5 2.5H3v11h3.5M7 8h7M11 5l3 3-3 3",
  left: "M10 4L6 8l4 4",
  list: "M2.5 4h.01M5.5 4h8M2.5 8h.01M5.5 8h8M2.5 12h.01M5.5 12h8",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  pencil: "M2.5 13.5l.75-3.25 7.5-7.5 2.5 2.5-7.5 7.5zM9.25 4.25l2.5 2.5",
  plug: "M6 1.75V5M10 1.75V5M4 5h8v2.5a4 4 0 0 1-8 0zM8 11.5v2.75",
  plus: "M8 3v10M3 8h10",
  pulse: "M1.5 8.25h2.75L6.25 3l3.5 10 2-4.75h2.75",
  question: `${RING}M6.25 6.25a1.75 1.75 0 1 1 2.6 1.5C8.3 8.1 8 8.4 8 9M8 11.25h.01`,
  right: "M6 4l4 4-4 4",
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5 4.75 4.75 0 0 0 0-9.5zM10.5 10.5l3.25 3.25",
  shield: "M8 1.75l5.25 2V8c0 3-2.25 5.25-5.25 6.25C5 13.25 2.75 11 2.75 8V3.75z",
  spinner: "M8 2.5A5.5 5.5 0 1 1 2.5 8",
  stop: "M4.5 4.5h7v7h-7z",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.5 9h7l.5-9",
  up: "M8 13V3M4 7l4-4 4 4",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
