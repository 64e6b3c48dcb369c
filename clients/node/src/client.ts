import type { AgentOptions } from "node:https";
import { parse, unjudged, type Decision } from "./decision";
import { Transport, type Reply } from "./transport";

const MAX_BODY_BYTES = 1 << 20;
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
  request?: object;
}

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

  /** Judges a request, and charges it if it is admitted. */
  async check(check: Check = {}): Promise<Decision> {
    const reply = await this.#call("/v1/check", check);
    return parse(reply) ?? this.#failure(reply);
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

  /** A call that gets no reply has status 0. */
  async #call(path: string, check: Check): Promise<Reply> {
    const fields = { ...check, attributes: texts(check.attributes), authenticated: texts(check.authenticated) };
    // NaN would be written as null, which is the default cost.
    const text = JSON.stringify(fields, (_, value: unknown) => (typeof value === "number" && !isFinite(value) ? String(value) : value));
    const body = Buffer.from(text);
    // The server hangs up on such a body, which would pass for an outage.
    if (body.length > MAX_BODY_BYTES) return { status: 413, headers: {}, body: "the call is too large" };
    return this.#transport.post(path, body).catch((error: unknown) => ({ status: 0, headers: {}, body: String(error) }));
  }

  #failure({ status, body }: Reply): Decision {
    const cause = `${status || "failed"} ${JSON.stringify(body.slice(0, 300))}`;
    if ((status >= 300 && status < 400) || [401, 403, 404, 405].includes(status)) {
      throw new ConfigurationError(`weir: check the token and the URL: ${cause}`);
    }
    // What a client can provoke must never earn it the outage's verdict.
    const invalid = status >= 400 && status < 500 && status !== 408 && status !== 429;
    const decision = invalid ? unjudged(status, "invalid") : unjudged(this.#outageStatus, "unavailable");
    const now = performance.now();
    if (now >= (this.#quietUntil.get(decision.reason) ?? 0)) {
      this.#quietUntil.set(decision.reason, now + LOG_EVERY_MS);
      this.#log(`weir: ${decision.reason}: ${cause}`);
    }
    return decision;
  }
}

function texts(attributes?: Attributes | null): object | undefined {
  if (!attributes) return undefined;
  return Object.fromEntries(Object.entries(attributes).map(([name, value]) => [name, typeof value === "number" ? String(value) : (value ?? "")]));
}
