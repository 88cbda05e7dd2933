// Checks on Apache's gRPC SDK for Node.js. `tests/apache/README.md` has the calling convention.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { ConsumeResult, Producer, PushConsumer, SimpleConsumer } from "rocketmq-client-nodejs";
import definitions from "rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb.js";

const { COMMIT, ROLLBACK, TRANSACTION_RESOLUTION_UNSPECIFIED: UNDECIDED } = definitions.TransactionResolution;
const PATIENCE_MS = 90_000;
// Longer than any check, so that no message comes again unless the check asks for that.
const INVISIBLE_MS = 600_000;

/** Makes the clients of one check. Its group has the name of its topic. */
class Sdk {
  constructor(endpoints, topic) {
    const { ACCESS_KEY: accessKey, SECRET_KEY: accessSecret } = process.env;
    this.options = { endpoints, namespace: "", sessionCredentials: accessKey && { accessKey, accessSecret } };
    this.topic = topic;
  }

  message(body, fields = {}) {
    return { topic: this.topic, body: Buffer.from(body), ...fields };
  }

  producer(check) {
    return start(new Producer({ ...this.options, topic: this.topic, checker: check && { check } }));
  }

  consumer(consumerGroup = this.topic, topic = this.topic) {
    return start(new SimpleConsumer({ ...this.options, consumerGroup, subscriptions: new Map([[topic, "*"]]) }));
  }

  deadLetterConsumer() {
    return this.consumer(`${this.topic}-reader`, `%DLQ%${this.topic}`);
  }

  /** Starts a push consumer, and returns the list to which it adds each delivery. */
  async listen(succeeds = () => true) {
    const deliveries = [];
    const consume = (message) => {
      const delivery = { body: text(message), group: message.messageGroup, attempt: message.deliveryAttempt };
      deliveries.push(delivery);
      return succeeds(delivery) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    };
    const subscriptions = new Map([[this.topic, "*"]]);
    await start(
      new PushConsumer({ ...this.options, consumerGroup: this.topic, subscriptions, messageListener: { consume } }),
    );
    return deliveries;
  }
}

async function start(client) {
  await client.startup();
  return client;
}

function text(message) {
  return message.body.toString();
}

/** Calls `step` until the list has that many entries. */
async function fill(list, count, step = () => sleep(100)) {
  const deadline = Date.now() + PATIENCE_MS;
  while (list.length < count) {
    assert(Date.now() < deadline, `waited for ${count} entries; got ${JSON.stringify(list)}`);
    await step();
  }
  return list;
}

async function receiveOne(consumer) {
  const messages = [];
  await fill(messages, 1, async () => messages.push(...(await consumer.receive(1, INVISIBLE_MS))));
  assert(!messages[0].corrupted, "the digest is wrong");
  return messages[0];
}

async function takeOne(consumer) {
  const message = await receiveOne(consumer);
  await consumer.ack(message);
  return message;
}

/** Checks that this body comes, and then no other. */
async function expectOnly(consumer, body) {
  assert.equal(text(await takeOne(consumer)), body);
  assert.deepEqual((await consumer.receive(1, INVISIBLE_MS)).map(text), []);
}

async function begin(sdk, producer, body) {
  const transaction = producer.beginTransaction();
  await producer.send(sdk.message(body), transaction);
  return transaction;
}

