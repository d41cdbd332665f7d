// pg-boss, woken by NOTIFY, and fetching with no pause for as long as its batches come back full.
const { PgBoss } = require("pg-boss");
const { main, orders } = require("./common.cjs");

async function start(options) {
  const boss = new PgBoss({ connectionString: orders.database, ...options });
  return boss.on("error", console.error).start();
}

async function connect() {
  const boss = await start({ supervise: false, schedule: false });
  if (orders.verb === "fill") await boss.createQueue("default", { notify: true });
  return {
    send: (n) => boss.send("default", { n }),
    sendMany: (numbers) => boss.insert("default", numbers.map((n) => ({ data: { n } }))),
  };
}

async function work(job) {
  const boss = await start({ useListenNotify: true });
  const options = { batchSize: orders.concurrency, burstWhenBatchFull: true };
  await boss.work("default", options, (batch) => Promise.all(batch.map(({ data }) => job(data.n))));
}

main(connect, work);
