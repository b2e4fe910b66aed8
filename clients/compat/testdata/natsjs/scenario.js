// Publishes and consumes through the server given, and prints what it sees.
import { connect, headers } from "@nats-io/transport-node";
import { AckPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";

const nc = await connect({ servers: process.argv[2] });
nc.subscribe("greet.*", { callback: (_, m) => m.respond(`hello, ${m.string()}`) });
console.log((await nc.request("greet.me", "node", { timeout: 60_000 })).string());

const manager = await jetstreamManager(nc, { timeout: 60_000 });
await manager.streams.add({ name: "JS", subjects: ["js.>"] });
await manager.consumers.add("JS", { durable_name: "worker", ack_policy: AckPolicy.Explicit });

const js = jetstream(nc, { timeout: 60_000 });
for (const id of ["a", "b", "a", "c"]) {
  const h = headers();
  h.set("Colour", "red");
  const ack = await js.publish(`js.${id}`, `body ${id}`, { msgID: id, headers: h });
  console.log("stored", ack.stream, ack.seq, ack.duplicate);
}

const show = (m) => console.log(m.subject, m.string(), m.headers.get("Colour"), m.seq, m.info.pending);
const worker = await js.consumers.get("JS", "worker");
for await (const m of await worker.fetch({ max_messages: 2 })) {
  show(m);
  await m.ackAck();
}
for await (const m of await worker.consume()) {
  show(m);
  await m.ackAck();
  break;
}
const ordered = await js.consumers.get("JS");
for await (const m of await ordered.fetch({ max_messages: 3 })) {
  show(m);
}
await nc.close();
