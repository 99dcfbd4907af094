// A real mesh under `reins up` in a temporary home, and its command line.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

/** How long to wait for anything. Only a failing test waits this long. */
export const PATIENCE = Number(process.env.CONSOLE_PATIENCE ?? 90) * 1000;

const BINARY = process.env.REINS_BIN ?? fileURLToPath(new URL("../../target/debug/reins", import.meta.url));

export async function startMesh(settings = {}) {
  const home = await mkdtemp(join(tmpdir(), "reins-console-"));
  const inherited = Object.entries(process.env).filter(([name]) => !/^(REINS|OTEL)_/.test(name));
  const env = { ...Object.fromEntries(inherited), REINS_HOME: home, REINS_LOG: "error", REINS_EMBEDDING_MODEL: "off", ...settings };
  const launcher = spawn(BINARY, ["up", "--json", "--listen", "127.0.0.1:0"], { env, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(launcher, "exit");
  process.once("exit", () => launcher.kill());
  const [ready] = await Promise.race([
    once(createInterface(launcher.stdout), "line"),
    exited.then(() => Promise.reject(new Error("`reins up` stopped"))),
  ]);

  /** Runs a command and gives its JSON. Some print it and exit with 1 or 3, as for a failed run. */
  const reins = (args, input = "") => new Promise((resolve, reject) => {
    const child = execFile(BINARY, ["--json", ...args], { env, maxBuffer: Infinity }, (error, stdout, stderr) => {
      const value = stdout && JSON.parse(stdout);
      if (error && (!value || value.error?.message)) reject(new Error(`reins ${args.join(" ")}: ${stdout}${stderr}`));
      else resolve(value);
    });
    child.stdin.on("error", () => {}).end(input);
  });

  async function pidOf(name) {
    const services = JSON.parse(await readFile(join(home, "services.json"), "utf8"));
    return services.find((service) => service.name === name).pid;
  }

  const { address, console: link } = JSON.parse(ready);
  return {
    home,
    address,
    link,
    reins,
    /** What a command prints for a person. */
    text: (args) => new Promise((resolve) => execFile(BINARY, args, { env }, (_, stdout) => resolve(stdout))),
    apply: (yaml, ...options) => reins(["apply", "-f", "-", ...options], yaml),
    /** Kills a service, and waits until the launcher has restarted it. */
    async crash(name) {
      const killed = await pidOf(name);
      process.kill(killed, "SIGKILL");
      const isBack = async () => (await pidOf(name)) !== killed && (await reins(["status"])).ready;
      for (const start = Date.now(); !(await isBack().catch(() => false)); await sleep(200)) {
        if (Date.now() - start > PATIENCE) throw new Error(`the ${name} did not come back`);
      }
    },
    async stop() {
      launcher.kill();
      await exited;
      await rm(home, { recursive: true });
    },
  };
}
