import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Attributes, Check, Client } from "./client";
import { problem, type Decision } from "./decision";
import { Hold } from "./hold";

/** Node never says that a handler has stopped. Once the client has left, it gets this long to end its response. */
const GRACE_MS = { unanswered: 30_000, streaming: 1000, poll: 50 };

declare global {
  // eslint-disable-next-line @typescript-eslint/no-namespace -- Express's types are extended this way.
  namespace Express {
    interface Request {
      /** Set by Weir's middleware. */
      weir: Gate;
    }
  }
}

type Found = Attributes | undefined | Promise<Attributes | undefined>;

export interface Hooks<Req, Res = ServerResponse> {
  /** Attributes that the server cannot read from the request. */
  attributes?: (req: Req) => Found;
  /** Whom the application's own authenticator finds. */
  authenticate?: (req: Req) => Found;
  /** Answers a refused request. The rate limit headers are already set. */
  refuse?: (req: Req, res: Res, decision: Decision) => unknown;
}

type Identity = Pick<Check, "request" | "attributes" | "authenticated">;

/** One request's decision, what it holds, and further calls under its identity. */
export class Gate extends Hold {
  readonly #client: Client;
  readonly #identity: Identity;

  constructor(
    client: Client,
    identity: Identity,
    readonly decision: Decision,
  ) {
    super(client, decision);
    this.#client = client;
    this.#identity = identity;
  }

  /** Judges a named action, by the rules that list it, and waits out its delay. What it holds is finished with the request. */
  async check(action: string, options: Pick<Check, "attributes" | "cost" | "peek" | "waitMs"> = {}): Promise<Decision> {
    const attributes = { ...this.#identity.attributes, ...options.attributes };
    const decision = await this.#client.check({ ...this.#identity, ...options, action, attributes });
    this.keep(decision);
    if (decision.delayMs && !options.peek) await sleep(decision.delayMs);
    return decision;
  }

  /** Tells the server whom the application authenticated. Later checks use that identity. */
  report(authenticated: Attributes): Promise<void> {
    this.#identity.authenticated = authenticated;
    return this.#client.report(this.#identity);
  }
}

async function open<Req extends IncomingMessage>(client: Client, req: Req, hooks: Omit<Hooks<Req>, "refuse">): Promise<Gate> {
  let gate: Gate | undefined;
  try {
    const identity = { request: describe(req), attributes: await hooks.attributes?.(req), authenticated: await hooks.authenticate?.(req) };
    gate = new Gate(client, identity, await client.check(identity));
  } finally {
    // An error takes the request to the application's handlers and trackers.
    for (const name of gate?.decision.strip ?? client.bypassHeaders(Object.keys(req.headers))) strip(req, name.toLowerCase());
  }
  if (gate.decision.delayMs) await sleep(gate.decision.delayMs);
  return gate;
}

/**
 * Judges a request and answers nothing, for those that Express never sees, such as WebSocket upgrades.
 * The gate is finished when the socket closes, unless you do that sooner.
 */
export async function admit<Req extends IncomingMessage>(client: Client, req: Req, hooks: Omit<Hooks<Req>, "refuse"> = {}): Promise<Gate> {
  const gate = await open(client, req, hooks);
  if (req.socket.destroyed) void gate.finish();
  else req.socket.once("close", () => void gate.finish());
  return gate;
}

/** Finishes gate once the response is over. */
function follow(gate: Gate, { socket }: IncomingMessage, res: ServerResponse): void {
  const closed = () => {
    res.off("close", closed);
    socket.off("close", closed);
    void finishAfter(gate, res);
  };
  if (socket.destroyed || res.writableFinished) return closed();
  res.on("close", closed);
  // A pipelined response that has not had its turn hears nothing of the socket's end.
  if (!res.socket) socket.on("close", closed);
}

async function finishAfter(gate: Gate, res: ServerResponse): Promise<void> {
  const aborted = !res.headersSent;
  const deadline = performance.now() + (aborted ? GRACE_MS.unanswered : GRACE_MS.streaming);
  while (!res.writableEnded && performance.now() < deadline) await sleep(GRACE_MS.poll, undefined, { ref: false });
  await gate.finish({ status: res.headersSent || res.writableEnded ? res.statusCode : undefined, aborted });
}

/** Express middleware. It leaves the request's Gate in `req.weir`. */
export function middleware<Req extends IncomingMessage, Res extends ServerResponse>(client: Client, hooks: Hooks<Req, Res> = {}) {
  async function passes(req: Req, res: Res): Promise<boolean> {
    const weir = await open(client, req, hooks);
    const { decision } = weir;
    if (weir.holding && req.socket.destroyed) {
      await weir.finish({ aborted: true });
      return false;
    }
    follow(weir, req, res);
    Object.assign(req, { weir });
    for (const [name, value] of Object.entries(decision.headers)) res.setHeader(name, value);
    if (decision.allowed) return true;
    if (hooks.refuse) await hooks.refuse(req, res, decision);
    else refuse(res, decision);
    return false;
  }
  return (req: Req, res: Res, next: (error?: unknown) => void): void => {
    passes(req, res).then((admitted) => admitted && next(), next);
  };
}

/** Sends a refusal as application/problem+json. */
export function refuse(res: ServerResponse, decision: Decision): void {
  const body = JSON.stringify(problem(decision));
  res.writeHead(decision.status, { ...decision.headers, "content-type": "application/problem+json", "content-length": Buffer.byteLength(body) });
  res.end(body);
}

function describe(req: IncomingMessage & { originalUrl?: string }): Check["request"] {
  const headers = { ...req.headersDistinct };
  return { encoding: "latin1", method: req.method, uri: req.originalUrl ?? req.url, peer: peer(req.socket), headers };
}

/** A Unix socket's peer is this machine. Clients that hang up to hide their address share one that nobody trusts. */
function peer(socket: Socket): string {
  return socket.remoteAddress ?? (socket.destroyed || socket.localAddress ? "0.0.0.0" : "127.0.0.1");
}

function strip(req: IncomingMessage, name: string): void {
  if (!(name in req.headers)) return;
  delete req.headers[name];
  delete req.headersDistinct[name];
  req.rawHeaders = req.rawHeaders.filter((_, i, lines) => lines[i - (i % 2)]?.toLowerCase() !== name);
}
