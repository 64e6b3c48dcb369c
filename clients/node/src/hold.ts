import type { Client, Result } from "./client";
import type { Decision } from "./decision";

/** A ticket with no lease is renewed every minute. */
const NO_LEASE_MS = 180_000;

/** Renews the tickets of one request or job while it runs, and finishes them together. */
export class Hold {
  readonly #client: Client;
  readonly #lost = new AbortController();
  readonly #timers = new Map<string, NodeJS.Timeout>();
  readonly #costs = new Map<string, number>();
  #stated?: Result;
  #ended?: Result;

  constructor(client: Client, ...decisions: Decision[]) {
    this.#client = client;
    for (const decision of decisions) this.keep(decision);
  }

  /** Aborts when a slot may have gone to somebody else, so that the work should stop. */
  get signal(): AbortSignal {
    return this.#lost.signal;
  }

  /** Whether there is a ticket to finish. */
  get holding(): boolean {
    return this.#timers.size > 0;
  }

  /** Says what the work really cost in a unit. */
  setCost(unit: string, amount: number): void {
    this.#costs.set(unit, amount);
  }

  /** Gives `count_on` and `clear_on` a status in place of the response's. */
  setStatus(status: number): void {
    this.#stated = { status };
  }

  /** Adds a decision's ticket, if it has one. After `finish`, it is finished at once. */
  keep({ ticket, leaseMs = NO_LEASE_MS, rules }: Decision): void {
    if (!ticket) return;
    if (this.#ended) return void this.#settle(ticket, this.#ended);
    let expires = performance.now() + leaseMs;
    const renewIn = (ms: number) => this.#timers.set(ticket, setTimeout(() => void renew(), ms).unref());
    const renew = async () => {
      const began = performance.now();
      const answer = await this.#client.renew(ticket);
      const now = performance.now();
      if (this.#ended) return;
      if (answer === "done") {
        expires = began + leaseMs;
        renewIn(leaseMs / 3);
      } else if (answer === "unavailable" && expires - now > leaseMs / 10 + 2 * (now - began)) {
        renewIn(leaseMs / 10);
      } else if (rules.some((o) => o.concurrent && o.mode === "enforce")) {
        this.#lost.abort(new Error("weir: the lease on a slot is lost"));
      }
    };
    renewIn(leaseMs / 3);
  }

  /** Finishes the tickets, once. It never rejects. */
  async finish(result: Pick<Result, "status" | "aborted"> = {}): Promise<void> {
    if (this.#ended) return;
    const ended = (this.#ended = { ...result, ...this.#stated });
    for (const timer of this.#timers.values()) clearTimeout(timer);
    const tickets = [...this.#timers.keys()];
    this.#timers.clear();
    await Promise.all(tickets.map((ticket) => this.#settle(ticket, ended)));
  }

  async #settle(ticket: string, result: Result): Promise<void> {
    const answer = await this.#client.finish(ticket, { ...result, cost: Object.fromEntries(this.#costs) });
    // A wrong cost or status must not keep the slot.
    if (answer === "invalid") await this.#client.finish(ticket);
  }
}
