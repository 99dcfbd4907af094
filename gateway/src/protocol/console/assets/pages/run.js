// One run as a live waterfall.

import { call, sleep } from "../api.js";
import { fill, h, oncePerFrame, route } from "../dom.js";
import { amount, compact, count, dateTime, duration, oneLine, percent, runningTime, tokens, words } from "../format.js";
import { listOf, t } from "../i18n.js";
import { Journal, hasEnded } from "../journal.js";
import { action } from "../parts/action.js";
import { feedback } from "../parts/feedback.js";
import { Inspector } from "../parts/inspector.js";
import { panel } from "../parts/panel.js";
import { PendingList } from "../parts/pending.js";
import { Waterfall } from "../parts/waterfall.js";
import { agentName, card, code, enumBadge, explain, facts, link, notice, runBadge, runLink, stat, table, warnings } from "../parts/widgets.js";
import { spanOf } from "../spans.js";

const TICK = 500;
/** The evaluator's record appears a moment after the run ends, and its scores may take longer. */
const SCORE_PAUSES = [1000, 1000, 2000, 4000, 8000, 16_000, 32_000];

export async function run({ id, me, signal, reload }) {
  const journal = new Journal(id, signal);
  await journal.refresh();
  const inspector = new Inspector(me, signal);
  const waterfall = new Waterfall((span) => inspector.show(span));
  const pending = new PendingList({ me, signal, onCompleted: journal.refresh });
  const [header, numbers, problems, interruption, verdict] = [h("header.heading"), h("div.stats.card"), h("div.panel"), h("div.panel"), h("div.panel")];
  const nextFailure = h("button", { hidden: true, onclick: () => waterfall.selectNextFailure() }, t`Next failure`);

  let drawnState = null;
  const draw = oncePerFrame(() => {
    const { run } = journal;
    const root = spanOf(journal);
    if (root) waterfall.draw(root);
    nextFailure.hidden = !root || !hasFailure(root);
    fill(numbers, totals(journal, root));
    pending.show(run.pendingCalls);
    if (drawnState === run.state) return;
    drawnState = run.state;
    fill(header, title(run, journal.refresh));
    fill(problems,
      run.error && notice(run.state === "RUN_STATE_FAILED" ? "bad" : "warn", h("strong", `${words(run.ending)}. `), explain({ message: run.error })),
      warnings(run.warnings));
    if (hasEnded(run) && !run.parentId) fill(verdict, scoreCard(run, signal));
  });

  journal.addEventListener("change", draw);
  journal.watchWithChildren().then(() => {
    const root = spanOf(journal);
    waterfall.draw(root);
    if (root.tone === "bad") waterfall.selectEnding();
  }, (error) => signal.aborted || fill(interruption, notice("bad", t`The trace may be incomplete.`, " ", explain(error), " ", h("button.small", { onclick: reload }, t`Try again`))));
  const clock = setInterval(() => hasEnded(journal.run) || draw(), TICK);
  signal.addEventListener("abort", () => clearInterval(clock));
  draw();

  return h("div.page.broad",
    fill(header, title(journal.run, journal.refresh)), interruption, problems, pending.element, numbers,
    h("div.trace", card([h("h2", t`Trace`), h("div.row", Waterfall.legend(), waterfall.zoomSwitch, nextFailure)], waterfall.element), inspector.element),
    verdict,
    card(t`Details`, h("div.content", details(journal.run, me))));
}

const hasFailure = (span) => span.children.some((child) => child.tone === "bad" || hasFailure(child));

function title(run, refresh) {
  const cancel = () => call("RunService/CancelRun", { runId: run.id }).then(refresh);
  const isFork = run.sourceRunId && !run.tool;
  return [
    h("div",
      h("p.crumbs", link(["runs"], t`Runs`), run.parentId && [" / ", runLink(run.parentId, t`Parent run`)], " / ", agentName(run.agent || run.tool, run.agentVersion)),
      h("h1", h("bdi", oneLine(run.input) || run.id))),
    h("div.row",
      runBadge(run),
      isFork && h("a.button", { href: route(["forks", run.id]) }, t`Show beside the original`),
      !hasEnded(run) && action("button", t`Cancel run`, cancel)),
  ];
}

