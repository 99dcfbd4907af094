import { svg } from "../dom.js";

const ICONS = {
  overview: "M2.5 2.5h4.5v5h-4.5zM9.5 2.5h4v3h-4zM2.5 10h4.5v3.5h-4.5zM9.5 8h4v5.5h-4z",
  runs: "M2 3.5h6M5 8h8M9 12.5h5",
  chat: "M2.5 3h11v8h-6l-3 2.5v-2.5h-2z",
  inbox: "M2 9l2-6h8l2 6v4h-12zM2 9h3.5l1 1.5h3l1-1.5h3.5",
  experiments: "M5.5 2h5M6.5 2v4.5l-3.7 7h10.4l-3.7-7v-4.5M4.5 10.5h7",
  quality: "M2 2.5v11h12M4.5 10l3-3.5 2.5 2 3.5-4.5",
  agents: "M3 5.5h10v8h-10zM8 5.5v-3M6 9v1M10 9v1",
  tools: "M10.5 2.5a3.2 3.2 0 0 0-3 4.3l-5 5 1.7 1.7 5-5a3.2 3.2 0 0 0 4.2-3.7l-2 2-2.1-2.1z",
  documents: "M4 2h5.5l2.5 2.5v9.5h-8zM6 7.5h4M6 10.5h4",
  memories: "M4 2h8v12l-4-3-4 3z",
  schedules: "M8 2a6 6 0 1 0 0 12a6 6 0 0 0 0-12M8 4.5v3.5l2.5 1.5",
  deliveries: "M14 2l-12 5 5 2 2 5zM7 9l7-7",
  usage: "M3 13.5v-5M8 13.5v-11M13 13.5v-8",
  attach: "M12.5 7.5l-4.7 4.7a2.8 2.8 0 0 1-4-4l5.2-5.2a1.9 1.9 0 0 1 2.7 2.7l-5 5a.9.9 0 0 1-1.3-1.3l4.3-4.3",
  theme: "M8 2a6 6 0 1 0 0 12a6 6 0 0 0 0-12v12M8 5h5M8 8h6M8 11h5",
  good: "M5 7.5l2.5-5.5q2 .3 1.5 2.5l-.3 1.8h4.8l-1.3 7.2h-7.2zM2.5 7.5v6",
  bad: "M5 8.5l2.5 5.5q2-.3 1.5-2.5l-.3-1.8h4.8l-1.3-7.2h-7.2zM2.5 8.5v-6",
  chevron: "M6 4l4 4-4 4",
};

export const icon = (name) => svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
