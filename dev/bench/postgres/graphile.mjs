// graphile-worker with batching. Arguments: migrate|send|receive URL COUNT BATCH CONNECTIONS PAYLOAD. Prints the seconds.
import { Logger, makeWorkerUtils, run } from "graphile-worker";

const [action, connectionString, ...rest] = process.argv.slice(2);
const [count, batch, connections] = rest.map(Number);
const payload = JSON.parse(rest[3]);
const logger = new Logger(() => () => {});
const utils = await makeWorkerUtils({ connectionString, logger });

const actions = {
  migrate: () => utils.migrate(),

  async send() {
    let left = count;
    const connection = async () => {
      while (left > 0) {
        const size = Math.min(batch, left);
        left -= size;
        await utils.addJobs(Array(size).fill({ identifier: "job", payload }));
      }
    };
    await Promise.all(Array.from({ length: connections }, connection));
  },

  async receive() {
    const worker = {
      connectionString,
      concurrentJobs: 24,
      maxPoolSize: 25,
      localQueue: { size: batch },
      completeJobBatchDelay: 0,
      failJobBatchDelay: 0,
    };
    let left = count;
    let finish;
    const finished = new Promise((resolve) => (finish = resolve));
    const taskList = { job: () => void (--left === 0 && finish()) };
    const start = () => run({ preset: { worker }, taskList, logger, noHandleSignals: true, crontab: "" });
    const runners = await Promise.all(Array.from({ length: connections }, start));
    await finished;
    await Promise.all(runners.map((runner) => runner.stop()));
  },
};

const began = performance.now();
await actions[action]();
console.log((performance.now() - began) / 1000);
await utils.release();
