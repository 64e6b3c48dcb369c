import http from "node:http";
import https from "node:https";
import { setImmediate as turn } from "node:timers/promises";

/** Well below the server's idle timeout, so that its close cannot cross a call. */
const IDLE_MS = 5000;

export interface Reply {
  status: number;
  headers: http.IncomingHttpHeaders;
  body: string;
}

/** Posts over kept-alive connections, each body at most once. */
export class Transport {
  readonly #base: string;
  readonly #protocol: typeof http | typeof https;
  readonly #agent: http.Agent;
  /** Carries the calls that stand in line, which must not hold up those that free a slot. */
  readonly #waiting: http.Agent;

  constructor(
    url: string,
    private readonly headers: Record<string, string>,
    private readonly timeoutMs: number,
    tls?: https.AgentOptions,
  ) {
    if (!/^https?:\/\//i.test(url)) throw new TypeError("url must start with http:// or https://");
    const { protocol, origin, pathname } = new URL(url);
    this.#base = origin + pathname.replace(/\/$/, "");
    this.#protocol = protocol === "https:" ? https : http;
    this.#agent = new this.#protocol.Agent({ ...tls, keepAlive: true, timeout: IDLE_MS, maxSockets: 256 });
    this.#waiting = new this.#protocol.Agent(tls);
  }

  async post(path: string, body: Buffer, waitMs: number): Promise<Reply> {
    const agent = waitMs ? this.#waiting : this.#agent;
    const timeoutMs = Math.min(this.timeoutMs + waitMs, 2 ** 31 - 1);
    // Two turns span a poll, which finds the connections that closed while the loop was busy.
    await turn();
    await turn();
    const request = this.#protocol.request(this.#base + path, { method: "POST", agent, headers: this.headers });
    request.on("socket", (socket) => {
      // The agent would hand out a half-closed socket.
      if (!request.reusedSocket) socket.once("end", () => socket.destroy());
    });
    let timer: NodeJS.Timeout | undefined;
    try {
      return await new Promise<Reply>((resolve, reject) => {
        // Timers run before the poll, and a reply that is waiting to be read is not late.
        timer = setTimeout(() => setImmediate(reject, new Error(`no reply in ${timeoutMs} ms`)), timeoutMs);
        request.on("error", reject).on("response", (response) => {
          const { statusCode: status = 0, headers } = response;
          // node:stream/consumers goes by way of a Blob, which takes much of a call's time.
          const chunks: Buffer[] = [];
          response.on("error", reject).on("data", (chunk: Buffer) => chunks.push(chunk));
          response.on("end", () => resolve({ status, headers, body: Buffer.concat(chunks).toString() }));
        });
        request.end(body);
      });
    } catch (error) {
      request.destroy();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  close(): void {
    this.#agent.destroy();
    this.#waiting.destroy();
  }
}
