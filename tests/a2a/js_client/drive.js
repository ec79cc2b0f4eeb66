// Takes the official client through every method, and prints what it was given.
import * as a2a from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";

const client = await new ClientFactory().createFromUrl(process.argv[2]);
const signed = { serviceParameters: { Authorization: "Bearer ann-key" } };

const request = (part, ids = {}) =>
  a2a.SendMessageRequest.fromJSON({
    message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [part], ...ids },
  });
const send = async (...given) => a2a.Task.toJSON(await client.sendMessage(request(...given), signed));
const gather = async (stream, onFirst = () => {}) => {
  const updates = [];
  for await (const update of stream) {
    if (updates.push(a2a.StreamResponse.toJSON(update)) === 1) await onFirst();
  }
  return updates;
};

const seen = { sent: await send({ text: "Hello" }) };
const { contextId } = seen.sent;
seen.streamed = await gather(client.sendMessageStream(request({ text: "Refund" }, { contextId }), signed));
const { id } = seen.streamed[0].task;
seen.subscribed = await gather(client.resubscribeTask({ id }, signed), async () => {
  seen.approved = await send({ data: { approve: true } }, { taskId: id });
});
seen.got = a2a.Task.toJSON(await client.getTask({ id }, signed));
const waiting = await send({ text: "Another" }, { contextId });
seen.cancelled = a2a.Task.toJSON(await client.cancelTask({ id: waiting.id }, signed));
seen.listed = a2a.ListTasksResponse.toJSON(await client.listTasks(a2a.ListTasksRequest.fromJSON({}), signed));
seen.missing = await client.getTask({ id: "none" }, signed).catch((error) => error.name);
console.log(JSON.stringify(seen));