function totals({ run, events }, root) {
  const now = Date.now();
  const paused = (isQueue) => root?.pauses.filter((pause) => Boolean(pause.isQueue) === isQueue).reduce((sum, { start, end = now }) => sum + end - start, 0);
  const [queued, waited] = [paused(true), paused(false)];
  // The runtime counts up to its latest event.
  const latest = run.state === "RUN_STATE_RUNNING" && events[run.lastSequence - 1];
  const running = runningTime(run) + (latest ? Math.max(now - Date.parse(latest.time), 0) : 0);
  const besides = [queued > 0 && t`${duration(queued)} in the queue`, waited > 0 && t`${duration(waited)} of waiting`].filter(Boolean);
  const failed = run.calls.filter(({ status }) => !/_(SUCCEEDED|UNSPECIFIED|DEFERRED|UNKNOWN)$/.test(status)).length;
  return [
    stat(t`Running time`, duration(running), besides.length > 0 && t`and ${listOf(besides)}`),
    stat(t`Steps`, count(run.turns)),
    stat(t`Calls`, count(run.calls.length), failed > 0 && t`${failed} did not succeed`),
    stat(t`Tokens`, compact(tokens(run.usage)), run.usage && t`${compact(run.usage.inputTokens)} in, ${compact(run.usage.outputTokens)} out`),
    stat(t`Cost`, amount(run.usage?.cost)),
  ];
}

function details(run, me) {
  const { user, conversationId: conversation, release } = run;
  return facts([
    [t`Run`, code(run.id)],
    [t`Start`, dateTime(run.createTime)],
    [t`User`, link(["runs"], user, { user })],
    [t`Origin`, words(run.origin)],
    [t`Conversation`, conversation && [
      link(["runs"], conversation, { user, conversation }),
      user === me.user && run.origin === "ORIGIN_USER" && [" · ", link(["chat"], t`Open in the chat`, { conversation, branch: run.branch })],
    ]],
    [t`Release`, release?.number],
    [t`Made by`, run.tool && run.sourceRunId && runLink(run.sourceRunId, code(run.sourceRunId))],
    [t`Trace id`, run.traceId && code(run.traceId)],
    ...Object.entries(run.labels),
  ]);
}

function scoreCard(run, signal) {
  const pauses = [...SCORE_PAUSES];
  const scores = panel(async (stop) => {
    const record = await call("EvaluationService/GetRunRecord", { runId: run.id }, stop).then(({ record }) => record, (error) => {
      if (error.code !== "not_found") throw error;
    });
    if ((!record || record.scoring) && pauses.length > 0) sleep(pauses.shift(), stop).then(scores.refresh);
    if (record?.scores.length > 0) return scoreTable(record.scores);
    const unscored = record?.scoring ? t`The run is being scored…` : t`This run was not scored. An agent's Monitor sets the share of runs that are.`;
    return h("p.content.faint", record ? unscored : t`The evaluator has no record of this run yet.`);
  }, signal);
  scores.refresh();
  return card([h("h2", t`Scores`), feedback(run, () => sleep(1500, signal).then(scores.refresh))], scores.element);
}

function scoreTable(scores) {
  return table([
    [t`Grade`, (score) => enumBadge(score.grade)],
    [t`Check`, (score) => code(score.name), "short"],
    [t`Score`, (score) => percent(score.value), "number"],
    [t`Reason`, (score) => [score.reason && explain({ message: score.reason }), score.judgeRunId && [" ", runLink(score.judgeRunId, t`The judge's run`)]], "text"],
  ], scores);
}
