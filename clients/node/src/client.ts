import type { AgentOptions } from "node:https";
import { parse, unjudged, type Decision } from "./decision";
import { Transport, type Reply } from "./transport";

const MAX_BODY_BYTES = 1 << 20;
const MAX_WAIT_MS = 86_400_000;
const LOG_EVERY_MS = 10_000;

export type Attributes = Record<string, string | number | null | undefined>;

export interface Check {
  attributes?: Attributes;
  /** Whom the application's own authenticator found. */
  authenticated?: Attributes;
  action?: string;
  /** A number of requests, or an amount for each unit. */
  cost?: number | Record<string, number>;
  /** Give the verdict and spend nothing. */
  peek?: boolean;
  /** A raw HTTP request, as the HTTP API takes it. */
  request?: { headers?: object; [field: string]: unknown };
  /** How long to stand in line for a slot. */
  waitMs?: number;
  /** Names a job, so that it is not taken for a duplicate of itself. */
  holder?: string;
  /** "never" asks for no ticket, and so takes no slot. */
  finish?: "ticket" | "never";
}

/** How a request or a job ended. */
export interface Result {
  status?: number;
  /** What it really cost. A unit that is left out keeps its estimate. */
  cost?: Check["cost"];
  /** The client left or the work crashed, so that the status refunds nothing. */
  aborted?: boolean;
}

/** What came of presenting a ticket. It is "gone" if it is unknown, has expired, is settled or has lost its slot. */
export type Answer = "done" | "gone" | "invalid" | "unavailable";

export interface Options {
  /** Default: http://127.0.0.1:8080. */
  url?: string;
  token?: string;
  /** Bounds a whole call. Default: 250. */
  timeoutMs?: number;
  /** The verdict when the server gives none. Default: "allow". */
  onError?: "allow" | "deny";
  tls?: AgentOptions;
  /** Default: console.error. */
  log?: (message: string) => void;
}

/** The token or the URL is wrong, so that no check can succeed. */
export class ConfigurationError extends Error {
  override name = "ConfigurationError";
}

/** A client of one Weir server. Make one for the whole process. */
export class Client {
  readonly #transport: Transport;
  readonly #outageStatus: number;
  readonly #log: (message: string) => void;
  readonly #quietUntil = new Map<string, number>();
  /** The bypass headers that the last verdict named. */
  #bypass?: string[];

  constructor({ url = "http://127.0.0.1:8080", token, timeoutMs = 250, onError = "allow", tls, log = console.error, ...unknown }: Options = {}) {
    // A bare URL or a misspelt option would leave the default in force, and admit everything.
    if (Object.keys(unknown).length > 0) throw new TypeError("the options are an object of url, token, timeoutMs, onError, tls and log");
    token = token?.trim();
    if (token && !/^[ -~]+$/.test(token)) throw new TypeError("token must be one line of ASCII");
    if (!(timeoutMs > 0 && timeoutMs < 2 ** 31)) throw new TypeError("timeoutMs must be a positive number");
    if (onError !== "allow" && onError !== "deny") throw new TypeError('onError must be "allow" or "deny"');
    const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
    this.#transport = new Transport(url, headers, timeoutMs, tls);
    this.#outageStatus = onError === "allow" ? 200 : 503;
    this.#log = log;
  }

  /** Judges a request, and charges it if it is admitted. A ticket in the decision has to be finished. */
  async check({ waitMs, ...check }: Check = {}): Promise<Decision> {
    const wait = waitMs && Math.ceil(waitMs);
    const reply = await this.#call("/v1/check", { ...check, wait_ms: wait }, wait);
    const verdict = parse(reply);
    if (verdict) {
      this.#bypass = verdict.strip;
      return verdict;
    }
    // A job that waits has a hard cap, so silence never admits it.
    return { ...this.#failure(reply, wait ? 503 : this.#outageStatus), strip: this.bypassHeaders(Object.keys(check.request?.headers ?? {})) };
  }

  /** What to strip from a request that has these headers and gets no verdict. */
  bypassHeaders(names: string[]): string[] {
    // Before the first verdict, names are all there is to go by.
    return this.#bypass ?? names.filter((name) => /bypass/i.test(name));
  }

  /** Settles a ticket, once. It never rejects. */
  finish(ticket: string, result: Result = {}): Promise<Answer> {
    return this.#present("/v1/finish", { ...result, ticket });
  }

  /** Extends a ticket and its leases. It never rejects. */
  renew(ticket: string): Promise<Answer> {
    return this.#present("/v1/renew", { ticket });
  }

  /** Has the server compare `authenticated` with its own view of `request`. It spends nothing. */
  async report(report: Pick<Check, "attributes" | "authenticated" | "request">): Promise<void> {
    const reply = await this.#call("/v1/identity", report);
    if (reply.status !== 204) this.#failure(reply);
  }

  /** Closes the connections. They do not keep the process alive. */
  close(): void {
    this.#transport.close();
  }

  async #present(path: string, fields: Result & { ticket: string }): Promise<Answer> {
    // Only a value that JSON cannot hold, such as a bigint, makes a call throw.
    const reply = await this.#call(path, fields).catch((error: unknown) => ({ status: 400, headers: {}, body: String(error) }));
    if (reply.status === 204) return "done";
    if (reply.status === 409 || reply.status === 410) return "gone";
    const answer = reply.status === 400 || reply.status === 413 ? "invalid" : "unavailable";
    this.#complain(answer, reply);
    return answer;
  }

  /** A call that gets no reply has status 0. */
  async #call(path: string, check: Check & { wait_ms?: number }, waitMs = 0): Promise<Reply> {
    const fields = { ...check, attributes: texts(check.attributes), authenticated: texts(check.authenticated) };
    // NaN would be written as null, which is the default cost.
    const text = JSON.stringify(fields, (_, value: unknown) => (typeof value === "number" && !isFinite(value) ? String(value) : value));
    const body = Buffer.from(text);
    // The server hangs up on such a body, which would pass for an outage.
    if (body.length > MAX_BODY_BYTES) return { status: 413, headers: {}, body: "the call is too large" };
    return this.#transport.post(path, body, Math.min(Math.max(waitMs, 0), MAX_WAIT_MS) || 0).catch((error: unknown) => ({ status: 0, headers: {}, body: String(error) }));
  }

  #failure(reply: Reply, outageStatus = this.#outageStatus): Decision {
    const { status } = reply;
    if ((status >= 300 && status < 400) || [401, 403, 404, 405].includes(status)) {
      throw new ConfigurationError(`weir: check the token and the URL: ${cause(reply)}`);
    }
    // What a client can provoke must never earn it the outage's verdict.
    const invalid = status >= 400 && status < 500 && status !== 408 && status !== 429;
    const decision = invalid ? unjudged(status, "invalid") : unjudged(outageStatus, "unavailable");
    this.#complain(decision.reason, reply);
    return decision;
  }

  #complain(reason: string, reply: Reply): void {
    const now = performance.now();
    if (now < (this.#quietUntil.get(reason) ?? 0)) return;
    this.#quietUntil.set(reason, now + LOG_EVERY_MS);
    this.#log(`weir: ${reason}: ${cause(reply)}`);
  }
}

function cause({ status, body }: Reply): string {
  return `${status || "failed"} ${JSON.stringify(body.slice(0, 300))}`;
}

function texts(attributes?: Attributes | null): object | undefined {
  if (!attributes) return undefined;
  return Object.fromEntries(Object.entries(attributes).map(([name, value]) => [name, typeof value === "number" ? String(value) : (value ?? "")]));
}
