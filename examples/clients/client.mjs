// Starts a run, streams it, reconnects from its cursor, and approves its calls.

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const MAX_RECONNECTS = 30;
const { REINS_SERVER, REINS_API_KEY, REINS_CA } = process.env;

function connect() {
  const protos = loadSync("reins/v1/run_service.proto", {
    includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))],
    keepCase: true,
    longs: Number,
    enums: String,
    defaults: true,
    oneofs: true,
  });
  const { RunService } = grpc.loadPackageDefinition(protos).reins.v1;
  const key = new grpc.Metadata();
  key.set("authorization", `Bearer ${REINS_API_KEY}`);
  const credentials = grpc.credentials
    .createSsl(REINS_CA ? readFileSync(REINS_CA) : null)
    .compose(grpc.credentials.createFromMetadataGenerator((_, give) => give(null, key)));
  return new RunService(REINS_SERVER, credentials, { "grpc.max_receive_message_length": 64 << 20 });
}

/** A real application would ask a person. Sending a decision twice is harmless. */
async function approve(runs, event) {
  for (const { kind, run_id, call_id, ...call } of event.run_paused?.pending_calls ?? []) {
    if (kind !== "PENDING_KIND_APPROVAL") continue;
    console.log(`approving ${call.tool} ${call.arguments}`);
    await promisify(runs.DecideCall).call(runs, { run_id, call_id, decision: "DECISION_APPROVE" });
  }
}

async function follow(runs, spec) {
  // With a request_id, starting again finds the same run.
  const start = { spec, request_id: randomUUID() };
  let run_id = "";
  let cursor = 0;
  for (let attempt = 0; attempt < MAX_RECONNECTS; attempt++) {
    if (run_id) console.log(`reconnecting after ${cursor}`);
    const stream = run_id ? runs.WatchRun({ run_id, after_sequence: cursor }) : runs.StreamRun(start);
    try {
      for await (const { event, delta } of stream) {
        if (delta) console.log(`  text ${JSON.stringify(delta.text)}`);
        if (!event) continue;
        await approve(runs, event);
        console.log(`${event.sequence} ${event.kind}`);
        run_id ||= event.run_accepted.run_id;
        cursor = event.sequence;
        if (event.run_ended) return event.run_ended;
        // Hangs up once, only to show that the run goes on without it.
        if (event.call_opened && attempt === 0) break;
      }
    } catch (error) {
      if (error.code !== grpc.status.UNAVAILABLE) throw error;
      console.error(error.details);
      await sleep(1000);
    } finally {
      stream.on("error", () => {}).cancel();
    }
  }
  throw new Error("the gateway is out of reach");
}

try {
  const [agent, input] = process.argv.slice(2);
  if (!input || !REINS_SERVER || !REINS_API_KEY) {
    throw new Error("usage: REINS_SERVER=HOST:PORT REINS_API_KEY=KEY client.mjs AGENT TEXT");
  }
  const ended = await follow(connect(), { agent, input });
  if (ended.state !== "RUN_STATE_SUCCEEDED") throw new Error(ended.error || "the run was cancelled");
  console.log(ended.output);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
