// Lays time out along an axis.

/** The share of the running time that each pause is drawn as, however long it lasted. */
const PAUSE_SHARE = 0.06;

/**
 * Maps times to shares of the width. A person or a queue may take a million times longer than a
 * step, so pauses are drawn at a fixed width, and `ticks` count running time only. It covers
 * the whole run, unless it is given the `start` and `end` of a part.
 */
export function timeScale(root, now, { start: origin = root.start, end = root.end ?? Math.max(now, origin) } = {}) {
  const pauses = root.pauses
    .map((pause) => [Math.max(pause.start, origin), Math.min(pause.end ?? end, end)])
    .filter(([from, to]) => from < to)
    .map(([from, to]) => ({ start: from, length: to - from }));
  const running = Math.max(end - origin - pauses.reduce((sum, { length }) => sum + length, 0), 1);
  const gap = running * PAUSE_SHARE;
  const width = running + gap * pauses.length;
  const at = (time) => {
    const passed = ({ start, length }) => Math.min(Math.max((time - start) / length, 0), 1);
    const saved = pauses.reduce((sum, pause) => sum + passed(pause) * (pause.length - gap), 0);
    return Math.min(Math.max((time - origin - saved) / width, 0), 1);
  };
  const ticks = roundSteps(running, 5).filter((value) => value <= running).map((value) => {
    const time = pauses.reduce((time, { start, length }) => (start < time ? time + length : time), origin + value);
    return { value, at: at(time) };
  });
  return { at, end, running, ticks, pauses: pauses.map(({ start, length }) => ({ from: at(start), to: at(start + length), length })) };
}

/** Round numbers from zero to at least `top`, in about `count` steps. */
export function roundSteps(top, count) {
  const power = 10 ** Math.floor(Math.log10(top / count));
  const size = [1, 2, 2.5, 5, 10].map((factor) => factor * power).find((size) => size * count >= top);
  return Array.from({ length: Math.ceil(top / size) + 1 }, (_, at) => at * size);
}
