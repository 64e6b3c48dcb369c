import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Attributes, Check, Client } from "./client";
import { problem, type Decision } from "./decision";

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

/** One request's decision, and further calls under its identity. */
export interface Gate {
  readonly decision: Decision;
  /** Judges a named action, by the rules that list it. */
  check(action: string, options?: Pick<Check, "attributes" | "cost" | "peek">): Promise<Decision>;
  /** Tells the server whom the application authenticated. Later checks use that identity. */
  report(authenticated: Attributes): Promise<void>;
}

/** Judges a request and answers nothing, for those that Express never sees, such as WebSocket upgrades. */
export async function admit<Req extends IncomingMessage>(client: Client, req: Req, hooks: Omit<Hooks<Req>, "refuse"> = {}): Promise<Gate> {
  const identity = { request: describe(req), attributes: await hooks.attributes?.(req), authenticated: await hooks.authenticate?.(req) };
  const decision = await client.check(identity);
  for (const name of decision.strip) strip(req, name.toLowerCase());
  return {
    decision,
    check: (action, options) => client.check({ ...identity, ...options, action, attributes: { ...identity.attributes, ...options?.attributes } }),
    report(authenticated) {
      identity.authenticated = authenticated;
      return client.report(identity);
    },
  };
}

/** Express middleware. It leaves the request's Gate in `req.weir`. */
export function middleware<Req extends IncomingMessage, Res extends ServerResponse>(client: Client, hooks: Hooks<Req, Res> = {}) {
  async function passes(req: Req, res: Res): Promise<boolean> {
    const weir = await admit(client, req, hooks);
    const { decision } = weir;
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

function describe(req: IncomingMessage & { originalUrl?: string }): object {
  const headers = { ...req.headersDistinct };
  return { encoding: "latin1", method: req.method, uri: req.originalUrl ?? req.url, peer: peer(req.socket), headers };
}

/** A Unix socket's peer is this machine. Clients that hang up to hide their address share one that nobody trusts. */
function peer(socket: Socket): string {
  return socket.remoteAddress ?? (socket.destroyed || socket.localAddress ? "0.0.0.0" : "127.0.0.1");
}

function strip(req: IncomingMessage, name: string): void {
  delete req.headers[name];
  delete req.headersDistinct[name];
  req.rawHeaders = req.rawHeaders.filter((_, i, lines) => lines[i - (i % 2)]?.toLowerCase() !== name);
}
