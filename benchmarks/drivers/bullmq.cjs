// BullMQ on Redis. It keeps its last 1,000 completed jobs, as its guide suggests.
const { Queue, Worker } = require("bullmq");
const Redis = require("ioredis");
const { main, orders } = require("./common.cjs");

const connection = new Redis(orders.redis, { maxRetriesPerRequest: null });

function connect() {
  const queue = new Queue("default", { connection });
  return {
    send: (n) => queue.add("job", { n }),
    sendMany: (numbers) => queue.addBulk(numbers.map((n) => ({ name: "job", data: { n } }))),
  };
}

function work(job) {
  const options = { connection, concurrency: orders.concurrency, removeOnComplete: { count: 1000 } };
  new Worker("default", ({ data }) => job(data.n), options).on("error", console.error);
}

main(connect, work);
