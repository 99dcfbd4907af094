// One run as a live waterfall.

import { call, sleep } from "../api.js";
import { fill, h, oncePerFrame, route } from "../dom.js";
import { compact, cost, count, dateTime, duration, oneLine, percent, sentence, tokens, words } from "../format.js";
import { LiveRun, hasEnded } from "../journal.js";
import { feedback } from "../parts/feedback.js";
import { Inspector } from "../parts/inspector.js";
import { pendingList } from "../parts/pending.js";
import { Waterfall } from "../parts/waterfall.js";
import { action, agentName, card, enumBadge, explain, facts, notice, runBadge, runLink, stat, table } from "../parts/widgets.js";
import { spanOf, timeScale } from "../spans.js";

const TICK = 500;
/** The evaluator's record appears a moment after the run ends, and its scores may take longer. */
const SCORE_PAUSES = [0, 1000, 1000, 2000, 4000, 8000, 16_000, 32_000];

export async function run({ id, me, signal }) {
  const live = new LiveRun((await call("RunService/GetRun", { runId: id }, signal)).run, signal);
  const inspector = new Inspector(live.run, me);
  const waterfall = new Waterfall((span) => inspector.show(span));
  const pending = pendingList(live.refresh);
  const [header, numbers, problems, verdict] = [h("header.heading"), h("div.stats.card"), h("div.panel"), h("div.panel")];
  const scores = h("div");
  const nextFailure = h("button", { hidden: true, onclick: () => waterfall.selectNextFailure() }, "Next failure");

  let drawnState = null;
  const draw = oncePerFrame(() => {
    const { run } = live;
    const root = spanOf(live.journal);
    if (root) waterfall.draw(root);
    nextFailure.hidden = !root || !hasFailure(root);
    fill(numbers, totals(run, root));
    pending.show(run.pendingCalls);
    if (drawnState === run.state) return;
    drawnState = run.state;
    fill(header, title(run, live.refresh));
    fill(problems,
      run.error && notice(run.state === "RUN_STATE_FAILED" ? "bad" : "warn", h("strong", `${words(run.ending)}. `), explain({ message: run.error })),
      run.warnings.map((warning) => notice("warn", sentence(warning))));
    if (!hasEnded(run)) return;
    const showScores = (pauses) => followScores(run, scores, pauses, signal);
    fill(verdict, card([h("h2", "Scores"), feedback(run, () => showScores([1500]))], scores));
    showScores(SCORE_PAUSES);
  });

  const report = (error) => signal.aborted || problems.append(notice("bad", explain(error)));
  live.addEventListener("change", draw);
  live.watchWithChildren().then(() => {
    const root = spanOf(live.journal);
    waterfall.draw(root);
    if (root.tone === "bad") waterfall.selectEnding();
  }, report);
  const clock = setInterval(() => hasEnded(live.run) || draw(), TICK);
  signal.addEventListener("abort", () => clearInterval(clock));
  draw();

  return h("div.page.broad",
    fill(header, title(live.run, live.refresh)), problems, pending.element, numbers,
    h("div.trace", card([h("h2", "Trace"), h("div.row", Waterfall.legend(), waterfall.zoomSwitch, nextFailure)], waterfall.element), inspector.element),
    verdict,
    card("Details", h("div.content", details(live.run))));
}

const hasFailure = (span) => span.children.some((child) => child.tone === "bad" || hasFailure(child));

function title(run, refresh) {
  const cancel = () => call("RunService/CancelRun", { runId: run.id }).then(refresh);
  return [
    h("div",
      h("p.crumbs", h("a", { href: "#/runs" }, "Runs"), run.parentId && [" / ", runLink(run.parentId, "Parent run")], " / ", agentName(run.agent || run.tool, run.agentVersion)),
      h("h1", h("bdi", oneLine(run.input) || run.id))),
    h("div.row", runBadge(run), !hasEnded(run) && action("button", "Cancel run", cancel)),
  ];
}

function totals(run, root) {
  const scale = root && timeScale(root, Date.now());
  const waited = scale?.pauses.reduce((sum, { length }) => sum + length, 0);
  const failed = run.calls.filter(({ status }) => !["Succeeded", "Unspecified"].includes(words(status))).length;
  return [
    stat("Running time", duration(scale?.running), waited > 0 && `and ${duration(waited)} of waiting`),
    stat("Steps", count(run.turns)),
    stat("Calls", count(run.calls.length), failed > 0 && `${count(failed)} did not succeed`),
    stat("Tokens", compact(tokens(run.usage)), run.usage && `${compact(run.usage.inputTokens)} in, ${compact(run.usage.outputTokens)} out`),
    stat("Cost", cost(run.usage?.cost)),
  ];
}

function details(run) {
  const { user, conversationId: conversation } = run;
  return facts([
    ["Run", h("code", run.id)],
    ["Started", dateTime(run.createTime)],
    ["User", h("a", { href: route(["runs"], { user }) }, user)],
    ["Origin", words(run.origin)],
    ["Conversation", conversation && h("a", { href: route(["runs"], { user, conversation }) }, conversation)],
    ["Trace", run.traceId && h("code", run.traceId)],
    ...Object.entries(run.labels),
  ]);
}

async function followScores(run, element, pauses, signal) {
  const say = (text) => fill(element, h("p.content.faint", text));
  for (const pause of pauses) {
    await sleep(pause, signal);
    try {
      const { record } = await call("EvaluationService/GetRunRecord", { runId: run.id }, signal);
      if (record.scores.length > 0) fill(element, scoreTable(record.scores));
      else say(record.scoring ? "The run is being scored…" : "This run was not scored. An agent's Monitor sets the share of runs that are.");
      if (!record.scoring) return;
    } catch (error) {
      say(error.code === "not_found" ? "The evaluator has no record of this run yet." : explain(error));
    }
  }
}

function scoreTable(scores) {
  return table([
    ["Grade", (score) => enumBadge(score.grade)],
    ["Check", (score) => h("code", score.name), "short"],
    ["Score", (score) => percent(score.value), "number"],
    ["Reason", (score) => [score.reason && explain({ message: score.reason }), score.judgeRunId && [" ", runLink(score.judgeRunId, "The judge's run")]], "text"],
  ], scores);
}