const checks = {
  async normal(sdk) {
    const [producer, consumer] = [await sdk.producer(), await sdk.consumer()];
    const fields = { tag: "étiquette", keys: ["a", "键"], properties: new Map([["颜色", "红"]]) };
    const { messageId } = await producer.send(sdk.message("火箭 🚀", fields));
    const message = await takeOne(consumer);
    assert.deepEqual([message.messageId, message.topic, text(message)], [messageId, sdk.topic, "火箭 🚀"]);
    assert.deepEqual([message.tag, message.keys, message.properties.get("颜色")], [fields.tag, fields.keys, "红"]);
    assert.equal(message.deliveryAttempt, 1);
    await producer.shutdown();
    await consumer.shutdown();
  },

  async simple_retry(sdk) {
    const [producer, consumer] = [await sdk.producer(), await sdk.consumer()];
    const { messageId } = await producer.send(sdk.message("twice"));
    await consumer.changeInvisibleDuration(await receiveOne(consumer), 1000);
    const again = await takeOne(consumer);
    assert.deepEqual([again.messageId, again.deliveryAttempt], [messageId, 2]);
  },

  async delay(sdk) {
    const [producer, consumer] = [await sdk.producer(), await sdk.consumer()];
    const deliveryTimestamp = new Date(Date.now() + 4000);
    await producer.send(sdk.message("later", { deliveryTimestamp }));
    const message = await takeOne(consumer);
    // Apache's timers go by whole seconds, and can be that early.
    assert(Date.now() >= deliveryTimestamp - 1000, "it is early");
    assert.deepEqual(message.deliveryTimestamp, deliveryTimestamp);
  },

  async delay_recall(sdk) {
    const [producer, consumer] = [await sdk.producer(), await sdk.consumer()];
    const deliveryTimestamp = new Date(Date.now() + 10_000);
    const { messageId, recallHandle } = await producer.send(sdk.message("recalled", { deliveryTimestamp }));
    assert.equal((await producer.recallMessage(sdk.topic, recallHandle)).messageId, messageId);
    await producer.send(sdk.message("kept", { deliveryTimestamp }));
    await expectOnly(consumer, "kept");
  },

  async transaction(sdk) {
    const producer = await sdk.producer(async () => UNDECIDED);
    await begin(sdk, producer, "open");
    await (await begin(sdk, producer, "rolled back")).rollback();
    await (await begin(sdk, producer, "committed")).commit();
    await expectOnly(await sdk.consumer(), "committed");
  },

  async transaction_orphans(sdk) {
    const asked = [];
    const producer = await sdk.producer(async (message) => {
      asked.push(text(message));
      return text(message) === "commit" ? COMMIT : ROLLBACK;
    });
    await begin(sdk, producer, "roll back");
    assert.equal((await fill(asked, 1))[0], "roll back");
    await begin(sdk, producer, "commit");
    await expectOnly(await sdk.consumer(), "commit");
  },

  async fifo(sdk) {
    const [deliveries, producer] = [await sdk.listen(), await sdk.producer()];
    const sent = Array.from({ length: 30 }, (_, step) => ({ body: `${step}`, group: `order-${step % 3}`, attempt: 1 }));
    for (const { body, group } of sent) {
      await producer.send(sdk.message(body, { messageGroup: group }));
    }
    // Sorting is stable, so it keeps the order within a group.
    const byGroup = (a, b) => a.group.localeCompare(b.group);
    assert.deepEqual((await fill(deliveries, 30)).toSorted(byGroup), sent.toSorted(byGroup));
  },

  async push_dead_letter(sdk) {
    const deliveries = await sdk.listen(({ body, attempt }) => body !== "poison" && attempt > 1);
    const producer = await sdk.producer();
    for (const body of ["fails once", "poison"]) {
      await producer.send(sdk.message(body));
    }
    assert.equal(text(await takeOne(await sdk.deadLetterConsumer())), "poison");
    const attempts = (await fill(deliveries, 4)).map(({ body, attempt }) => `${body} ${attempt}`);
    assert.deepEqual(attempts.toSorted(), ["fails once 1", "fails once 2", "poison 1", "poison 2"]);
  },

  // The SDK does not understand a list of delays as a retry policy, so in an orderly group it makes only one attempt.
  async fifo_dead_letter(sdk) {
    const [deliveries, producer] = [await sdk.listen(({ body }) => body !== "poison"), await sdk.producer()];
    for (const body of ["poison", "fine"]) {
      await producer.send(sdk.message(body, { messageGroup: "order" }));
    }
    assert.equal(text(await takeOne(await sdk.deadLetterConsumer())), "poison");
    const bodies = (await fill(deliveries, 2)).map(({ body }) => body);
    assert.deepEqual(bodies, ["poison", "fine"]);
  },
};

const [endpoint, prefix, ...names] = process.argv.slice(2);

async function passes(name) {
  try {
    await checks[name](new Sdk(endpoint, `${prefix}-${name}`));
  } catch (error) {
    console.log(`failed ${name}`, error);
    return false;
  }
  console.log(`passed ${name}`);
  return true;
}

const results = await Promise.all(names.map(passes));
// Clients that still run would keep the process alive.
process.exit(results.every(Boolean) ? 0 : 1);
