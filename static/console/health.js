// The status as tiles and tables. What the server could not read is said to be unknown, and never shown as zero.

/** @import { Backlog, Health, PushProvider, Status } from "../sdk/tidings.js" */
import { h } from "../ui/dom.js";
import { describe } from "../ui/widgets.js";
import { bounded, count, duration, number, UNKNOWN } from "./format.js";
import { PROVIDERS } from "./notifications.js";
import { badge, notice, quiet, table, time } from "./parts.js";
import { link } from "./routes.js";

const STATES = /** @type {const} */ ({ up: ["good", "Up"], down: ["bad", "Down"], off: ["idle", "Off"] });
const DATABASES = new Map([
  ["sqlite", "SQLite"],
  ["mysql", "MySQL"],
]);

/** @param {Status} status */
export function warnings({ warnings, degraded, dependencies, outbox = {} }) {
  // Without the database they do not come at all.
  const isLate = degraded && dependencies.database.state === "up";
  const letters = dependencies.rabbitmq.queues?.dead_letters;
  return [
    ...warnings.map((warning) => notice("bad", describe(warning))),
    ...Object.entries(outbox).map(([destination, backlog]) => backlogWarning(destination, backlog)),
    isLate && notice("warn", "Events come about a second late.", "This replica’s sessions depend on the sweep."),
    letters
      ? notice("warn", `RabbitMQ holds ${count(letters, "dead letter")}.`, "No job depends on them: look, then purge.")
      : null,
  ];
}

/**
 * @param {string} destination
 * @param {Backlog} backlog
 */
function backlogWarning(destination, { pending, dead, oldest_seconds, at_least, last_error, unconfigured }) {
  if (pending + dead === 0 || !(last_error || unconfigured)) return null;
  const amounts = [
    pending > 0 && `${bounded(count(pending, "job"), at_least)} pending, the oldest for ${duration(oldest_seconds)}.`,
    dead > 0 && `${bounded(count(dead, "job"), at_least)} dead.`,
  ];
  const list = link("jobs", { state: pending > 0 ? "pending" : "dead", destination });
  const title = unconfigured
    ? `${destination} has jobs, but is not in this replica’s settings.`
    : `Jobs of ${destination} have failed.`;
  return notice(
    dead > 0 ? "bad" : "warn",
    title,
    amounts.filter(Boolean).join(" "),
    last_error && `The oldest one’s error: ${describe(last_error)}`,
    h("a", { href: list }, "See the jobs"),
  );
}

/**
 * @param {Status} status
 * @param {boolean} isStale
 */
export function dependencyTiles({ dependencies }, isStale) {
  const { database, redis, rabbitmq, opensearch, files, jwks } = dependencies;
  const ready = Object.values(rabbitmq.queues?.ready ?? {}).reduce((sum, jobs) => sum + jobs, 0);
  /** @type {(name: string, health: Health, whenUp: string) => HTMLElement} */
  const tile = (name, { state, error }, whenUp) => {
    const [tone, label] = isStale ? /** @type {const} */ (["idle", "Stale"]) : STATES[state];
    const detail = error ? describe(error) : state === "off" ? "Not in use" : whenUp;
    return h("li", { class: "card" }, h("strong", {}, name), badge(tone, label), quiet(detail));
  };
  return [
    tile("Database", database, DATABASES.get(database.kind) ?? database.kind),
    tile("Redis", redis, "Routes and ledgers"),
    tile("RabbitMQ", rabbitmq, `${count(ready, "job")} queued`),
    tile("OpenSearch", opensearch, "The search index"),
    // During an upgrade, an older replica may answer without these.
    files && tile("Files", files, "The bucket or the uploads folder"),
    jwks && tile("Identity provider", jwks, "Keys for signing in"),
    ...Object.entries(PROVIDERS).map(([provider, name]) => {
      const health = dependencies[/** @type {PushProvider} */ (provider)];
      // It is not probed, so it is up before its first request too.
      return health && tile(name, health, "Push notifications; no fault seen");
    }),
  ];
}

const unreadable = () => notice("warn", "Unknown for now.", "This is kept in the database, which cannot be read.");

/** @param {Status} status */
export function backlogTable({ outbox, erasures }) {
  if (!outbox) return unreadable();
  const rows = Object.entries(outbox).map(([destination, { pending, dead, oldest_seconds, at_least }]) => {
    /** @type {(state: string, amount: number) => HTMLElement | string} */
    const jobs = (state, amount) => {
      const label = `${at_least ? "At least " : ""}${count(amount, `${state} job`)} of ${destination}`;
      const attributes = { href: link("jobs", { state, destination }), class: state, "aria-label": label };
      const figure = bounded(number(amount), at_least);
      return amount > 0 ? h("a", attributes, figure) : figure;
    };
    return [
      destination,
      jobs("pending", pending),
      pending > 0 ? bounded(duration(oldest_seconds), at_least) : UNKNOWN,
      jobs("dead", dead),
    ];
  });
  const figures = h("div", { class: "figures" }, table(["Destination", "Pending", "Oldest", "Dead"], rows));
  const isCapped = Object.values(outbox).some((backlog) => backlog.at_least);
  return [
    figures,
    isCapped && quiet("≥ marks a backlog that is too large to count."),
    erasures ? quiet(`${count(erasures, "erasure")} under way.`) : null,
  ];
}

/** @param {Status} status */
export function replicaTable({ replicas, replica, connections }) {
  const rows = replicas?.map(({ id, version, feature_level, redis, rabbitmq, started_at }) => [
    h("code", {}, id),
    feature_level === undefined ? version : `${version}, feature level ${feature_level}`,
    h("span", { class: "unbroken" }, [redis && "Redis", rabbitmq && "RabbitMQ"].filter(Boolean).join(", ") || UNKNOWN),
    time(started_at),
  ]);
  return [
    rows ? table(["Replica", "Version", "Uses", "Started"], rows) : unreadable(),
    quiet(`${replica} answered, and has ${count(connections, "connection")}. Dependencies are as it sees them.`),
  ];
}
