// A fork beside the run that it was made from.

import { fill, h, oncePerFrame } from "../dom.js";
import { amount, oneLine } from "../format.js";
import { t } from "../i18n.js";
import { Journal } from "../journal.js";
import { Turn } from "../parts/turn.js";
import { agentName, card, code, empty, facts, heading, runBadge } from "../parts/widgets.js";

export async function fork({ id, me, signal }) {
  const forked = new Journal(id, signal);
  await forked.load();
  const { sourceRunId, tool } = forked.run;
  if (!sourceRunId || tool) return empty(t`This run is no fork`, t`Open a run, select a step, and fork it there.`);
  const original = new Journal(sourceRunId, signal);
  await original.load();
  const step = forked.events.find((event) => event.forked)?.forked.step ?? 1;
  return h("div.page.broad",
    heading(t`A fork at step ${step}`, h("bdi", oneLine(original.run.input))),
    h("div.sides", side(t`Original`, original, me, signal), side(t`Fork`, forked, me, signal)));
}

function side(title, journal, me, signal) {
  const turn = new Turn(journal, { me, signal });
  const [state, about] = [h("span"), h("div")];
  const draw = () => {
    const { run, events } = journal;
    const models = new Set(events.flatMap(({ modelReplied }) => modelReplied?.model ?? []));
    fill(state, runBadge(run));
    fill(about, facts([
      [t`Agent`, [agentName(run.agent, run.agentVersion), events[0].runAccepted.spec.draft && ` (${t`with drafts`})`]],
      [t`Model`, models.size > 0 && [...models].map((name) => [code(name), " "])],
      [t`Cost`, amount(run.usage?.cost)],
    ]));
  };
  journal.addEventListener("change", oncePerFrame(draw));
  journal.watch().catch((error) => signal.aborted || turn.problem.show(error));
  draw();
  turn.draw();
  const element = card([h("h2", title), state], h("div.content.panel", about, turn.element));
  element.ariaLabel = title;
  return element;
}
