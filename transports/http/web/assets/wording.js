// Puts the API's values into words: times, decisions, spend and limits.

// What is invisible, or reorders the text around it, could disguise what is being approved.
const DECEPTIVE =
  /(?! )[\p{Cf}\p{Z}\p{Co}\p{Default_Ignorable_Code_Point}\x7f-\x9f\u2800\ufffc]/gu;
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];
const OUTCOMES = {
  approved: "Approved",
  denied: "Denied",
  expired: "Expired without an answer",
  withdrawn: "Withdrawn",
};
const LIMIT = /limit of ([\d,.e-]+) \(limits\.([\w.]+)\)\./;
const LIMITS = {
  "per_owner.usd_per_day": (most) => `You have used up your daily budget of ${dollars(most)}.`,
  "per_owner.tokens_per_day": (most) => `You have used up your ${counted(most, "token")} a day.`,
  "per_owner.turns_per_minute": (most) => `You can send ${counted(most, "message")} a minute.`,
  "per_owner.concurrent_turns": (most) =>
    `You can have ${counted(most, "message")} being answered at a time.`,
  "per_turn.usd": (most) => `This reply reached its budget of ${dollars(most)}.`,
  "per_turn.tokens": (most) => `This reply reached its limit of ${counted(most, "token")}.`,
};

export const QUEUED = "Queued. The agent is busy, and will begin as soon as it can.";
export const PERSON = "A person from our team";
export const REPEAT = "A repeat: the same call has already run in this conversation.";
export const SUMMARISED = "Earlier messages were summarised";

export function revealed(text) {
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(DECEPTIVE, (found) => found.split("").map(escaped).join(""));
}

export function moment(time) {
  return new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

/** Such as `3 minutes`. */
export function duration(ms) {
  const seconds = Math.max(1, Math.ceil(ms / 1000));
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["second", 1];
  return counted(Math.round(seconds / size), unit);
}

/** `reader` is the owner who is shown it. */
export function outcomeOf({ outcome, by }, reader) {
  if (outcome === "withdrawn" && !by) return "Withdrawn by a new message";
  if (!by) return OUTCOMES[outcome];
  return `${OUTCOMES[outcome]} by ${by === reader ? "you" : revealed(by)}`;
}

export function waitingFor(approvers = []) {
  if (!approvers.length) return "Waiting for somebody else to approve it.";
  return `Waiting for somebody with the role ${approvers.join(" or ")}.`;
}

/** Of a workflow's wait for an event or a time. */
export function waitOf({ kind, name, expires_at }) {
  if (kind === "timer") return `Goes on by itself ${at(expires_at)}.`;
  const limit = expires_at ? ` It gives up ${at(expires_at)}.` : "";
  return `Goes on when the event “${revealed(name)}” comes.${limit}`;
}

function at(time) {
  const isSoon = Date.parse(time) - Date.now() < 3_600_000;
  return isSoon ? `at ${new Date(time).toLocaleTimeString()}` : `on ${moment(time)}`;
}

/** What a turn took. Whatever is unknown is left out. */
export function spendOf({ tokens_used, cost_usd, model, execution_time_ms: ms }) {
  const tokens = tokens_used?.total_tokens;
  if (!tokens && !model) return "";
  return [
    tokens && counted(tokens, "token"),
    tokens && typeof cost_usd === "number" && dollars(cost_usd),
    model,
    ms && elapsed(ms),
  ]
    .filter(Boolean)
    .join(" · ");
}

/** The server names a limit by its key in the agent file, which a user has never seen. */
export function plainly(message, waitMs) {
  const [matched, most, name] = LIMIT.exec(message) ?? [];
  const limit = LIMITS[name]?.(Number(most.replaceAll(",", "")));
  if (!waitMs) return limit ? limit + message.split(matched)[1] : message;
  const time = waitMs > 120_000 ? `, at ${moment(Date.now() + waitMs)}` : "";
  return `${limit ?? message} Try again in ${duration(waitMs)}${time}.`;
}

export function elapsed(ms) {
  return ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** A fraction of a cent keeps its digits, so that it does not read as free. */
export function dollars(amount) {
  const digits = amount > 0 && amount < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

/** A child's call that has come up for approval says whose it is. */
export function callName(name, agent) {
  return revealed(agent ? `${name} (by ${agent})` : name);
}
